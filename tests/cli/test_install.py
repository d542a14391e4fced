import subprocess
import sys
from pathlib import Path

from tests.stacks import build_environment

CHECKOUT = Path(__file__).parents[2]


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, CHECKOUT], check=True
    )
    variables = build_environment(tmp_path / "home", PYTHONPATH=str(site))

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=variables, text=True)

    output = python(site / "bin" / "faceline", "demo")

    assert str(site) in python("-c", "import faceline; print(faceline.__file__)")
    assert "synthetic" in output
    assert "32 named correctly, 0 incorrectly" in output
    assert (tmp_path / "faceline-demo" / "contact-sheet.png").exists()
