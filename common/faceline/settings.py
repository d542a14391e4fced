"""Settings: the `FACELINE_*` variables."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from faceline.errors import InvalidInputError

PREFIX = "FACELINE_"
STACK_FILE = "stack.env"
KEYS_FILE = "keys.env"
WEBHOOK_SECRET_PREFIX = "whsec_"


def _split_words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _validate_webhook_secret(secret: SecretStr) -> SecretStr:
    """Standard Webhooks libraries decode the secret, so they could verify no signature made with another."""
    text = secret.get_secret_value()
    with suppress(ValueError):
        if text.startswith(WEBHOOK_SECRET_PREFIX) and base64.b64decode(
            text.removeprefix(WEBHOOK_SECRET_PREFIX), validate=True
        ):
            return secret
    raise ValueError("must be whsec_ followed by base64, as from `echo whsec_$(openssl rand -base64 24)`")


def _validate_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding; examples are cp932, gbk and cp866") from None
    return name


WordList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_words)]


class Settings(BaseSettings):
    """docs/operations.md describes each field."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, extra="ignore", frozen=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=lambda: user_data_path("faceline"))
    recipe: str = "auto"
    models: Path | None = None
    execution_provider: str = "CPUExecutionProvider"
    photo_timeout: int = Field(default=120, ge=1)
    archive_encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = None
    task_events: bool = False
    model_cache_bytes: int = Field(default=1 << 30, ge=1)
    inbox_sweep_seconds: float = Field(default=12, ge=0.5)

    redis_url: SecretStr | None = None
    s3_endpoint: str | None = None
    s3_region: str = "us-east-1"
    s3_access_key: str = ""
    s3_secret_key: SecretStr = SecretStr("")
    s3_bucket: str = "faceline"
    namespace: str = Field(default="", pattern=r"^([\w-]+/)*$")

    source_s3_endpoint: str | None = None
    source_s3_region: str = "us-east-1"
    source_s3_access_key: str = ""
    source_s3_secret_key: SecretStr = SecretStr("")
    source_s3_buckets: WordList = ()

    url: str | None = Field(default=None, pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")
    collection: str | None = None
    catalog_url: SecretStr | None = None
    hash_photos: bool = True
    read_in_place: bool | None = None
    api_key: SecretStr | None = None
    max_upload_bytes: int = Field(default=64 << 30, ge=1)
    webhook_hosts: WordList = ()
    webhook_secret: Annotated[SecretStr, AfterValidator(_validate_webhook_secret)] | None = None
    inbox_webhook: str | None = None

    @classmethod
    def load(cls, files: tuple[str, ...] = (KEYS_FILE, STACK_FILE)) -> Self:
        """The environment, over the keys and addresses that `faceline up` leaves in its home."""
        try:
            settings = cls()
            if settings.url:  # The local stack's key must not be sent to another server.
                return settings
            return cls(_env_file=[settings.home / name for name in files])
        except ValidationError as error:
            problems = (f"{PREFIX}{str(item['loc'][0]).upper()}: {item['msg']}" for item in error.errors())
            raise InvalidInputError("; ".join(problems)) from None

    def without_client_options(self) -> Self:
        """Return settings for a server process, which reaches Redis and the store directly."""
        return self.model_copy(update={"url": None, "collection": None})

    def to_environment(self) -> dict[str, str]:
        """The variables that give a child process these settings, secrets included."""
        return {PREFIX + name.upper(): _format_value(value) for name, value in self if value is not None}


def _format_value(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return ",".join(value) if isinstance(value, tuple) else str(value)
