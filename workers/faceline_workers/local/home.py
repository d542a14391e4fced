"""FACELINE_HOME: its lock, and the secrets stored in it with owner-only permissions."""

import base64
import fcntl
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import SecretStr

from faceline.errors import ConflictError
from faceline.settings import KEYS_FILE, STACK_FILE, Settings


def create_private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_private_file(path: Path, text: str) -> None:
    temporary_path = create_private_directory(path.parent) / f".{path.name}.{os.getpid()}"
    temporary_path.touch(mode=0o600)
    with temporary_path.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def write_variables(path: Path, variables: Mapping[str, str]) -> None:
    write_private_file(
        path,
        "".join(f"{name}={json.dumps(value, ensure_ascii=False)}\n" for name, value in variables.items()),
    )


def ensure_secrets(settings: Settings) -> Settings:
    """Return `settings` with an API key and a webhook secret, generating and storing any that is unset."""
    if settings.api_key and settings.webhook_secret:
        return settings
    path = settings.home / KEYS_FILE
    if not path.exists():
        webhook_secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
        write_variables(
            path, {"FACELINE_API_KEY": secrets.token_hex(24), "FACELINE_WEBHOOK_SECRET": webhook_secret}
        )
    stored_settings = Settings(_env_file=path)
    keys: dict[str, SecretStr | None] = {
        "api_key": settings.api_key or stored_settings.api_key,
        "webhook_secret": settings.webhook_secret or stored_settings.webhook_secret,
    }
    return settings.model_copy(update=keys)


@contextmanager
def lock_directory(directory: Path, conflict_message: str) -> Iterator[None]:
    with (create_private_directory(directory) / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(conflict_message) from None
        yield


def stack_is_running(settings: Settings) -> bool:
    """Pass `settings` from the environment alone, because a killed stack leaves its STACK_FILE behind."""
    if settings.url:
        return True
    if settings.redis_url or not (settings.home / STACK_FILE).exists():
        return bool(settings.redis_url)
    try:
        with lock_directory(settings.home, ""):
            return False
    except ConflictError:
        return True
