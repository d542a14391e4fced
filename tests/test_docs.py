"""The examples in the docs run as they are written, on the demo's files."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from faceline.schemas import Record
from tests.stacks import FACELINE, build_environment, require_programs, run_cli, start_faceline_up

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def run_as_user(tmp_path_factory):
    """Yield a function that runs a command in the demo's directory, against a running stack."""
    home, directory = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("faceline-demo")
    run_cli(home, "demo", "--out", directory)
    with start_faceline_up(home, "--workers", 1):
        environment = build_environment(home)
        environment["PATH"] = f"{Path(FACELINE).parent}:{environment['PATH']}"

        def run(*command):
            result = subprocess.run(
                command, cwd=directory, env=environment, capture_output=True, text=True, timeout=600
            )
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        run.directory = directory
        yield run


def test_guide_examples_run(run_as_user):
    require_programs("bash")
    shell_output = run_as_user("bash", "-euc", "".join(extract_code_blocks("docs/guide.md", "sh")))
    python_outputs = [
        run_as_user(sys.executable, "-c", example)
        for example in extract_code_blocks("docs/guide.md", "python")
    ]

    assert '"person":"Synthetic 01"' in shell_output
    assert list(run_as_user.directory.glob("photos/*.xmp"))
    assert "['Synthetic 01']" in python_outputs[-1]


def test_guide_record_example_matches_the_schema():
    (example,) = extract_code_blocks("docs/guide.md", "json")

    assert json.loads(Record.model_validate_json(example).model_dump_json()) == json.loads(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())

    assert [link for link in links if not (page.parent / link).exists()] == []
