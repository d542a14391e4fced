"""Failed S3 requests: which are worth a retry, and what to tell the user about the rest."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from faceline.errors import FacelineError, OutageError

NO_RESPONSE = 0
UNTRUSTED_CERTIFICATE = "UntrustedCertificate"
CONNECTION_REFUSED = "ConnectionRefused"
TRANSIENT_STATUSES = {NO_RESPONSE, 408, 429, 500, 502, 503, 504}
TRANSIENT_CODES = {
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "RequestTimeout",
    "SlowDown",
}
REGION_CODES = {"AuthorizationHeaderMalformed", "AuthorizationQueryParametersError", "InvalidRegion"}
CREDENTIAL_CAUSES = {
    "InvalidAccessKeyId": "it does not know the access key",
    "SignatureDoesNotMatch": "the secret key is wrong",
    "ExpiredToken": "the session token has expired",
    "InvalidToken": "the session token is invalid",
    "InvalidTokenId": "the session token is invalid",
}
OTHER_CAUSES = {
    "RequestTimeTooSkewed": "rejects requests because of clock skew: synchronize this machine's clock",
    UNTRUSTED_CERTIFICATE: "has an unverifiable TLS certificate: for a private CA, set AWS_CA_BUNDLE",
}


class CredentialsError(FacelineError):
    """The store does not accept the access key, the secret key or the session token."""


class UnreadableObjectError(FacelineError):
    """One object is archived, forbidden or undecodable. Others in its bucket may be readable."""


@dataclass
class S3RequestError(Exception):
    """The libraries' own exceptions are dropped, because their text can contain a signed URL."""

    status: int
    code: str = ""
    bucket_region: str | None = None

    @classmethod
    def parse(cls, status: int, text: str) -> Self:
        """`text` contains the response's XML body, or the description of a network error."""
        if status == NO_RESPONSE:
            if re.search(r"InvalidCertificate|CERTIFICATE_VERIFY_FAILED", text):
                return cls(status, UNTRUSTED_CERTIFICATE)
            return cls(status, CONNECTION_REFUSED if "Connection refused" in text else "")
        code, region = (re.search(rf"<{tag}>([\w-]+)</", text) for tag in ("Code", "Region"))
        return cls(status, code[1] if code else "", region[1] if region else None)

    @property
    def is_transient(self) -> bool:
        if self.code in (UNTRUSTED_CERTIFICATE, CONNECTION_REFUSED):
            return False
        return self.status in TRANSIENT_STATUSES or self.code in TRANSIENT_CODES

    @property
    def is_wrong_region(self) -> bool:
        return self.status == HTTPStatus.MOVED_PERMANENTLY or self.code in REGION_CODES

    def to_user_error(self, server: str, bucket: str, region: str, key: str | None) -> Exception:
        """`key` is None for a request on the whole bucket."""
        response = f"{self.status} {self.code}".strip()
        if cause := CREDENTIAL_CAUSES.get(self.code):
            return CredentialsError(f"{server} rejects the credentials, because {cause} ({self.code})")
        if cause := OTHER_CAUSES.get(self.code):
            return FacelineError(f"{server} {cause} ({self.code})")
        if self.is_wrong_region:
            return FacelineError(
                f"{server} reports that bucket {bucket} is not in region {region} ({response})"
            )
        if self.status == NO_RESPONSE:
            return OutageError(f"{server} does not answer")
        if self.status == HTTPStatus.INSUFFICIENT_STORAGE:
            return OutageError(f"{server} is full")
        if self.code == "NoSuchBucket":  # A write may precede the bucket's creation at start-up.
            return (OutageError if key else FacelineError)(f"{server} has no bucket {bucket} (NoSuchBucket)")
        if self.is_transient:
            return OutageError(f"{server} answers {response}")
        if self.code == "InvalidObjectState":
            return UnreadableObjectError(f"{key!r} is archived (InvalidObjectState): restore it, then retry")
        if key and self.status == HTTPStatus.FORBIDDEN:
            return UnreadableObjectError(f"{server} denies access to {key!r} in bucket {bucket} ({response})")
        return FacelineError(
            f"{server} answers {response} for {f'{key!r} in ' if key else ''}bucket {bucket}"
        )
