from urllib.parse import quote

from tests.catalog.archives import ADA, read_photos
from tests.sync.trees import sync_source, write_files


def test_directories_and_search_hits_are_paged(create_client, portraits, tmp_path):
    client, (query, first, second, *_) = create_client("http"), read_photos(portraits, ADA)
    names = ["100%25", "a", "a b", "김"]
    # Trailing bytes make distinct photos with equal scores.
    photos = [first, first + b"1", first + b"2", second]
    sync_source(client, write_files(tmp_path, {f"{n}/a.jpg": p for n, p in zip(names, photos, strict=True)}))

    directories, after = [], ""
    while page := client.photos.directories(prefix=f"{tmp_path}/", after=after, limit=1):
        directories, after = directories + page, quote(page[-1].prefix)
    assert sorted(directory.name for directory in directories) == names

    pages = [client.faces.search(query, limit=1)]
    while pages[-1].next:
        pages.append(client.faces.search(query, limit=1, after=pages[-1].next))
    assert len(pages) == 4 and [hit for page in pages for hit in page.hits] == client.search(query)
