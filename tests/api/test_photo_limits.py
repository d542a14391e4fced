"""`identify`, `verify` and `explain` reject a photo past their limits before decoding it."""

import io
import resource
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image

from faceline_workers.api.photo_limits import MAX_PAGE_COUNT, MAX_PIXEL_COUNT
from tests.api.service import read_uploads

MEMORY_CAP_BYTES = 768 * 2**20
"""On top of the idle process. One decode of the rejected photo would need more."""


def create_black_png(width, height):
    def create_chunk(chunk_type, data):
        return (
            struct.pack(">I", len(data))
            + chunk_type
            + data
            + struct.pack(">I", zlib.crc32(chunk_type + data))
        )

    compressor, row = zlib.compressobj(1), bytes(1 + 3 * width)
    pixels = b"".join(compressor.compress(row) for _ in range(height)) + compressor.flush()
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + create_chunk(b"IHDR", header)
        + create_chunk(b"IDAT", pixels)
        + create_chunk(b"IEND", b"")
    )


def create_tiff(page_count):
    page, output = Image.new("L", (8, 8)), io.BytesIO()
    page.save(output, "TIFF", save_all=True, append_images=[page] * (page_count - 1))
    return output.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_large_photos_are_rejected_or_queued_under_a_memory_cap(service, portraits):
    (photo,) = read_uploads(portraits / "photos")[:1]
    service.send_request("POST", "/v1/identify", files=[photo])
    port = int(service.url.rpartition(":")[2])
    (api,) = (p for p in psutil.Process().children(recursive=True) if p.cmdline()[-1:] == [str(port)])
    api.rlimit(resource.RLIMIT_DATA, (api.memory_info().data + MEMORY_CAP_BYTES,) * 2)

    oversized = {"pixels": create_black_png(16_000, 16_000), "pages": create_tiff(MAX_PAGE_COUNT + 1)}
    assert MAX_PIXEL_COUNT < 16_000**2
    for unit, data in oversized.items():
        for path, others in (("/v1/identify", []), ("/v1/explain", []), ("/v1/verify", [photo])):
            error = service.send_request("POST", path, 413, files=[*others, ("file", ("big", data))])
            assert error["code"] == "limit_exceeded" and unit in error["detail"]

    large = [("file", ("large.png", create_black_png(7_000, 5_000)))]
    with ThreadPoolExecutor(6) as executor:
        records = executor.map(lambda _: service.send_request("POST", "/v1/identify", files=large), range(6))
        assert service.send_request("POST", "/v1/identify", files=[photo])["status"] == "done"
        assert [record["status"] for record in records] == ["no_face"] * 6
