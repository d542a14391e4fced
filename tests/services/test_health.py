import json

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

from faceline import Client
from faceline.coordination.messages import ShardGroup, Stage
from faceline.storage import object_keys
from faceline_workers.local.home import write_variables
from faceline_workers.local.servers import find_free_ports
from faceline_workers.metrics import render_metrics
from tests.stacks import run_cli, start_stack, stop_children, wait_for_job, wait_until


@pytest.fixture(scope="module")
def stack(tmp_path_factory, portraits):
    with start_stack(tmp_path_factory.mktemp("home"), workers=0, roles=("reconciler", "intake")) as stack:
        stack.start_workers(1, [Stage.SEGMENT, Stage.CANDIDATES, Stage.RECOGNISE], ShardGroup(0, 2))
        stack.start_workers(1, [Stage.SELECT, Stage.RECOGNISE], ShardGroup(1, 2))
        stack.client.enroll(portraits / "gallery")
        wait_until(lambda: stack.client.health().ok)
        yield stack


def copy_settings(stack, **settings):
    return stack.settings.model_copy(update=settings)


def get_unreachable_settings():
    redis, store = find_free_ports(0, 0)
    return {
        "redis_url": SecretStr(f"redis://:s3cret@127.0.0.1:{redis}"),
        "s3_endpoint": f"http://127.0.0.1:{store}",
    }


def read_metric_samples(client):
    families = text_string_to_metric_families(render_metrics(client).decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_healthy_stack_reports_its_shard_groups(stack):
    health = json.loads(run_cli(stack.settings.home, "doctor", "--json").stdout)
    assert (health["ok"], health["problems"], health["people"]) == (True, [], 6)
    assert health["groups"] == [
        {"group": "0/2", "workers": 1, "shards": [0, 2, 4, 6]},
        {"group": "1/2", "workers": 1, "shards": [1, 3, 5, 7]},
    ]


def test_metrics_count_photos_stages_and_retries(stack, portraits, tmp_path):
    Image.new("RGB", (200, 200)).save(tmp_path / "blank.png")
    (tmp_path / "notes.txt").write_text("no photo")
    job = wait_for_job(
        stack.client, stack.client.submit([tmp_path, *sorted((portraits / "photos").iterdir())[:2]])
    )
    samples = read_metric_samples(stack.client)
    counts_by_status = [
        samples["faceline_photos_total", status] for status in ("done", "no_face", "skipped", "failed")
    ]
    assert counts_by_status == [2, 1, 1, 0]
    assert samples["faceline_retries_total",] == job.counts.retries > 0
    assert all(samples["faceline_stage_seconds_sum", stage] > 0 for stage in Stage)
    assert (samples["faceline_workers", "recognise"], samples["faceline_workers", "select"]) == (2, 1)
    assert samples["faceline_queue_depth", "recognise.1of2"] == 0


def test_doctor_reports_each_missing_component_with_a_hint(stack):
    with stop_children(stack, "worker-2", "reconciler", "intake"):
        wait_until(lambda: len(stack.client.health().problems) == 4)
        result = run_cli(stack.settings.home, "doctor", check=False)
    wait_until(lambda: stack.client.health().ok)
    assert result.returncode == 1
    for hint in ("reconciler: start", "intake: start", "--stages select", "--stages recognise --shards 1/2"):
        assert hint in result.stdout


def test_outage_is_reported_as_a_problem_without_raising(stack):
    unreachable = get_unreachable_settings()
    for setting, expected_availability in (("redis_url", (False, True)), ("s3_endpoint", (True, False))):
        client = Client(copy_settings(stack, **{setting: unreachable[setting]}))
        health = client.health()
        assert (health.redis, health.store) == expected_availability
        (problem,) = health.problems
        assert f"FACELINE_{setting.upper()}" in problem and "s3cret" not in problem
        samples = read_metric_samples(client)
        assert (samples["faceline_up", "redis"], samples["faceline_up", "store"]) == expected_availability
        assert (("faceline_photos_total", "done") in samples) == health.redis


def test_wrong_credentials_are_reported_by_setting_name(stack):
    url = stack.settings.redis_url.get_secret_value().replace("@", "x@")
    store, redis = (
        Client(copy_settings(stack, redis_url=SecretStr(url), s3_secret_key=SecretStr("wrong")))
        .health()
        .problems
    )
    assert "FACELINE_S3_SECRET_KEY" in store and "password in FACELINE_REDIS_URL" in redis


def test_missing_shard_is_reported(stack):
    repositories = stack.repositories
    shards = repositories.versions.get_version(repositories.versions.get_active_name()).shard_digests
    number = next(number for number, digest in enumerate(shards) if shards.count(digest) == 1)
    data = repositories.versions.get_artifact(shards[number])
    repositories.store.delete_objects([object_keys.ARTIFACTS_PREFIX + shards[number]])
    problems = stack.client.health(thorough=True).problems
    repositories.versions.put_artifact(data)
    assert len(problems) == 1 and problems[0].startswith(f"Shard {number} ")


def test_hint_for_an_unfinished_erasure_completes_it(stack):
    stack.repositories.people.update_tombstones(lambda tombstones: tombstones.unfinished.add(6))
    (problem,) = stack.client.health().problems
    run_cli(stack.settings.home, *problem.split("`")[1].split()[1:], "--yes")
    assert wait_until(lambda: stack.client.health().ok)


@pytest.mark.parametrize(
    ("variables", "hint"),
    [
        ({}, "faceline up"),
        ({"FACELINE_S3_ENDPOINT": "http://127.0.0.1:1"}, "FACELINE_REDIS_URL is empty"),
        ({"FACELINE_WEBHOOK_SECRET": "plain text"}, "whsec_ followed by base64"),
        ({"FACELINE_WEBHOOK_SECRET": "whsec_not base64"}, "whsec_ followed by base64"),
        ({"FACELINE_PHOTO_TIMEOUT": "soon"}, "FACELINE_PHOTO_TIMEOUT"),
        ({"FACELINE_S3_ENDPOINT": "http://127.0.0.1:1", "FACELINE_REDIS_URL": "localhost"}, "redis://"),
    ],
)
def test_doctor_gives_a_hint_for_invalid_configuration(tmp_path, variables, hint):
    result = run_cli(tmp_path, "doctor", "--json", check=False, **variables)
    assert result.returncode == 1 and hint in json.loads(result.stdout)["problems"][0]


def test_doctor_detects_a_killed_stack(stack, tmp_path):
    write_variables(
        tmp_path / "stack.env",
        copy_settings(stack, home=tmp_path, **get_unreachable_settings()).to_environment(),
    )
    assert "start it again with `faceline up`" in run_cli(tmp_path, "doctor", check=False).stdout
