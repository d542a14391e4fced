"""Every speed figure: `python -m benchmarks.speed DATA [PART...]`, on an otherwise idle Linux machine.

DATA holds the sets muct, muct-train and fddb. FACELINE_MODELS names the neural recipe's weights.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from faceline_workers import ONE_THREAD

BENCHMARKS = (
    "peers",
    "scaling",
    "latency",
    "gallery",
    "large_jobs",
    "history",
    "control_plane",
    "cloud_store",
    "formats",
    "search",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(BENCHMARKS))
    parser.add_argument("--plot", type=Path, help="where to draw the comparison with the peers")
    arguments = parser.parse_args()
    os.environ.update(ONE_THREAD)
    _print_machine()
    for part in arguments.parts or BENCHMARKS:
        if part == "search":
            subprocess.run([sys.executable, "-m", "benchmarks.search"], check=True)
            continue
        with tempfile.TemporaryDirectory() as scratch_directory:
            print(
                import_module(f"benchmarks.speed.{part}").measure(
                    arguments.data, Path(scratch_directory), arguments.plot
                ),
                flush=True,
            )


def _print_machine() -> None:
    import numpy  # noqa: F401  Loads its BLAS.
    from threadpoolctl import threadpool_info

    kernels = ", ".join(
        f"{pool['internal_api']} {pool['version']} ({pool['architecture']})" for pool in threadpool_info()
    )
    print(f"{len(os.sched_getaffinity(0))} cores; NumPy's BLAS: {kernels}\n", flush=True)


if __name__ == "__main__":
    main()
