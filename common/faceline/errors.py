"""Errors whose message is written for the user. Each `code` is public: it appears in HTTP error bodies."""


class FacelineError(Exception):
    """A permanent error: a retry will fail too."""

    code = "internal_error"


class InvalidInputError(FacelineError):
    """An invalid request or input file."""

    code = "invalid_input"


class LimitExceededError(InvalidInputError):
    """A request or file that exceeds a stated size limit."""

    code = "limit_exceeded"


class AuthenticationError(FacelineError):
    """The API key is missing, wrong, expired or revoked."""

    code = "unauthenticated"


class PermissionDeniedError(FacelineError):
    """The API key's role or collection does not allow the operation."""

    code = "permission_denied"


class NotFoundError(FacelineError):
    """No such job, person, face or model version."""

    code = "not_found"


class ConflictError(FacelineError):
    """The request conflicts with the resource's current state."""

    code = "conflict"


class IdempotencyConflictError(ConflictError):
    """The idempotency key was used before, with other options or files."""

    code = "idempotency_conflict"

    def __init__(self, job_id: str) -> None:
        super().__init__(f"That idempotency key belongs to job {job_id}, which asked for something else.")
        self.job_id = job_id


class DownloadError(FacelineError):
    """No address delivered a network's published weights."""

    code = "download_failed"


class InferenceRuntimeError(FacelineError):
    """This machine cannot run a network, or computes wrong outputs with it."""


class NotAnImageError(InvalidInputError):
    """A file that cannot hold a face, such as a text or a sidecar: its record is `skipped`."""

    code = "not_an_image"


class UnreadableImageError(InvalidInputError):
    """A file that may hold a face but cannot be read: its record is `failed`."""

    code = "unreadable_image"


class OutageError(Exception):
    """A transient error: a server or worker is unavailable. It is never attributed to a photo."""

    code = "unavailable"
