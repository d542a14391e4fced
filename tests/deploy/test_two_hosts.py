"""Three hosts simulated with Linux namespaces on a private network: one for servers, two for workers."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from faceline_workers.local.supervisor import Supervisor
from tests.deploy.services import (
    build_container_environment,
    get_compose_containers,
    make_secrets,
    run_compose_config,
)
from tests.stacks import TIMEOUT_SECONDS, read_jsonl, run_cli, wait_until

NAMESPACES = ["--net", "--mount", "--uts"]


class Host:
    def __init__(self, pid, variables):
        self.pid, self.variables = pid, build_container_environment() | variables

    def command(self, *arguments):
        return ["nsenter", f"--target={self.pid}", *NAMESPACES, *map(str, arguments)]

    def run(self, *arguments, check=True):
        result = subprocess.run(
            self.command(*arguments),
            env=self.variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert not check or result.returncode == 0, result.stderr
        return result


@contextmanager
def start_host(name, variables):
    """Create namespaces, links and mounts that last until their one process reads end of file."""
    script = f"echo {name} > /proc/sys/kernel/hostname && ip link set lo up && echo ready && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["unshare", *NAMESPACES, "sh", "-c", script], **pipes) as init_process:
        assert init_process.stdout.readline() == "ready\n"
        yield Host(init_process.pid, variables)


def connect_hosts(hub, other, number):
    link = f"link{number}"
    hub.run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", other.pid)
    for endpoint, device, host_number in ((hub, link, 1), (other, "eth0", 2)):
        endpoint.run("ip", "address", "add", f"10.0.{number}.{host_number}/24", "dev", device)
        endpoint.run("ip", "link", "set", device, "up")


def replace_server_hosts(address, variables):
    return {
        name: value.replace("redis:6379", f"{address}:6379").replace("store:9000", f"{address}:9000")
        for name, value in variables.items()
    }


@pytest.fixture
def namespaces():
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and the `ip` program")
    if (probe := subprocess.run(["unshare", *NAMESPACES, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"creating namespaces is not permitted: {probe.stderr}")


def remove_face_ids(records):
    for face in (face for record in records for face in record["faces"]):
        del face["id"]  # It contains the job's id.
    return records


def test_two_hosts_with_half_the_shards_each_match_a_single_host(namespaces, portraits, tmp_path_factory):
    directory, base_directory = tmp_path_factory.mktemp("hub"), tmp_path_factory.getbasetemp()
    make_secrets(directory / ".env")
    containers = get_compose_containers(json.loads(run_compose_config(directory / ".env").stdout))
    settings = containers["segment"].variables | {"FACELINE_HOME": str(directory / "home")}
    with ExitStack() as cleanup:
        hub = cleanup.enter_context(start_host("hub", replace_server_hosts("127.0.0.1", settings)))
        hosts = [
            cleanup.enter_context(start_host(f"host-{n}", replace_server_hosts(f"10.0.{n}.1", settings)))
            for n in (0, 1)
        ]
        supervisor = cleanup.enter_context(Supervisor(directory, grace=0))
        for name in ("redis", "store"):
            command = [
                directory / "objects" if argument == "/data" else argument
                for argument in containers[name].command
            ]
            variables = hub.variables | replace_server_hosts("127.0.0.1", containers[name].variables)
            supervisor.start(name, hub.command(*command), variables)
        coordinators = hub.command("faceline", "worker", "--stages", "reconciler,intake")
        supervisor.start("coordinators", coordinators, hub.variables)

        def get_health():
            supervisor.check()
            return json.loads(hub.run("faceline", "doctor", "--json", check=False).stdout)

        for number, worker_host in enumerate(hosts):
            connect_hosts(hub, worker_host, number)
            # An empty tmpfs hides the photos, the store's files and the other hosts' home directories.
            worker_host.run("mount", "-t", "tmpfs", "disk", base_directory)
            assert worker_host.run("ls", "-A", base_directory).stdout == ""
            stages = ["--stages", "segment,candidates,select,recognise", "--shards", f"{number}/2"]
            supervisor.start(
                f"host-{number}",
                worker_host.command("faceline", "worker", *stages, "--workers", 1),
                worker_host.variables,
            )
            wait_until(lambda count=number + 1: len(get_health()["workers"]) == count)
            if number == 0:
                assert any("--shards 1/2" in problem for problem in get_health()["problems"])
        wait_until(lambda: get_health()["ok"])
        assert hosts[0].run("faceline", "doctor", "--here", check=False).returncode == 0
        assert "No worker on hub" in hub.run("faceline", "doctor", "--here", check=False).stdout

        hub.run("faceline", "enroll", portraits / "gallery")
        job = json.loads(hub.run("faceline", "submit", portraits / "photos", "--wait", "--json").stdout)
        hub.run("faceline", "results", job["id"], "--out", directory / "two.jsonl")
        assert [group["shards"] for group in get_health()["groups"]] == [[0, 2, 4, 6], [1, 3, 5, 7]]
        cached_artifacts = [
            set(m.run("find", directory / "home" / "parts", "-type", "f").stdout.split()) for m in hosts
        ]
        assert cached_artifacts[0] - cached_artifacts[1] and cached_artifacts[1] - cached_artifacts[0]

    run_options = ["--gallery", portraits / "gallery", "--workers", 1, "--out", directory / "one.jsonl"]
    run_cli(directory / "alone", "run", portraits / "photos", *run_options)
    two_host_records, one_host_records = (
        remove_face_ids(read_jsonl(directory / name)) for name in ("two.jsonl", "one.jsonl")
    )
    assert len({face["person"] for record in one_host_records for face in record["faces"]} - {None}) == 6
    assert two_host_records == one_host_records
