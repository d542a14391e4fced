"""The photo index across several blocks, compared with a dictionary of its entries."""

import random
from collections import Counter

import pytest

from faceline.catalog import tables
from faceline.catalog.database import Database
from faceline.catalog.locations import SqliteLocation
from faceline.catalog.photo_index import BLOCK_SIZE, IndexEntry, TermKind, update_index
from faceline.catalog.queries import PhotoQuery, count_photos, count_terms, list_directories, select_photos

pytestmark = pytest.mark.unit
TERMS = [1, 2, 3, TermKind.SUGGESTION + 2, TermKind.JOB + 1, TermKind.UNKNOWN_FACE]
PATHS = ["x.jpg", "a/x.jpg", "a/b/x.jpg", "a/b/y.jpg", "a-b/x.jpg", "é/\U0010ffff.jpg", "z/\0.jpg"]
PREFIXES = ["a", "a/", "a/b/x", "b", "é/", "x.jpg", "z/\0"]


@pytest.fixture
def database(tmp_path):
    location = SqliteLocation(tmp_path)
    location.create_generation()
    generation = location.find_generation()
    database = Database(location.create_engine(generation), tmp_path / generation)
    yield database
    database.engine.dispose()


def sample_entry(rng, slot):
    sort_key = rng.randrange(-4, 4) + 3 * (slot // BLOCK_SIZE)  # Blocks overlap in part, with many ties.
    paths = rng.sample(PATHS, rng.randint(1, 2))
    return IndexEntry(sort_key, rng.getrandbits(63), rng.choices(TERMS, k=rng.randrange(5)), paths)


def is_match(entry, query):
    start, end = query.sort_key_range or (entry.sort_key, entry.sort_key)
    has_prefix = any(path.startswith(tuple(query.prefixes or [""])) for path in entry.paths)
    return query.terms <= set(entry.terms) and start <= entry.sort_key <= end and has_prefix


@pytest.mark.parametrize("seed", range(4))
def test_queries_agree_with_the_entries_after_each_update(database, seed):
    rng, entries = random.Random(seed), {}
    slots = [block * BLOCK_SIZE + offset for block in range(4) for offset in (0, 1, 2, BLOCK_SIZE - 1)]
    for _ in range(20):
        changes = {s: sample_entry(rng, s) if rng.random() < 0.6 else None for s in rng.sample(slots, 6)}
        with database.write() as connection:
            update_index(connection, changes)
        entries = {slot: entry for slot, entry in (entries | changes).items() if entry}

        with database.read() as connection:
            for _ in range(8):
                query = PhotoQuery(
                    set(rng.sample(TERMS, rng.choice([0, 0, 1, 2]))),
                    rng.sample(PREFIXES, rng.randrange(3)),
                    rng.choice([None, (-2, 3), (7, 7)]),
                )
                expected = sorted(list(entry[:2]) for entry in entries.values() if is_match(entry, query))
                assert count_photos(database, connection, query) == len(expected)
                assert select_photos(database, connection, query, None, None).tolist() == expected
                for index, after in enumerate([None, *expected]):
                    page = select_photos(database, connection, query, after, 2)
                    assert page.tolist() == expected[index : index + 2]
            faces = Counter(term for entry in entries.values() for term in entry.terms)
            photos = Counter(term for entry in entries.values() for term in set(entry.terms))
            assert count_terms(database, connection, TermKind.PERSON) == {
                id_: (photos[id_], faces[id_]) for id_ in (1, 2, 3) if faces[id_]
            }
            paths = [path for entry in entries.values() for path in entry.paths if "/" in path]
            assert list_directories(connection, "", "", 10) == sorted({p[: p.index("/") + 1] for p in paths})


def test_removing_every_photo_leaves_no_row(database):
    with database.write() as connection:
        update_index(connection, {5: sample_entry(random.Random(0), 5)})
        update_index(connection, {5: None})

        for table in (tables.index_blocks, tables.index_paths, tables.directories):
            assert connection.execute(table.select()).all() == []
