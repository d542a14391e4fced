"""Evaluation of an expression in a subprocess with an address-space limit."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

_PROGRAM_TEMPLATE = """
import json, resource
from pathlib import Path
{imports}
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + {megabytes} * 2**20,) * 2)
print(json.dumps({expression}))
"""


def evaluate_with_memory_limit(megabytes, imports, expression):
    """Return the value of `expression`, with RLIMIT_AS set `megabytes` above the usage after `imports`."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    program = _PROGRAM_TEMPLATE.format(
        megabytes=megabytes, imports=textwrap.dedent(imports), expression=expression
    )
    environment = os.environ | {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)
