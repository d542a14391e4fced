"""A loopback proxy in front of an S3 server that adds latency and the failures of cloud stores."""

import asyncio
import random
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import urlsplit


@dataclass
class HttpMessage:
    start_line: str
    headers: dict[str, str]
    """Names are lowercase."""
    body: bytes = b""

    @property
    def method(self) -> str:
        return self.start_line.split()[0]

    @property
    def target(self) -> str:
        return self.start_line.split()[1]

    @property
    def is_conditional_write(self) -> bool:
        return self.method == "PUT" and bool({"if-match", "if-none-match"} & self.headers.keys())

    def serialize(self) -> bytes:
        lines = [self.start_line, *(f"{name}: {value}" for name, value in self.headers.items()), "", ""]
        return "\r\n".join(lines).encode("latin-1") + self.body


def create_error_response(status: int, code: str, headers: dict[str, str] | None = None) -> HttpMessage:
    body = f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode()
    headers = {"content-type": "application/xml", "content-length": str(len(body)), **(headers or {})}
    return HttpMessage(f"HTTP/1.1 {status} Injected", headers, body)


class NetworkFault(Enum):
    RESET = auto()
    """The connection is closed before the server sees the request."""
    LOST_RESPONSE = auto()
    """The server applies the request, and the client receives nothing."""
    TRUNCATED_RESPONSE = auto()


Fault = HttpMessage | NetworkFault
TRANSIENT_FAULTS = (
    create_error_response(503, "SlowDown"),
    create_error_response(500, "InternalError"),
    create_error_response(429, "TooManyRequests"),
    *NetworkFault,
)
WRITE_CONFLICT = create_error_response(409, "ConditionalRequestConflict")


class FaultProxy:
    """Its public attributes may be changed while it runs."""

    def __init__(self, upstream_url: str, seed: int) -> None:
        self.url = ""
        self.latency_seconds = 0.0
        self.failure_rate = 0.0
        self.intercept: Callable[[HttpMessage], Fault | None] = lambda request: None
        """May modify the request, and returns the fault to inject, if any."""
        self.counts: Counter[str] = Counter()
        """`requests` received, and `faults` injected."""
        self._upstream, self._rng = urlsplit(upstream_url), random.Random(seed)

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        upstream = None
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while True:
                    request = await _read_message(reader)
                    fault = self._choose_fault(request)
                    await asyncio.sleep(self.latency_seconds)
                    if fault is NetworkFault.RESET:
                        return
                    if isinstance(fault, HttpMessage):
                        body = b"" if request.method == "HEAD" else fault.body
                        response = HttpMessage(fault.start_line, fault.headers, body)
                    else:
                        if upstream and upstream[0].at_eof():  # The server closed an idle connection.
                            upstream[1].close()
                            upstream = None
                        upstream = upstream or await asyncio.open_connection(
                            self._upstream.hostname, self._upstream.port, limit=1 << 20
                        )
                        upstream[1].write(request.serialize())
                        response = await _read_message(upstream[0], has_body=request.method != "HEAD")
                    if fault is NetworkFault.LOST_RESPONSE:
                        return
                    is_truncated = fault is NetworkFault.TRUNCATED_RESPONSE
                    writer.write(response.serialize()[: -10 if is_truncated else None])
                    await writer.drain()
                    if is_truncated or response.headers.get("connection") == "close":
                        return
        finally:
            writer.close()
            if upstream:
                upstream[1].close()

    def _choose_fault(self, request: HttpMessage) -> Fault | None:
        fault = self.intercept(request)
        if fault is None and self._rng.random() < self.failure_rate:
            fault = self._rng.choice([*TRANSIENT_FAULTS, *[WRITE_CONFLICT] * request.is_conditional_write])
        self.counts.update(requests=1, faults=fault is not None)
        return fault


async def _read_message(reader: asyncio.StreamReader, has_body: bool = True) -> HttpMessage:
    start_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").rstrip().split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    message = HttpMessage(start_line, headers)
    if not has_body or start_line.startswith("HTTP/1.1 304"):
        return message
    if headers.pop("transfer-encoding", None):
        while chunk_size := int((await reader.readline()).split(b";")[0] or b"0", 16):
            message.body += (await reader.readexactly(chunk_size + 2))[:-2]
        await reader.readexactly(2)
        headers["content-length"] = str(len(message.body))
    else:
        message.body = await reader.readexactly(int(headers.get("content-length", 0)))
    return message


@contextmanager
def start_fault_proxy(
    upstream_url: str, *, seed: int = 0, tls: ssl.SSLContext | None = None
) -> Iterator[FaultProxy]:
    """Serve on a free loopback port, in a thread of this process."""
    proxy = FaultProxy(upstream_url, seed)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        server = runner.run(asyncio.start_server(proxy.serve_connection, "127.0.0.1", ssl=tls, backlog=1024))
        proxy.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield proxy
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
