import json
import zipfile
from pathlib import Path

import pytest

from faceline import JobOptions
from faceline.catalog.schemas import PhotoFilter
from faceline.sync.trees import LocalTree
from tests.catalog.archives import ADA, BOB, CY, compose_photo, enroll_people, read_photos, wait_for_catalog
from tests.stacks import read_jsonl, run_cli, wait_for_job
from tests.sync.trees import get_records, sync_source, write_files

LEFT, RIGHT, CORNER = (0.25, 0.5, 0.25, 0.5), (0.75, 0.5, 0.25, 0.5), (0.02, 0.03, 0.02, 0.03)


def create_xmp(regions):
    """`regions` maps a name to its center and size."""
    items = "".join(
        f'<rdf:li rdf:parseType="Resource"><r:Name>{name}</r:Name><r:Type>Face</r:Type>'
        f'<r:Area a:x="{x}" a:y="{y}" a:w="{width}" a:h="{height}" a:unit="normalized"/></rdf:li>'
        for name, (x, y, width, height) in regions.items()
    )
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:r="http://www.metadataworkinggroup.com/schemas/regions/" '
        'xmlns:a="http://ns.adobe.com/xmp/sType/Area#"><r:Regions rdf:parseType="Resource">'
        f"<r:RegionList><rdf:Bag>{items}</rdf:Bag></r:RegionList></r:Regions></rdf:Description></rdf:RDF>"
        "</x:xmpmeta>"
    )


def create_takeout(*names):
    people = [{"name": name} for name in names]
    return json.dumps({"title": "a.jpg", "people": people, "photoTakenTime": {"timestamp": "1000000000"}})


def get_labels(client, root, source):
    wait_for_catalog(client)
    faces = sorted(get_records(client, root)[source].faces, key=lambda face: face.box[0])
    return [(face.person, face.label) if face.label else None for face in faces]


@pytest.fixture(scope="module")
def tagged_files(portraits):
    pair = compose_photo(read_photos(portraits, ADA)[0], read_photos(portraits, BOB)[0])
    return {"pair.jpg": pair, "pair.jpg.xmp": create_xmp({"Ada": LEFT, "Bob": RIGHT, "Stale": CORNER})}


def test_regions_become_labels_once(any_client, tagged_files, tmp_path):
    client, expected = any_client, [("Ada", "imported"), ("Bob", "imported")]
    sync_source(client, write_files(tmp_path, tagged_files))
    report = client.sync(tmp_path, import_names=True).names
    assert (report.regions, report.new_labels, report.stale) == (2, 2, 1)
    assert "Stale" in report.warnings[0].reason
    assert get_labels(client, tmp_path, "pair.jpg") == expected
    client.events.undo(report.event_id)
    assert get_labels(client, tmp_path, "pair.jpg") == [None, None]

    left = min(get_records(client, tmp_path)["pair.jpg"].faces, key=lambda face: face.box[0])
    client.faces.name("Eve", [left.id])
    assert client.sync(tmp_path, import_names=True).names.new_labels == 1
    client.people.rename("Bob", "Robert")
    assert client.sync(tmp_path, import_names=True).names.event_id is None
    assert get_labels(client, tmp_path, "pair.jpg") == [("Eve", "user"), ("Robert", "imported")]


def test_import_reads_only_changed_files(any_client, tagged_files, jpegs, tmp_path, monkeypatch):
    client, read_paths = any_client, []
    client.sync(write_files(tmp_path, tagged_files | {"other.jpg": jpegs[0]}), import_names=True)
    for name in ("open_file", "map_file"):
        method = getattr(LocalTree, name)
        monkeypatch.setattr(
            LocalTree, name, lambda tree, path, read=method: read_paths.append(path) or read(tree, path)
        )

    report = client.sync(tmp_path, import_names=True).names
    assert (read_paths, report.regions, report.stale, report.event_id) == ([], 2, 1, None)

    write_files(tmp_path, {"pair.jpg.xmp": create_xmp({"Ada": LEFT, "Robert": RIGHT})})
    assert client.sync(tmp_path, import_names=True).names.new_labels == 1
    assert {Path(path).name for path in read_paths} == {"pair.jpg", "pair.jpg.xmp"}

    assert b"Robert" in client.names.get_cache(str(tmp_path))
    client.people.erase("Robert")
    assert client.names.get_cache(str(tmp_path)) == b""


def test_names_without_regions_are_inferred(client, portraits, tmp_path):
    photos = {name: read_photos(portraits, name) for name in (ADA, BOB, CY)}
    pairs, files = [(ADA, BOB), (BOB, CY), (CY, ADA)] * 3, {}
    for index, names in enumerate(pairs):
        files[f"{index}.jpg"] = compose_photo(*(photos[name][index // 3] for name in names))
        files[f"{index}.jpg.json"] = create_takeout(*sorted(names))
    enroll_people(client, portraits, ADA)
    report = client.sync(write_files(tmp_path, files), import_names=True).names
    assert report.inferred >= 12 and report.inferred + report.doubtful + report.unassigned == 18
    for index, names in enumerate(pairs):
        labels = get_labels(client, tmp_path, f"{index}.jpg")
        assert all(label in (None, (name, "inferred")) for label, name in zip(labels, names, strict=True))
    assert client.sync(tmp_path, import_names=True).names.event_id is None


def test_archive_sidecars_are_imported(any_client, create_client, tagged_files, tmp_path):
    with zipfile.ZipFile(tmp_path / "takeout.zip", "w") as archive:
        for name, data in (tagged_files | {"pair.jpg.json": create_takeout()}).items():
            archive.writestr(name, data)
    job = wait_for_job(any_client, any_client.submit(tmp_path, JobOptions(keep_sidecars=True)))
    assert any_client.names.import_job(job.id).regions == 2
    assert get_labels(any_client, "takeout.zip", "pair.jpg") == [("Ada", "imported"), ("Bob", "imported")]
    assert get_records(any_client, "takeout.zip")["pair.jpg"].taken_at.year == 2001
    assert create_client().sync(tmp_path, import_names=True).names.regions == 2


def test_export_then_import_gives_the_same_names(create_client, portraits, tmp_path):
    first, second = create_client(), create_client()
    ada, bob = read_photos(portraits, ADA), read_photos(portraits, BOB)
    files = {"a.jpg": ada[0], "sub/b.jpg": bob[0], "sub/c.jpg": compose_photo(bob[1], ada[1])}
    enroll_people(first, portraits, ADA, BOB)
    sync_source(first, write_files(tmp_path, files))
    first.photos.xmp(tmp_path)
    second.sync(tmp_path, import_names=True)
    wait_for_catalog(second)
    exported, imported = (
        {
            source: [face.person for face in record.faces]
            for source, record in get_records(c, tmp_path).items()
        }
        for c in (first, second)
    )
    assert imported == exported and set(exported["sub/c.jpg"]) == {ADA, BOB}


def test_drawn_face_survives_export_and_import(create_client, jpegs, tmp_path):
    first, second, box = create_client(), create_client("http"), (2, 4, 20, 24)
    sync_source(first, write_files(tmp_path, {"a.jpg": jpegs[0]}))
    first.faces.draw(get_records(first, tmp_path)["a.jpg"].photo_id, "Hidden", box)
    wait_for_catalog(first)
    first.photos.xmp(tmp_path)

    report = second.sync(tmp_path, import_names=True).names

    assert (report.regions, report.new_labels, report.stale) == (1, 1, 0)
    wait_for_catalog(second)
    (face,) = (face for face in get_records(second, tmp_path)["a.jpg"].faces if face.drawn)
    assert (face.person, face.label, face.box) == ("Hidden", "imported", pytest.approx(box, abs=0.1))
    assert second.sync(tmp_path, import_names=True).names.event_id is None
    second.faces.clear([face.id])
    assert second.sync(tmp_path, import_names=True).names.event_id is None


def test_filtered_export_corrects_earlier_sidecars(client, portraits, tmp_path):
    photos = {f"{name}.jpg": read_photos(portraits, name)[0] for name in (ADA, BOB, CY)}
    sync_source(client, write_files(tmp_path, photos))
    for source, record in get_records(client, tmp_path).items():
        client.faces.name(source.removesuffix(".jpg"), [record.faces[0].id])
    wait_for_catalog(client)
    for name in (ADA, BOB):
        client.photos.xmp(tmp_path, PhotoFilter(person=[name]))
    client.people.erase(BOB)
    client.faces.name("Corrected", [get_records(client, tmp_path)[f"{ADA}.jpg"].faces[0].id])
    wait_for_catalog(client)

    report = client.photos.xmp(tmp_path, PhotoFilter(person=[CY]))

    contents = "".join(path.read_text() for path in tmp_path.glob("*.xmp"))
    assert (report.written, report.refreshed) == (1, 2)
    assert [name in contents for name in (ADA, BOB, "Corrected", CY)] == [False, False, True, True]


def test_run_imports_names(tagged_files, tmp_path):
    photos, out = write_files(tmp_path / "photos", tagged_files), tmp_path / "out.jsonl"
    result = run_cli(tmp_path / "home", "run", photos, "--out", out, "--import-names", "--workers", 1)
    assert "2 from regions" in result.stderr
    assert {face["person"] for face in read_jsonl(out)[0]["faces"]} == {"Ada", "Bob"}
