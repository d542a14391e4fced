"""The comparison and its SQL, without servers."""

import os
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sqlalchemy import create_engine

from faceline.catalog import synced_files, tables
from faceline.catalog.sync_types import SourceChanges, SyncedFile
from faceline.media.identity import compute_photo_id
from faceline.sources.input_files import escape_filename, unescape_filename
from faceline.sources.local_files import FileReference
from faceline.sources.traversal import walk_sources
from faceline.sync.execution import SyncExecution
from faceline.sync.planning import create_plan
from faceline.sync.trees import LocalTree
from tests.media.document_files import build_raw
from tests.media.image_files import IMAGE, encode_image
from tests.sync.trees import write_files

NAMES = [f"{directory}{name}.jpg" for directory in ("", "a/", "a/b/", "a-b/") for name in "xy"]
JPEG_SIGNATURE = b"\xff\xd8\xff"


class SqlState:
    def __init__(self, root):
        self.tree, self.connection = (
            LocalTree(root, None, is_local=True),
            create_engine("sqlite://").connect(),
        )
        tables.metadata.create_all(self.connection)

    def find_known_photos(self, _photo_ids):
        return set()

    def record_changes(self, changes):
        synced_files.apply_source_changes(self.connection, changes)

    def read_files(self, directories):
        return synced_files.select_files(self.connection, directories, ("", ""), 1000)

    def read_directories(self):
        return {d.path: d for d in synced_files.select_directories(self.connection, self.tree.root, "", 1000)}

    def get_photo_ids(self):
        files = self.read_files(list(self.read_directories()))
        return {f.path.removeprefix(self.tree.prefix): f.photo_id for f in files if f.photo_id}

    def run_sync(self):
        plan = create_plan(self.tree, self.read_directories(), self.read_files, allow_empty=True)
        execution = SyncExecution(self.tree, plan, self)
        uploads = list(execution.iterate_uploads(None))
        assert len({file.photo_id for file in uploads}) == len(uploads)
        return execution.finish(allow_empty=True), plan


@settings(max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from(NAMES), st.integers(1, 5)), min_size=2, max_size=4))
def test_counts_and_rows_match_a_model(versions):
    with TemporaryDirectory() as directory:
        root, before = Path(directory), {}
        state = SqlState(root)
        for version in versions:
            after = {name: JPEG_SIGNATURE + bytes(size) for name, size in version.items()}
            for name in before.keys() - after.keys():
                (root / name).unlink()
            write_files(root, dict(after.items() - before.items()))
            report, _ = state.run_sync()
            new = Counter(after[name] for name in after.keys() - before.keys())
            gone = Counter(before[name] for name in before.keys() - after.keys())
            unchanged = len(after.items() & before.items())
            assert (report.added, report.moved, report.removed, report.unchanged, report.changed) == (
                (new - gone).total(),
                (new & gone).total(),
                (gone - new).total(),
                unchanged,
                len(after.keys() & before.keys()) - unchanged,
            )
            assert state.get_photo_ids() == {name: compute_photo_id(data) for name, data in after.items()}
            report, plan = state.run_sync()
            assert (report.unchanged, plan.candidates, plan.directories) == (len(after), [], {})
            before = after


def test_raw_file_counts_only_without_its_jpeg(tmp_path):
    raw, jpeg = build_raw(IMAGE), encode_image(IMAGE, "JPEG")
    state = SqlState(write_files(tmp_path, {"a.dng": raw}))
    state.run_sync()
    write_files(tmp_path, {"a.jpg": jpeg})
    state.run_sync()
    assert set(state.get_photo_ids()) == {"a.jpg"}
    files = list(walk_sources([tmp_path], in_place=True))
    assert [(file.source, file.skipped) for file in files] == [("a.dng", True), ("a.jpg", False)]
    (tmp_path / "a.jpg").unlink()
    state.run_sync()
    assert set(state.get_photo_ids()) == {"a.dng"}


def test_walk_in_place_loads_no_image(tmp_path):
    image, text = walk_sources(
        [write_files(tmp_path, {"a.jpg": JPEG_SIGNATURE, "b.txt": "x"})], in_place=True
    )
    assert isinstance(image, FileReference) and (image.data, image.size) == (None, 3)
    assert text.skipped and not isinstance(text, FileReference)


@given(st.lists(st.sampled_from([b"\\", b"x", b"5c", b"e9", b"\xe9", "é".encode()])).map(b"".join))
def test_escaped_name_gives_the_same_bytes(name):
    assert os.fsencode(unescape_filename(escape_filename(os.fsdecode(name)))) == name


@pytest.mark.parametrize(
    "fields", [{"photo_id": "xyz"}, {"path": "/r/\0"}, {"path": "/r/" + "a" * 2000}, {"path": "/other/a.jpg"}]
)
def test_invalid_changes_never_reach_the_event_log(fields):
    with pytest.raises(ValidationError):
        file = SyncedFile(**{"path": "/r/a.jpg", "directory": "/r/", "stamp": ""} | fields)
        SourceChanges(root="/r", updated=[file])
