"""The long chaos run: `python -m benchmarks.chaos SET`, where SET has photos/ (JPEG) and gallery/."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.chaos.harness import WORKER_LAYOUTS, run_fault_injection

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("set", type=Path)
parser.add_argument("--faults", type=int, default=150, help="for each hand-over")
parser.add_argument("--photos", type=int, default=50_000, help="at least, for each hand-over")
parser.add_argument("--hand-over", nargs="+", choices=WORKER_LAYOUTS, default=list(WORKER_LAYOUTS))
parser.add_argument("--minutes", type=float, default=float("inf"), help="the limit for each hand-over")
parser.add_argument("--recipe", default="eigenface")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--home", type=Path, help="keep the logs under this directory")
arguments = parser.parse_args()

recovery_seconds, has_failed = defaultdict(list), False
for hand_over in arguments.hand_over:
    with tempfile.TemporaryDirectory() as temporary_directory:
        report = run_fault_injection(
            arguments.set,
            (arguments.home or Path(temporary_directory)) / hand_over,
            hand_over=hand_over,
            fault_count=arguments.faults,
            min_photo_count=arguments.photos,
            seed=arguments.seed,
            recipe=arguments.recipe,
            max_seconds=60 * arguments.minutes,
        )
    for fault, seconds in report.recovery_seconds.items():
        recovery_seconds[fault] += seconds
    has_failed |= bool(report.errors or report.orphaned_keys)
    print(
        f"{hand_over} hand-over: {report.counts['faults']} faults,",
        f"{report.counts['photos']:,} photos,",
        f"{report.counts['labels']:,} labels; errors: {dict(report.errors) or 'none'};",
        f"orphaned keys: {report.orphaned_keys or 'none'}",
        flush=True,
    )

print("\n| Fault | Times | Resumed in, median s | Longest s |\n|---|---|---|---|")
for fault, seconds in sorted(recovery_seconds.items()):
    median = statistics.median(seconds)
    print(f"| {fault.replace('_', ' ')} | {len(seconds)} | {median:.1f} | {max(seconds):.1f} |")
sys.exit(has_failed)
