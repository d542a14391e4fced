"""The persistent stack through the command line."""

import json
import stat
from urllib.parse import urlsplit

import psutil

from tests.stacks import get_photo_path, load_ground_truth, read_jsonl, run_cli, start_faceline_up


def test_commands_work_across_stack_restart(tmp_path, portraits):
    home, photo = tmp_path / "home", get_photo_path(portraits, "Synthetic 01")

    def run_json(*arguments):
        return json.loads(run_cli(home, *arguments, "--json").stdout)

    assert "faceline up" in run_cli(home, "jobs", "list", check=False).stderr
    with start_faceline_up(home, "--workers", 1) as (_, settings, _):
        job = run_cli(home, "submit", portraits / "photos", "--wait").stdout.strip()
        assert run_json("jobs", "status", job)["counts"]["done"] == 27
        assert isinstance(run_json("people", "discover", job)[0]["faces"][0], str)
        assert run_json("enroll", portraits / "gallery")["enrolled"] == 24
        assert run_json("jobs", "rematch", job, "--strangers", 1e-4)["counts"]["named"] == 18
        assert run_json("identify", photo)["faces"][0]["person"] == "Synthetic 01"
        assert run_json("verify", photo, photo)["same"]
        assert_secrets_are_private(home, settings)

    with start_faceline_up(home, "--workers", 1) as (_, restarted_settings, _):
        assert (restarted_settings.api_key, restarted_settings.s3_endpoint) == (
            settings.api_key,
            settings.s3_endpoint,
        )
        run_cli(home, "results", job, "--out", tmp_path / "out.jsonl")
        records = read_jsonl(tmp_path / "out.jsonl")
        assert {record["source"]: record["faces"][0]["person"] for record in records} == load_ground_truth(
            portraits
        )

        assert run_json("people", "rename", "Synthetic 01", "[b]Zoë")["name"] == "[b]Zoë"
        assert "[b]Zoë" in run_cli(home, "people", "list").stdout
        assert len(run_cli(home, "results", job, "--person", "[b]Zoë").stdout.splitlines()) == 3
        assert run_json("model", "train", "--shards", 2)["shards"] == 2
        assert run_json("model", "activate", "v2")["active"]
        assert run_json("model", "prune", "--keep", 0) == ["v3", "v1"]
        assert run_cli(home, "people", "erase", "[b]Zoë", check=False).returncode, "it must ask first"
        run_cli(home, "people", "erase", "[b]Zoë", "--yes")
        assert len(run_json("people", "list")) == 5
        run_cli(home, "jobs", "delete", job)
        assert job not in [listed["id"] for listed in run_json("jobs", "list")]


def assert_secrets_are_private(home, settings):
    keys = (settings.api_key, settings.s3_secret_key, settings.webhook_secret)
    secrets = [key.get_secret_value() for key in keys] + [
        urlsplit(settings.redis_url.get_secret_value()).password
    ]
    public = [" ".join(child.cmdline()) for child in psutil.Process().children(recursive=True)]
    public += [log.read_text() for log in home.glob("logs/*")]
    public += [
        path.read_text(errors="replace")
        for path in home.rglob("*")
        if path.parent in (home, home / "servers") and path.is_file() and path.stat().st_mode & stat.S_IROTH
    ]
    assert not [text for text in public for secret in secrets if secret in text]
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
