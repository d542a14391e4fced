"""The broker connection goes to FACELINE_REDIS_URL alone, and verifies its certificate."""

import os
import subprocess
import sys

import pytest

from faceline_workers.local.binaries import ensure_program
from faceline_workers.local.servers import find_free_ports
from faceline_workers.local.supervisor import Supervisor
from tests.stacks import build_environment, wait_until
from tests.storage.clients import create_certificate

CONNECT_SCRIPT = """
from faceline_workers.celery import app
for connection in (app.connection_for_read(), app.connection_for_write()):
    connection.ensure_connection(max_retries=0).default_channel.client.ping()
print(type(app.backend).__name__)
"""


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Yield the port of a Redis that speaks only TLS, and the certificate of its private CA."""
    directory, (port,) = tmp_path_factory.mktemp("redis"), find_free_ports(0)
    ca_path, certificate_path, key_path = create_certificate(directory)
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --dir {directory}"
    options += f" --tls-cert-file {certificate_path} --tls-key-file {key_path}"
    with Supervisor(directory, grace=0) as supervisor:
        supervisor.start("redis", [ensure_program("redis-server"), *options.split()], os.environ)
        wait_until(lambda: "Ready to accept" in (directory / "redis.log").read_text())
        yield port, ca_path


def connect_to_broker(home, url, **variables):
    environment = build_environment(home, FACELINE_REDIS_URL=url, **variables)
    return subprocess.run(
        [sys.executable, "-c", CONNECT_SCRIPT], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "url",
    ["rediss://127.0.0.1:{port}/0", "rediss://localhost:{port}/0?ssl_ca_certs={ca_path}"],
    ids=["unknown CA", "wrong host name"],
)
def test_rediss_rejects_an_unverifiable_certificate(tls_redis, tmp_path, url):
    result = connect_to_broker(tmp_path, url.format(port=tls_redis[0], ca_path=tls_redis[1]))

    assert "CERTIFICATE_VERIFY_FAILED" in result.stderr


def test_rediss_accepts_a_private_ca_and_celery_variables_are_ignored(tls_redis, tmp_path):
    names = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
    variables = {f"CELERY_{name}": "redis://127.0.0.1:1" for name in names}

    result = connect_to_broker(
        tmp_path, "rediss://127.0.0.1:{}/0?ssl_ca_certs={}".format(*tls_redis), **variables
    )

    assert result.stdout == "DisabledBackend\n", result.stderr
