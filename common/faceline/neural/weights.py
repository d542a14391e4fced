"""Published network weights: from the models directory, the cache, or their makers."""

import hashlib
import io
import ssl
import threading
import urllib.request
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi
from platformdirs import user_cache_path

from faceline.errors import DownloadError, FacelineError

RESPONSE_TIMEOUT_SECONDS = 30.0
READ_TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Weights:
    name: str
    byte_count: int
    sha256: str
    urls: tuple[str, ...]


def _describe_opencv_zoo_file(model: str, suffix: str, byte_count: int, sha256: str) -> Weights:
    name = f"{model}_{suffix}.onnx"
    urls = (
        f"https://huggingface.co/opencv/{model}/resolve/main/{name}",
        f"https://github.com/opencv/opencv_zoo/raw/main/models/{model}/{name}",
    )
    return Weights(name, byte_count, sha256, urls)


YUNET = _describe_opencv_zoo_file(
    "face_detection_yunet",
    "2023mar",
    232_589,
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
SFACE = _describe_opencv_zoo_file(
    "face_recognition_sface",
    "2021dec_int8bq",
    10_667_852,
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)


def read_weights(
    weights: Weights, models_directory: Path | None, timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS
) -> bytes:
    """Return the verified file, downloading it into the cache if neither directory has it.

    `timeout_seconds` is the longest wait for each address to respond.
    """
    cache_directory = get_cache_directory("weights")
    for path in (directory / weights.name for directory in (models_directory, cache_directory) if directory):
        try:
            with path.open("rb") as file:
                return _verify_content(file.read(weights.byte_count + 1), weights)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError) as error:
            raise FacelineError(
                f"{path} cannot be used ({error}). Delete it, or replace it with {weights.urls[0]}."
            ) from error
    errors = []
    for url in weights.urls:
        try:
            content = _download_file(url, weights, timeout_seconds)
        except (OSError, HTTPException, ValueError) as error:
            errors.append(f"{url}: {error}")
            continue
        with suppress(OSError):  # A read-only home directory only costs another download.
            write_atomically(cache_directory / weights.name, content)
        return content
    raise DownloadError(
        f"{weights.name} could not be downloaded. Run `faceline model download DIRECTORY` on a machine with "
        "internet access, copy that directory here, and set FACELINE_MODELS to it.\n" + "\n".join(errors)
    )


def get_cache_directory(name: str) -> Path:
    return user_cache_path("faceline") / name


def write_atomically(path: Path, content: bytes) -> Path:
    """Other processes may be reading or writing `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory) / path.name
        temporary_path.write_bytes(content)
        return temporary_path.replace(path)


def _download_file(url: str, weights: Weights, timeout_seconds: float) -> bytes:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    console, content = Console(stderr=True), io.BytesIO()
    progress = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console)
    with _open_url(url, timeout_seconds) as response, progress:
        task_id = progress.add_task(f"Downloading {weights.name}", total=weights.byte_count)
        while content.tell() <= weights.byte_count and (chunk := response.read(CHUNK_BYTES)):
            progress.advance(task_id, content.write(chunk))
    return _verify_content(content.getvalue(), weights)


def _open_url(url: str, timeout_seconds: float) -> HTTPResponse:
    """Wait on a daemon thread: a socket timeout bounds neither DNS nor the sum over a host's addresses."""
    future: Future[HTTPResponse] = Future()
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # Some Python builds see no system certificates.

    def send_request() -> None:
        try:
            future.set_result(urllib.request.urlopen(url, timeout=READ_TIMEOUT_SECONDS, context=context))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=send_request, daemon=True).start()
    try:
        return future.result(timeout_seconds)
    except TimeoutError:
        raise TimeoutError(f"no response in {timeout_seconds:g} seconds") from None


def _verify_content(content: bytes, weights: Weights) -> bytes:
    if hashlib.sha256(content).hexdigest() != weights.sha256:
        raise ValueError("its SHA-256 is not that of the published file")
    return content
