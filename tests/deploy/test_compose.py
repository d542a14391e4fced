import json
import stat
import subprocess
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from faceline.jobs.types import INBOX
from faceline_workers.inbox.notifications import EVENTS_KEY
from tests.catalog.archives import get_names, wait_for_catalog
from tests.catalog.postgres import start_postgres
from tests.deploy.services import (
    ROOT,
    get_compose_containers,
    make_secrets,
    run_compose_config,
    start_on_loopback,
)
from tests.stacks import (
    create_s3_client,
    get_names_by_file,
    get_photo_path,
    get_repositories,
    wait_for_job,
    wait_until,
)


@pytest.fixture(scope="module")
def env_file(tmp_path_factory):
    return tmp_path_factory.mktemp("secrets") / ".env"


@pytest.fixture(scope="module")
def secrets(env_file):
    return make_secrets(env_file)


@pytest.fixture(scope="module")
def config(env_file, secrets):
    result = run_compose_config(env_file)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def deployment(config, portraits, tmp_path_factory):
    containers, directory = get_compose_containers(config), tmp_path_factory.mktemp("compose")
    with (
        start_postgres(config["services"]["postgres"]["environment"]["POSTGRES_PASSWORD"]) as url,
        start_on_loopback(containers, directory, ["redis", "store"], urlsplit(url).port) as deployment,
    ):
        enrollment = deployment.run("api", ["faceline", "enroll", portraits / "gallery"])
        assert enrollment.returncode == 0, enrollment.stderr
        yield deployment


def test_secrets_are_private_distinct_and_never_overwritten(env_file, secrets):
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600
    assert len(set(secrets.values())) == len(secrets) and min(map(len, secrets.values())) >= 48
    before = env_file.read_text()
    with pytest.raises(subprocess.CalledProcessError):
        make_secrets(env_file)
    assert env_file.read_text() == before


def test_no_secret_has_a_default(secrets, tmp_path):
    for missing in secrets:
        lines = (f"{name}={value}\n" for name, value in secrets.items() if name != missing)
        (tmp_path / ".env").write_text("".join(lines))
        result = run_compose_config(tmp_path / ".env")
        assert result.returncode and missing in result.stderr and "make-secrets.sh" in result.stderr


def test_only_the_api_and_the_store_are_published_and_only_on_loopback(config):
    published = {name: service["ports"] for name, service in config["services"].items() if "ports" in service}
    assert published.keys() == {"api", "store"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}


def test_worker_services_are_scalable(config):
    workers = [service for service in config["services"].values() if "worker" in (service["command"] or ())]
    assert len(workers) == 5
    for service in workers:
        assert not service.keys() & {"container_name", "hostname", "ports", "volumes"}
        assert (ROOT / service["build"]["dockerfile"]).is_file()


def test_every_health_check_passes(deployment, config):
    for name in get_compose_containers(config):
        wait_until(lambda name=name: deployment.is_healthy(name))


def test_no_secret_is_on_a_command_line(deployment, secrets):
    commands = "\n".join(" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
    assert f":{deployment.ports['9000']}" in commands
    assert not [name for name, value in secrets.items() if value in commands]


def test_servers_reject_anonymous_requests(deployment):
    ping = deployment.run("api", ["redis-cli", "-p", deployment.ports["6379"], "ping"])
    assert "NOAUTH" in ping.stdout
    assert httpx.get(f"{deployment.client.settings.s3_endpoint}/faceline/").status_code == 403
    wait_until(lambda: deployment.is_healthy("api"))
    assert httpx.get(f"{deployment.api}/v1/jobs").status_code == 401


def test_scaled_workers_process_a_job_posted_to_the_api(deployment, secrets, portraits):
    deployment.start("segment", replica="-2")
    wait_until(lambda: sum("segment" in worker.stages for worker in deployment.client.health().workers) == 2)
    photo = get_photo_path(portraits, "Synthetic 02")
    response = httpx.post(
        f"{deployment.api}/v1/jobs",
        files={"file": (photo.name, photo.read_bytes())},
        headers={"Authorization": f"Bearer {secrets['FACELINE_API_KEY']}"},
        timeout=60,
    )
    assert response.status_code == 202, response.text
    job = wait_for_job(deployment.client, deployment.client.jobs.status(response.json()["id"]))
    assert get_names_by_file(deployment.client.results(job.id)) == {photo.name: ["Synthetic 02"]}
    wait_for_catalog(deployment.client)
    assert get_names(deployment.client) == {photo.name: ["Synthetic 02"]}
    assert not get_repositories(deployment.client).catalog.open_database().is_sqlite


def test_store_sends_inbox_notifications_and_the_photo_is_processed(deployment, portraits):
    client, photo = deployment.client, get_photo_path(portraits, "Synthetic 03")
    deployment.supervisor.stop("api")  # Otherwise its intake would consume the event first.
    wait_until(lambda: not client.health().intake)
    assert not deployment.is_healthy("api")
    create_s3_client(client.settings).upload_file(str(photo), "faceline", "inbox/new.jpg")
    with get_repositories(client).redis.translate_errors() as redis:
        assert b"new.jpg" in wait_until(
            lambda: redis.lindex(get_repositories(client).redis.get_key(EVENTS_KEY), 0)
        )
    deployment.start("api")
    assert wait_until(lambda: get_names_by_file(client.results(INBOX))) == {"new.jpg": ["Synthetic 03"]}
