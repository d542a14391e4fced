import csv
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from benchmarks.workload import generate_distinct_photos, write_files
from tests.stacks import (
    FACELINE,
    build_environment,
    load_ground_truth,
    read_jsonl,
    run_cli,
    start_stack,
    wait_until,
)


def run_batch(home, portraits, out, *extra_arguments, **variables):
    arguments = ("run", portraits / "photos", "--gallery", portraits / "gallery", "--strangers", 1e-4)
    return run_cli(home, *arguments, "--out", out, *extra_arguments, **variables)


def assert_approx_equal(actual, expected):
    """Equal, with numbers within 1e-4."""
    if isinstance(actual, dict):
        assert_approx_equal(sorted(actual.items()), sorted(expected.items()))
    elif isinstance(actual, list | tuple):
        for left, right in zip(actual, expected, strict=True):
            assert_approx_equal(left, right)
    else:
        assert actual == (pytest.approx(expected, abs=1e-4) if isinstance(actual, float) else expected)


def test_run_is_independent_of_shard_and_worker_counts(tmp_path, portraits):
    home, sheet = tmp_path / "home", tmp_path / "sheet.png"

    output = run_batch(
        home, portraits, tmp_path / "a.jsonl", "--shards", 1, "--workers", 1, "--sheet", sheet
    ).stdout
    run_batch(home, portraits, tmp_path / "b.jsonl", "--shards", 7, "--workers", 2)

    records = read_jsonl(tmp_path / "a.jsonl")
    assert_approx_equal(records, read_jsonl(tmp_path / "b.jsonl"))
    assert {record["source"]: record["faces"][0]["person"] for record in records} == load_ground_truth(
        portraits
    )
    assert "27 files: 27 done" in output
    assert "expected to be wrong" in output
    assert sheet.stat().st_size > 0
    assert list(home.rglob("*")) == []


def test_run_without_gallery_detects_faces_and_lists_failures(tmp_path, portraits):
    photos = tmp_path / "photos"
    (photos / "2019").mkdir(parents=True)
    photo = next((portraits / "photos").iterdir())
    for name in ("=sum.jpg", "2019/=sum.jpg", os.fsdecode(b"caf\xe9")):
        shutil.copy(photo, photos / name)
    (photos / "[red]cut.jpg").write_bytes(photo.read_bytes()[:4000])

    result = run_cli(tmp_path / "home", "run", photos, "--out", tmp_path / "out.csv")

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert sorted(row["status"] for row in rows) == ["done", "done", "done", "failed"]
    assert len({row["source"] for row in rows}) == 4
    assert "failed  [red]cut.jpg" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "results.txt"], ".jsonl"),
        (["--gallery", "nowhere"], "nowhere"),
        (["--strangers", "5"], "0.01 is 1%"),
        (["--recipe", "magic"], "eigenface, neural"),
    ],
)
def test_invalid_argument_prints_one_error_line(tmp_path, portraits, arguments, message):
    result = run_batch(tmp_path / "home", portraits, tmp_path / "out.jsonl", *arguments, check=False)

    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("home/*"))


@pytest.mark.parametrize(("signal_number", "photos_change"), [(signal.SIGKILL, False), (signal.SIGINT, True)])
def test_interrupted_run_leaves_no_process_and_resumes(tmp_path, portraits, signal_number, photos_change):
    photos = write_files(
        generate_distinct_photos(sorted((portraits / "photos").iterdir()), 1000), tmp_path / "photos"
    )
    home, command = tmp_path / "home", ["run", tmp_path / "photos", "--out", tmp_path / "out.jsonl"]

    def find_first_result():
        return list(home.glob("runs/*/servers/objects/faceline/runs/*/data/*/results/00000000/xl.meta"))

    with subprocess.Popen([FACELINE, *command], env=build_environment(home)) as first:
        (stored,) = wait_until(find_first_result)
        children = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(signal_number)
    wait_until(lambda: all(map(has_exited, children)))
    assert len(children) >= 4
    (hard_link := tmp_path / "witness").hardlink_to(stored)
    if photos_change:
        photos[0].write_bytes(b"")

    with subprocess.Popen([FACELINE, *command], env=build_environment(home)) as second:
        wait_until(lambda: list(home.glob("runs/*/servers/objects/faceline/runs/*/data/*/results/00000008")))
        kept = stored.exists() and stored.samefile(hard_link)

    records = {record["source"]: record["status"] for record in read_jsonl(tmp_path / "out.jsonl")}
    changed = {photos[0].name: "failed"} if photos_change else {}
    assert second.returncode == 0
    assert records == {photo.name: "done" for photo in photos} | changed
    assert kept or photos_change


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_run_on_external_servers_removes_its_data(tmp_path, portraits):
    with start_stack(tmp_path / "persistent", workers=0, roles=()) as stack:
        servers = {
            name: value for name, value in stack.settings.to_environment().items() if name != "FACELINE_HOME"
        }

        run_batch(tmp_path / "home", portraits, tmp_path / "out.jsonl", **servers)

        assert len(read_jsonl(tmp_path / "out.jsonl")) == 27
        assert list(stack.repositories.store.list_objects("")) == []
        with stack.repositories.redis.translate_errors() as redis:
            assert redis.keys() == []
