"""ExifTool, as an independent reader and writer of metadata."""

import json
import subprocess

from tests.stacks import require_programs


def run_exiftool(*arguments):
    require_programs("exiftool")
    return subprocess.check_output(["exiftool", *map(str, arguments)])


def read_tags(*paths):
    return json.loads(run_exiftool("-json", "-struct", *paths))
