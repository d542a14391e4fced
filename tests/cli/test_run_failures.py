import re
import time

from tests.sources.builders import write_tree
from tests.stacks import read_jsonl, run_cli


def test_run_fails_if_every_file_failed_and_reports_the_whole_duration(tmp_path):
    photos = write_tree(tmp_path / "photos", {"a.jpg": b"", "b.pdf": b"%PDF-1.7", "notes.txt": b"text"})
    started = time.monotonic()
    result = run_cli(tmp_path / "home", "run", photos, "--out", tmp_path / "out.jsonl", check=False)
    elapsed = time.monotonic() - started
    assert (result.returncode, len(read_jsonl(tmp_path / "out.jsonl"))) == (1, 3)
    assert "2 files failed" in result.stderr
    assert "a.jpg: the file is empty" in result.stdout
    assert elapsed / 2 < float(re.search(r"Took ([\d.]+) s", result.stdout)[1]) <= elapsed + 0.1
