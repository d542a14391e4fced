"""Redis and MinIO on loopback, with generated credentials."""

import os
import secrets
import shutil
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, SecretStr

from faceline.settings import Settings
from faceline.storage.redis_client import RedisClient
from faceline_workers.inbox.notifications import EVENTS_KEY, TARGET
from faceline_workers.local.binaries import ensure_program
from faceline_workers.local.home import create_private_directory, write_private_file
from faceline_workers.local.supervisor import Supervisor

LOOPBACK = "127.0.0.1"
TRASH_PURGE_INTERVAL_SECONDS = 1
MINIO_ENVIRONMENT = {
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "MINIO_API_ODIRECT": "off",  # Most objects are read just after being written: use the page cache.
    "GOGC": "400",
}


def find_free_ports(*preferred_ports: int) -> list[int]:
    """Return each preferred port if it is free, else an ephemeral one. 0 means no preference."""
    ports = []
    with ExitStack() as sockets:
        for port in preferred_ports:
            probe = sockets.enter_context(socket.socket())
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with suppress(OSError):
                probe.bind((LOOPBACK, port))
            if not probe.getsockname()[1]:
                probe.bind((LOOPBACK, 0))
            ports.append(probe.getsockname()[1])
    return ports


class LocalServerConfig(BaseModel):
    """Persisted across restarts, so that producers keep their address and credentials."""

    redis_port: int = 0
    s3_port: int = 0
    redis_password: str = Field(default_factory=lambda: secrets.token_hex(24))
    s3_access_key: str = Field(default_factory=lambda: secrets.token_hex(10))
    """Secret too: advisories for this MinIO build let anyone who knows the access key write objects."""
    s3_secret: str = Field(default_factory=lambda: secrets.token_hex(20))

    @classmethod
    def load_or_create(cls, directory: Path) -> Self:
        path = directory / "servers.json"
        config = cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        config.redis_port, config.s3_port = find_free_ports(config.redis_port, config.s3_port)
        write_private_file(path, config.model_dump_json())
        return config


def start_servers(supervisor: Supervisor, settings: Settings, *, inbox: bool) -> Settings:
    """Start each server whose address is unset, and return `settings` with all addresses filled in."""
    directory = create_private_directory(settings.home / "servers")
    config = LocalServerConfig.load_or_create(directory)
    if settings.read_in_place is None:  # No other host's worker can reach a server on the loopback address.
        is_local = settings.redis_url is None or settings.s3_endpoint is None
        settings = settings.model_copy(update={"read_in_place": is_local})
    if settings.redis_url is None:
        settings = settings.model_copy(update=_start_redis(supervisor, directory, config))
    if settings.s3_endpoint is None:
        notifications = _get_notification_variables(settings) if inbox else None
        settings = settings.model_copy(update=_start_minio(supervisor, directory, config, notifications))
    return settings


def _start_redis(supervisor: Supervisor, directory: Path, config: LocalServerConfig) -> dict[str, object]:
    # Other users can read a command line, so the password goes in a file. Redis needs no persistence.
    text = f'bind {LOOPBACK}\nport {config.redis_port}\nrequirepass {config.redis_password}\nsave ""\n'
    write_private_file(directory / "redis.conf", text)
    command = [ensure_program("redis-server"), str(directory / "redis.conf"), "--dir", str(directory)]
    supervisor.start("redis", command, os.environ, is_server=True)
    return {"redis_url": SecretStr(f"redis://:{config.redis_password}@{LOOPBACK}:{config.redis_port}/0")}


def _start_minio(
    supervisor: Supervisor, directory: Path, config: LocalServerConfig, notifications: dict[str, str] | None
) -> dict[str, object]:
    address = f"{LOOPBACK}:{config.s3_port}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MINIO_")}
    environment |= {"MINIO_ROOT_USER": config.s3_access_key, "MINIO_ROOT_PASSWORD": config.s3_secret}
    if notifications is not None:  # The persistent stack.
        # Otherwise a power cut could undo the rename that commits an acknowledged write.
        environment["MINIO_FS_OSYNC"] = "on"
    command = [
        ensure_program("minio"),
        *(["--no-compat"] if notifications is None else []),  # Skips MD5, which only the inbox's ETags need.
        *("server", "--quiet", "--address", address, "--certs-dir", str(directory / "certs")),
        str(create_private_directory(directory / "objects")),
    ]
    supervisor.start(
        "minio", command, environment | MINIO_ENVIRONMENT | (notifications or {}), is_server=True
    )
    supervisor.run_periodically(
        lambda: _purge_trash(directory / "objects" / ".minio.sys" / "tmp" / ".trash"),
        TRASH_PURGE_INTERVAL_SECONDS,
    )
    secret = SecretStr(config.s3_secret)
    return {
        "s3_endpoint": f"http://{address}",
        "s3_access_key": config.s3_access_key,
        "s3_secret_key": secret,
    }


def _purge_trash(trash: Path) -> None:
    """MinIO retains deleted objects for five minutes, including those of erased people."""
    with suppress(OSError):
        for entry in trash.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink(missing_ok=True)


def _get_notification_variables(settings: Settings) -> dict[str, str]:
    assert settings.redis_url
    url = settings.redis_url.get_secret_value()
    redis = urlsplit(url)
    if redis.hostname != LOOPBACK:
        return {}
    target = {
        "ENABLE": "on",
        "ADDRESS": f"{redis.hostname}:{redis.port}",
        "PASSWORD": redis.password or "",
        "KEY": RedisClient(url, settings.namespace).get_key(EVENTS_KEY),
        "FORMAT": "access",
    }
    return {f"MINIO_NOTIFY_REDIS_{name}_{TARGET}": value for name, value in target.items()}
