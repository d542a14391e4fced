"""Maps exceptions to HTTP responses, whose body is `{"code": stable code, "detail": message}`."""

import json
from collections.abc import Callable
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from faceline.errors import (
    AuthenticationError,
    ConflictError,
    FacelineError,
    IdempotencyConflictError,
    InvalidInputError,
    LimitExceededError,
    NotFoundError,
    OutageError,
    PermissionDeniedError,
)

RETRY_AFTER_SECONDS = 2
STATUS_CODES: dict[type[Exception], int] = {
    LimitExceededError: 413,
    InvalidInputError: 400,
    ClientDisconnect: 400,
    AuthenticationError: 401,
    PermissionDeniedError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    OutageError: 503,
    FacelineError: 500,  # Needs the operator, for example a corrupt model.
}
HTTP_ERROR_CODES = {404: NotFoundError.code, 405: "method_not_allowed", 413: LimitExceededError.code}
STATUS_DESCRIPTIONS = {
    400: "The request or a file in it cannot be used.",
    401: "The key is missing, wrong, expired or revoked.",
    403: "The key's role or collection does not allow this.",
    404: "No such collection, job, photo, face, person or model version.",
    409: "The request conflicts with the resource's current state.",
    413: "The body or a photo in it exceeds a size limit.",
    422: "A field or query parameter is missing, unknown or of the wrong type.",
    503: "A server or a worker is unavailable; retry after Retry-After.",
}
JSON_MEDIA_TYPE = "application/json"
ERROR_SCHEMA = {
    "title": "Error",
    "type": "object",
    "required": ["code", "detail"],
    "properties": {"code": {"type": "string"}, "detail": {"type": "string"}},
}


def describe_error(error: Exception) -> dict[str, str]:
    job = {"job": error.job_id} if isinstance(error, IdempotencyConflictError) else {}
    return {"code": getattr(error, "code", InvalidInputError.code), "detail": str(error), **job}


def convert_error(error: Exception) -> Response:
    status = next(code for error_type, code in STATUS_CODES.items() if isinstance(error, error_type))
    return _create_response(status, **describe_error(error))


def _create_response(status: int, code: str, detail: str, **fields: str) -> Response:
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == 503 else None
    return Response(json.dumps({"code": code, "detail": detail, **fields}), status, headers, JSON_MEDIA_TYPE)


async def _handle_application_error(request: Request, error: Exception) -> Response:
    return convert_error(error)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    messages = (f"{'.'.join(map(str, issue['loc']))}: {issue['msg']}" for issue in error.errors())
    return _create_response(
        422, "validation_failed", "; ".join(message.removeprefix(": ") for message in messages)
    )


async def _handle_http_error(request: Request, error: HTTPException) -> Response:
    code = HTTP_ERROR_CODES.get(error.status_code, InvalidInputError.code)
    response = _create_response(error.status_code, code, error.detail)
    response.headers.update(error.headers or {})
    return response


async def _handle_unexpected_error(request: Request, error: Exception) -> Response:
    return _create_response(500, FacelineError.code, "The server failed; its log has the traceback.")


EXCEPTION_HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Any]] = {
    RequestValidationError: _handle_validation_error,
    HTTPException: _handle_http_error,
    Exception: _handle_unexpected_error,
    **dict.fromkeys(STATUS_CODES, _handle_application_error),
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {JSON_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Error"}}},
    }
    for status, description in STATUS_DESCRIPTIONS.items()
}
