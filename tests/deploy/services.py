"""Parse the deployment files with their own tools, and run their containers as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from faceline import Client, Settings
from faceline_workers.local.binaries import ensure_program
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.supervisor import Supervisor
from tests.stacks import FACELINE, require_programs, wait_until

ROOT = Path(__file__).resolve().parents[2]
DOCKERFILE = ROOT / "deploy" / "Dockerfile"
PORTS = ("6379", "9000", "8787")


@dataclass
class Container:
    command: list
    variables: dict
    health_check: list


def make_secrets(path):
    subprocess.run([ROOT / "deploy" / "make-secrets.sh", path], check=True)
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def run_compose_config(env_file):
    """Run `docker compose config`, which needs no daemon."""
    command = [
        ensure_program("docker-compose", "docker-compose"),
        "--env-file",
        env_file,
        "config",
        "--format",
        "json",
    ]
    return subprocess.run(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)


def get_compose_containers(config):
    """`postgres` is left out: its image's entry point initializes the database."""
    containers = {}
    for name, service in config["services"].items():
        if name == "postgres":
            continue
        check_type, *check = service["healthcheck"]["test"]
        command = [argument.replace("$$", "$") for argument in service["command"]]
        variables = {key: value for key, value in service["environment"].items() if value is not None}
        check = ["sh", "-c", *check] if check_type == "CMD-SHELL" else check
        containers[name] = _create_container(service.get("image", "faceline"), command, variables, check)
    return containers


def build_manifests(directory, namespace=""):
    """Return the manifests that `kubectl apply -k` would send, and their secrets. Needs no cluster."""
    copy = shutil.copytree(
        ROOT / "deploy" / "kubernetes", directory / "manifests", ignore=lambda *_: [".env"]
    )
    kustomization_path = copy / "kustomization.yaml"
    kustomization_path.write_text(
        kustomization_path.read_text().replace("NAMESPACE=", f"NAMESPACE={namespace}")
    )
    secrets = make_secrets(copy / ".env")
    output = subprocess.check_output([ensure_program("kubectl", "kubernetes-client"), "kustomize", copy])
    return list(yaml.safe_load_all(output)), secrets


def get_kubernetes_containers(manifests, secrets):
    manifests_by_name = {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}
    containers = {}
    for (kind, name), workload in manifests_by_name.items():
        if kind not in ("Deployment", "StatefulSet"):
            continue
        (container,) = workload["spec"]["template"]["spec"]["containers"]
        variables = {}
        for source in container.get("envFrom", []):
            variables |= manifests_by_name["ConfigMap", source["configMapRef"]["name"]]["data"]
        for entry in container["env"]:
            if secret := entry.get("valueFrom", {}).get("secretKeyRef"):
                assert secret["key"] in manifests_by_name["Secret", secret["name"]]["data"]
                variables[entry["name"]] = secrets[secret["key"]]
            else:  # $(NAME) sees only the variables before it.
                parts = re.split(r"\$\((\w+)\)", entry["value"])
                parts[1::2] = [variables[reference] for reference in parts[1::2]]
                variables[entry["name"]] = "".join(parts)
        probe = container["readinessProbe"]
        url = "http://127.0.0.1:{port}{path}".format(**probe["httpGet"]) if "httpGet" in probe else None
        check = ["curl", "--fail", "--silent", url] if url else probe["exec"]["command"]
        command = container.get("command") or container["args"]
        containers[name] = _create_container(container["image"], command, variables, check)
    return containers


def _create_container(image, command, variables, check):
    """Prepend the entry point of `image` to `command`."""
    if image.startswith("faceline"):
        text = DOCKERFILE.read_text()
        command = [*json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.M)[1]), *command]
        variables = {"FACELINE_HOME": re.search(r"FACELINE_HOME=(\S+)", text)[1]} | variables
    elif image.startswith("pgsty/silo"):
        command = [ensure_program("minio"), *command]
    return Container(command, variables, check)


def build_container_environment():
    """Return an environment without FACELINE_* and MINIO_* variables, with the images' programs on PATH."""
    directories = [
        Path(FACELINE).parent,
        Path(sys.executable).parent,
        Path(ensure_program("redis-server")).parent,
    ]
    inherited = {name: value for name, value in os.environ.items() if not re.match("FACELINE_|MINIO_", name)}
    return inherited | {
        "FACELINE_RECIPE": "eigenface",
        "PATH": os.pathsep.join([*map(str, directories), os.environ["PATH"]]),
    }


class LoopbackDeployment:
    """Runs containers with only their host names, ports and volumes changed."""

    def __init__(self, containers, directory, supervisor, postgres_port):
        require_programs("curl")
        self._containers, self._directory, self.supervisor = containers, directory, supervisor
        self.ports = dict(zip(PORTS, map(str, find_free_ports(*[0] * len(PORTS))), strict=True))
        self._postgres_address = f"@127.0.0.1:{postgres_port}/"
        variables = self._get_variables("api")
        fields = {name.removeprefix("FACELINE_").lower(): value for name, value in variables.items()}
        self.client = Client(Settings(**fields))
        self.api = f"http://127.0.0.1:{self.ports['8787']}"

    def start(self, name, replica=""):
        command = [self._localize(argument, name) for argument in self._containers[name].command]
        self.supervisor.start(
            name + replica, command, build_container_environment() | self._get_variables(name, replica)
        )

    def run(self, name, command):
        """Run `command` in a container's environment, like `docker compose run` or `kubectl exec`."""
        variables = build_container_environment() | self._get_variables(name)
        return subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True)

    def is_healthy(self, name):
        self.supervisor.check()
        return not self.run(
            name, [self._localize(argument, name) for argument in self._containers[name].health_check]
        ).returncode

    def _get_variables(self, name, replica=""):
        return {
            key: self._localize(value, name + replica)
            for key, value in self._containers[name].variables.items()
        }

    def _localize(self, text, name):
        if text in ("/data", "/var/lib/faceline"):
            return str(self._directory / name)
        text = text.replace("@postgres:5432/", self._postgres_address)
        text = re.sub(r"\b(redis|store)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: self.ports[port[0]], text)


@contextmanager
def start_on_loopback(containers, directory, order, postgres_port=None):
    """Start the containers of `order` in sequence, waiting for each health check, and then the rest."""
    with Supervisor(directory, grace=0) as supervisor:
        deployment = LoopbackDeployment(containers, directory, supervisor, postgres_port)
        for name in [*order, *(name for name in containers if name not in order)]:
            deployment.start(name)
            if name in order:
                wait_until(lambda name=name: deployment.is_healthy(name))
        wait_until(lambda: supervisor.check() or deployment.client.health().ok)
        yield deployment
