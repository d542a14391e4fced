"""One attempt at one object request, through obstore, or through minio where obstore cannot be used."""

import os
import re
from dataclasses import dataclass, field
from datetime import timedelta
from http import HTTPStatus
from io import BytesIO
from typing import TYPE_CHECKING, Literal, NamedTuple

import urllib3
from minio import Minio
from obstore.exceptions import BaseError, NotModifiedError
from obstore.store import S3Store

from faceline.storage.s3_errors import NO_RESPONSE, S3RequestError

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult, PutMode

CREATE_ONLY = "*"
WRITE_IDS_METADATA = "faceline-write-ids"
MAX_COPIED_BYTES, CHUNK_BYTES = 16 << 20, 1 << 20
"""A larger object is read in chunks, so that it is not in memory twice."""
SIGNATURE_TTL = timedelta(minutes=15)
UNADDRESSABLE_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")
"""obstore's paths allow no empty, `.` or `..` segment and no control character. S3 keys do."""

_runtime_pid: int | None = None
"""The process that started obstore's threads. In a fork of it, every obstore call would hang."""


class Request(NamedTuple):
    method: Literal["GET", "HEAD", "PUT"]
    key: str
    body: bytes = b""
    span: tuple[int, int] | None = None
    if_match: str | None = None
    if_none_match: str | None = None
    write_ids: str = ""


@dataclass
class Response:
    status: int
    data: bytes = field(default=b"", repr=False)
    etag: str = ""
    size: int = 0
    content_encoding: str = ""
    write_ids: str = ""


def can_use_obstore(key: str) -> bool:
    global _runtime_pid
    _runtime_pid = _runtime_pid or os.getpid()
    return _runtime_pid == os.getpid() and not UNADDRESSABLE_KEY.search(key)


def send_with_obstore(store: S3Store, request: Request) -> Response:
    try:
        if request.method == "PUT":
            mode: PutMode = "create" if request.if_none_match else "overwrite"
            result = store.put(
                request.key,
                request.body,
                mode={"e_tag": request.if_match} if request.if_match else mode,
                attributes={WRITE_IDS_METADATA: request.write_ids} if request.write_ids else None,
                use_multipart=False,
            )
            return Response(HTTPStatus.OK, etag=result["e_tag"] or "")
        options: GetOptions = {"head": request.method == "HEAD"}
        if request.span:
            options["range"] = request.span
        if request.if_none_match:
            options["if_none_match"] = request.if_none_match
        stored = store.get(request.key, options=options)
        metadata, attributes = stored.meta, stored.attributes
        return Response(
            HTTPStatus.OK,
            data=_read_in_chunks(stored) if metadata["size"] > MAX_COPIED_BYTES else bytes(stored.bytes()),
            etag=metadata["e_tag"] or "",
            size=metadata["size"],
            content_encoding=attributes.get("Content-Encoding", ""),
            write_ids=attributes.get(WRITE_IDS_METADATA, ""),
        )
    except NotModifiedError:
        return Response(HTTPStatus.NOT_MODIFIED)
    except (BaseError, FileNotFoundError) as error:
        # obstore's exceptions carry the status and the body only in their text.
        text = str(error)
        status = re.search(r"non-2xx status code: (\d{3})", text)
        other_status = HTTPStatus.MOVED_PERMANENTLY if "BareRedirect" in text else NO_RESPONSE
        raise S3RequestError.parse(int(status[1]) if status else other_status, text) from None


def _read_in_chunks(stored: "GetResult") -> bytes:
    buffer = BytesIO()
    buffer.writelines(stored.stream(CHUNK_BYTES))
    return buffer.getvalue()


def send_with_minio(s3: Minio, http: urllib3.PoolManager, bucket: str, request: Request) -> Response:
    # A presigned request can carry conditions, which `Minio.put_object` drops.
    url = s3.get_presigned_url(
        method=request.method,
        bucket_name=bucket,
        object_name=request.key,
        expires=SIGNATURE_TTL,
        extra_query_params={f"x-amz-meta-{WRITE_IDS_METADATA}": request.write_ids}
        if request.write_ids
        else None,
    )
    headers = {
        "If-Match": request.if_match,
        "If-None-Match": request.if_none_match,
        "Range": request.span and f"bytes={request.span[0]}-{request.span[1] - 1}",
    }
    response = http.urlopen(
        request.method,
        url,
        body=request.body or None,
        headers={name: value for name, value in headers.items() if value},
        redirect=False,
        decode_content=False,
    )
    if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT, HTTPStatus.NOT_MODIFIED):
        raise S3RequestError.parse(response.status, response.data.decode(errors="replace"))
    return Response(
        response.status,
        data=response.data,
        etag=response.headers.get("ETag", ""),
        size=int(response.headers.get("Content-Length", 0)),
        content_encoding=response.headers.get("Content-Encoding", ""),
        write_ids=response.headers.get(f"x-amz-meta-{WRITE_IDS_METADATA}", ""),
    )
