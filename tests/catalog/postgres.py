"""A real PostgreSQL server from conda-forge, on loopback, with a random password."""

import os
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from faceline_workers.local.binaries import ensure_program
from faceline_workers.local.servers import find_free_ports
from tests.stacks import wait_until


@contextmanager
def start_postgres(password=None):
    """Yield the server's URL. Its user and database are those of the deployment files."""
    user = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
    ((port,), password) = find_free_ports(0), password or secrets.token_hex(16)
    with TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        if user:  # That user cannot read root's cache.
            shutil.chown(directory, user)
            patch.setenv("XDG_CACHE_HOME", directory)
        programs = Path(ensure_program("initdb", "postgresql >=15")).resolve().parent
        patch.undo()
        data, password_file = Path(directory, "data"), Path(directory, "password")
        password_file.write_text(password)
        options = [
            "-U",
            "faceline",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync",
            f"--pwfile={password_file}",
        ]
        subprocess.run(
            [programs / "initdb", *options, data], check=True, capture_output=True, user=user, cwd=directory
        )
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        url = f"postgresql://faceline:{password}@127.0.0.1:{port}/postgres"

        def is_ready():
            try:
                psycopg.connect(url).close()
            except psycopg.OperationalError:
                return False
            return True

        with subprocess.Popen(command, stderr=subprocess.DEVNULL, user=user, cwd=directory) as server:
            try:
                wait_until(is_ready)
                with psycopg.connect(url, autocommit=True) as connection:
                    connection.execute("CREATE DATABASE faceline")
                yield url.removesuffix("postgres") + "faceline"
            finally:
                server.send_signal(signal.SIGQUIT)
