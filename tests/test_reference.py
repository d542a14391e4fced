"""The generated tables in docs/client.md and docs/routes.md match the signatures and the route table."""

from importlib.resources import files

from tests.reference import render_pages


def test_reference_pages_are_current():
    for path, expected in render_pages().items():
        assert path.read_text() == expected, f"{path.name} is outdated: run `python -m tests.reference`"


def test_package_ships_its_type_annotations():
    assert (files("faceline") / "py.typed").is_file()
