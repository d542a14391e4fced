"""The S3 libraries' clients, configured alike: credentials, proxy, trusted certificates and timeouts."""

import os
import ssl
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import urllib3
from minio import Minio
from obstore.store import S3Store

from faceline.errors import InvalidInputError, OutageError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Credential

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 30
UPLOAD_TIMEOUT_SECONDS = 1800
MAX_IDLE_CONNECTIONS = 96
IDLE_TIMEOUT_SECONDS = 15
"""A load balancer may drop idle connections silently, and each dropped one would cost an attempt."""


class Credentials(NamedTuple):
    """An empty `access_key` means anonymous requests."""

    access_key: str = ""
    secret_key: str = ""
    session_token: str | None = None


def get_aws_credentials() -> Credentials:
    """Return the current credentials of AWS's standard chain: variables, profile, then the IAM role."""
    from botocore.exceptions import BotoCoreError, ClientError  # On use: most stacks have their own keys.

    try:
        provider = _find_credential_provider()
        return Credentials(*provider.get_frozen_credentials()[:3]) if provider else Credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise OutageError(f"AWS credentials could not be obtained ({error})") from None


@cache
def _find_credential_provider() -> Any:
    """The provider renews expiring credentials by itself."""
    from botocore.session import Session

    return Session().get_credentials()


def get_proxy_url(endpoint: str) -> str | None:
    """Plain HTTP never goes through a proxy, which could read the photos."""
    url = urlsplit(endpoint)
    if url.scheme != "https" or proxy_bypass(url.netloc):
        return None
    proxy_url = getproxies_environment().get("https")
    return f"http://{proxy_url}" if proxy_url and "://" not in proxy_url else proxy_url


def read_ca_bundle() -> str | None:
    """Return the certificates in AWS_CA_BUNDLE, which are trusted in addition to the system's."""
    if not (path := os.environ.get("AWS_CA_BUNDLE")):
        return None
    try:
        ssl.create_default_context(cafile=path)
        return Path(path).read_text(encoding="ascii", errors="ignore")
    except OSError as error:
        raise InvalidInputError(
            f"AWS_CA_BUNDLE={path} is not a readable PEM file: {error.strerror}"
        ) from None


@dataclass(frozen=True)
class S3Clients:
    """Clients for one bucket, created on first use. Equal instances are interchangeable."""

    endpoint: str
    region: str
    bucket: str
    credentials: Credentials = field(repr=False)
    pid: int = field(default_factory=os.getpid)
    """A forked process must not share its parent's sockets."""

    @cached_property
    def http(self) -> urllib3.PoolManager:
        options: dict[str, Any] = {
            "maxsize": MAX_IDLE_CONNECTIONS,
            "timeout": urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=READ_TIMEOUT_SECONDS),
            "retries": False,
        }
        if self.endpoint.startswith("https"):
            options["ssl_context"] = context = ssl.create_default_context()
            if certificates := read_ca_bundle():
                context.load_verify_locations(cadata=certificates)
        if not (proxy_url := get_proxy_url(self.endpoint)):
            return urllib3.PoolManager(**options)
        proxy_login = unquote(urllib3.util.parse_url(proxy_url).auth or "") or None
        proxy_headers = urllib3.make_headers(proxy_basic_auth=proxy_login)
        return urllib3.ProxyManager(proxy_url, proxy_headers=proxy_headers, **options)

    @cached_property
    def minio(self) -> Minio:
        url = urlsplit(self.endpoint)
        return Minio(
            endpoint=url.netloc,
            secure=url.scheme == "https",
            region=self.region,
            access_key=self.credentials.access_key or None,
            secret_key=self.credentials.secret_key or None,
            session_token=self.credentials.session_token,
            http_client=self.http,
        )

    @cached_property
    def obstore(self) -> S3Store:
        return self._create_obstore(READ_TIMEOUT_SECONDS)

    @cached_property
    def upload_obstore(self) -> S3Store:
        """For large bodies, because obstore's read timeout includes the time that it takes to send them."""
        return self._create_obstore(UPLOAD_TIMEOUT_SECONDS)

    def _create_obstore(self, read_timeout_seconds: int) -> S3Store:
        proxy_url = get_proxy_url(self.endpoint)
        options: ClientConfig = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=CONNECT_TIMEOUT_SECONDS),
            "read_timeout": timedelta(seconds=read_timeout_seconds),
            "timeout": timedelta(seconds=UPLOAD_TIMEOUT_SECONDS),
            "pool_max_idle_per_host": str(MAX_IDLE_CONNECTIONS),
            "pool_idle_timeout": timedelta(seconds=IDLE_TIMEOUT_SECONDS),
            # Without a proxy of its own, obstore would apply HTTP_PROXY even to the local stack.
            "proxy_url": proxy_url or self.endpoint,
            "proxy_excludes": "" if proxy_url else "*,0.0.0.0/0,::/0",
        }
        if self.endpoint.startswith("https") and (certificates := read_ca_bundle()):
            options["root_certificate"] = certificates
        access_key, secret_key, session_token = self.credentials
        credential: S3Credential = {
            "access_key_id": access_key,
            "secret_access_key": secret_key,
            "token": session_token,
            "expires_at": None,
        }
        # Everything is explicit, so that no AWS_* variable or credential chain of obstore's own applies.
        return S3Store(
            self.bucket,
            endpoint=self.endpoint,
            aws_endpoint_url_s3=self.endpoint,
            region=self.region,
            virtual_hosted_style_request=False,
            conditional_put="etag",
            unsigned_payload=True,
            skip_signature=not access_key,
            credential_provider=lambda: credential,
            client_options=options,
            retry_config={"max_retries": 0},
        )
