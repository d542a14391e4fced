"""The accuracy of whole runs with default settings, beside peers.

    python -m benchmarks.accuracy DATA [--system NAME]... [--case NAME]... [--keep DIRECTORY]

DATA holds the sets muct, lfw, cfp, fgnet, fddb and no-faces. Records already in `--keep` are scored again
without a run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from benchmarks.peers import PEERS, run_peer
from faceline.evaluation.scoring import assign_faces
from faceline.evaluation.sets import LabeledSet

COMMON_CASES = ("muct", "lfw", "cfp", "fgnet", "fddb", "no-faces")
CASES = {
    "neural": (*COMMON_CASES, "lfw+one-photo"),
    "eigenface": ("muct", "muct+gray", "lfw", "no-faces"),
    "sface": COMMON_CASES,
}
AGE_GROUPS = {"0-3": range(4), "4-12": range(4, 13), "13-19": range(13, 20), "20+": range(20, 100)}


def prepare_case(root, variant, output_directory):
    """Return the photo directory and the gallery directory, or None, of a variant of the set at `root`."""
    photos, gallery = root / "photos", root / "gallery"
    if variant == "gray":
        for path in root.glob("*/**/*.jpg"):
            (target := output_directory / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            Image.open(path).convert("L").save(target, quality=95)
        photos, gallery = output_directory / "photos", output_directory / "gallery"
    elif variant == "one-photo":
        for path in (min(directory.iterdir()) for directory in gallery.iterdir()):
            (target := output_directory / path.relative_to(gallery)).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes())
        gallery = output_directory
    return photos, gallery if gallery.exists() else None


def run_system(system, photos, gallery, records_path):
    if system in PEERS:
        run_peer(system, sorted(photos.iterdir()), gallery, records_path)
        return
    command = [Path(sys.executable).with_name("faceline"), "run", photos, "--recipe", system]
    command += ["--out", records_path, *(["--gallery", gallery] if gallery else [])]
    subprocess.run(command, check=True, stdout=sys.stderr)


def get_age_group(source):
    """FG-NET's file names hold the age: 001a05.jpg is person 1 at 5."""
    return next(name for name, ages in AGE_GROUPS.items() if int(source[4:6]) in ages)


def compute_metrics(root, gallery, records_path):
    """Return each metric's (numerator, denominator); for fgnet also by age group."""
    lines = records_path.read_bytes().splitlines()
    records = [json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields)) for line in lines]
    enrolled_names = {directory.name for directory in gallery.iterdir()} if gallery else set()
    true_faces = LabeledSet.read(root).faces
    metrics = assign_faces(records, true_faces, enrolled_names).count_outcomes()
    if root.name == "fgnet":
        by_age = [replace(face, group=get_age_group(face.source)) for face in true_faces]
        metrics |= assign_faces(records, by_age, enrolled_names).count_outcomes()
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--system", choices=sorted({*CASES, *PEERS}), action="append")
    parser.add_argument("--case", action="append", help="a set, optionally with +gray or +one-photo")
    parser.add_argument("--keep", type=Path, help="the directory for the records")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        output_directory.mkdir(exist_ok=True)
        for system in arguments.system or CASES:
            for case in arguments.case or CASES.get(system, COMMON_CASES):
                set_name, _, variant = case.partition("+")
                root, records_path = arguments.data / set_name, output_directory / f"{system}-{case}.jsonl"
                photos, gallery = prepare_case(root, variant, output_directory / case)
                if not records_path.exists():
                    run_system(system, photos, gallery, records_path)
                metrics = compute_metrics(root, gallery, records_path).items()
                cells = (f"{name} {count / total:.4f} ({count}/{total})" for name, (count, total) in metrics)
                print(f"{system}, {case}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
