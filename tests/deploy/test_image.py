import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.deploy.services import DOCKERFILE, ROOT


def test_dockerfile_passes_hadolint():
    result = subprocess.run(
        [Path(sys.executable).with_name("hadolint"), DOCKERFILE], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "")


def test_build_context_contains_every_copied_path():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    allowed = [rule[1:] for rule in rules if rule.startswith("!")]
    copied = [
        path
        for line in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE.read_text(), re.M)
        for path in line.split()
    ]
    assert rules[0] == "*"
    assert {path.partition("/")[0] for path in allowed} == set(copied)
    assert [path for path in allowed if not (ROOT / path).exists()] == []


def test_image_user_is_unprivileged_and_owns_the_writable_directories():
    text = DOCKERFILE.read_text()
    user, home = re.search(r"useradd .*--uid (\d+) .*--home-dir (\S+)", text).groups()
    assert re.findall(r"^USER (\d+)", text, re.M) == [user] != ["0"]
    for variable in ("HOME", "FACELINE_HOME", "NUMBA_CACHE_DIR"):
        assert re.search(rf"\s{variable}=(\S+)", text)[1].startswith(home)


def test_manifests_use_the_current_version_tag():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"newTag: {version}\n" in (ROOT / "deploy" / "kubernetes" / "kustomization.yaml").read_text()
