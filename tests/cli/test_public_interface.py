"""Everything that a release published is still there, with the same meaning. Additions are allowed."""

import json
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from faceline.services.health import Health, SearchGroup
from faceline_workers import metrics
from faceline_workers.cli.commands import app
from tests.public_interface import describe_api, describe_commands

RELEASED = json.loads((Path(__file__).parents[1] / "snapshots/release-0.1.json").read_text())


def find_breaking_changes(released, current, path=""):
    """Yield the path of each value in `released` that `current` lacks or has changed."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            if key in current:
                yield from find_breaking_changes(value, current[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is missing"
        for key in current.keys() - released.keys():
            if isinstance(current[key], dict) and current[key].get("required") is True:
                yield f"{path}/{key} is new and required"
    elif isinstance(released, list) and isinstance(current, list):
        for item in released:
            if all(list(find_breaking_changes(item, candidate)) for candidate in current):
                yield f"{path} lacks {item}"
    elif released != current and not (path.endswith("/required") and current is False):
        yield f"{path} was {released!r}, and is {current!r}"


def test_released_commands_and_options_are_unchanged():
    assert list(find_breaking_changes(RELEASED["commands"], describe_commands())) == []


def test_released_routes_and_schemas_are_unchanged():
    assert list(find_breaking_changes(RELEASED["api"], describe_api())) == []


def test_released_metrics_are_unchanged():
    group = SearchGroup(group="0/1", workers=1, shards=[0])
    health = Health(redis=True, store=True, queues={"segment": 1}, groups=[group])
    text = metrics.render_metrics(SimpleNamespace(health=lambda: health)).decode()
    current = {
        family.name: {
            "type": family.type,
            "samples": {sample.name + json.dumps(sample.labels): True for sample in family.samples},
        }
        for family in text_string_to_metric_families(text)
    }
    assert list(find_breaking_changes(RELEASED["metrics"], current)) == []


@pytest.mark.parametrize(
    "current",
    [
        {"--output": {"default": "1", "enum": ["a"]}},
        {"--out": {"default": "2", "enum": ["a"]}},
        {"--out": {"default": "1", "enum": ["b"]}},
        {"--out": {"default": "1", "enum": ["a"]}, "--new": {"required": True}},
    ],
)
def test_comparison_detects_breaking_change(current):
    assert list(find_breaking_changes({"--out": {"default": "1", "enum": ["a"]}}, current))


def test_version_option_prints_package_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"faceline {version('faceline')}\n"
