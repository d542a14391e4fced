"""`python -m benchmarks.peers NAME SET OUT.jsonl`: write a peer's records for a set, and print its rate."""

import argparse
from pathlib import Path

from benchmarks.peers import PEERS, run_peer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=PEERS)
parser.add_argument("set", type=Path)
parser.add_argument("output_path", type=Path)
parser.add_argument("--gallery", type=Path, help="the set's own by default")
arguments = parser.parse_args()
photos, gallery = sorted((arguments.set / "photos").iterdir()), arguments.gallery or arguments.set / "gallery"
seconds = run_peer(arguments.name, photos, gallery, arguments.output_path)
print(f"{len(photos) / seconds:.1f} photos a second")
