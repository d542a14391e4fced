"""The server programs: from PATH, or else installed from conda-forge into the user's cache directory."""

import asyncio
import fcntl
import shutil
import sys
from pathlib import Path

from platformdirs import user_cache_path

from faceline.errors import FacelineError

CONDA_SPECS = {"redis-server": "redis-server >=7", "minio": "minio-server >=2025"}


def ensure_program(name: str, package: str | None = None) -> str:
    """Return the path of program `name`, installing its conda-forge package on first use."""
    if path := shutil.which(name):
        return path
    prefix = user_cache_path("faceline") / "programs" / name
    marker_file = prefix.with_suffix(".installed")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (marker_file.exists() and prefix.exists()):
            print(f"Installing {name} from conda-forge, once, into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install_package(name, package or CONDA_SPECS[name], prefix))
            marker_file.touch()
    return str(prefix / "bin" / name)


async def _install_package(name: str, package: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    try:
        records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)
    except Exception as error:  # Rattler's errors share no base class.
        raise FacelineError(
            f"{name} could not be installed from conda-forge ({error}). Put it on PATH, or set "
            "FACELINE_REDIS_URL and FACELINE_S3_ENDPOINT to servers that you run."
        ) from None
