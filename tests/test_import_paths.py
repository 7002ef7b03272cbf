"""The paths that released programs import."""

import json
from importlib.metadata import entry_points
from importlib.resources import files
from pkgutil import resolve_name

import pytest

import simhuman

RELEASED = """Approval Batch Case Fuzz Gate Limits Pause Persona Policy Question Remote Report Request Result Scenario
Suite Transcript Update UsageError approve edit expect reject respond strategies"""
PATHS = [
    *(f"simhuman:{name}" for name in sorted({*RELEASED.split(), *simhuman.__all__})),
    "simhuman.expect:ran",
    "simhuman.strategies:conversations",
    "simhuman.transcript:Asked",
    "simhuman.checks.context:Finding",
    "simhuman.cli:main",
    "simhuman.pytest_plugin:simulate",
]


@pytest.mark.parametrize("path", PATHS)
def test_a_released_path_still_imports(path):
    assert resolve_name(path) is not None


def test_the_entry_points_load():
    [command], [plugin] = (entry_points(group=group, name="simhuman") for group in ("console_scripts", "pytest11"))
    assert (command.load().__name__, plugin.load().__name__) == ("main", "simhuman.pytest_plugin")


def test_the_persona_schema_is_where_editors_look_for_it():
    assert "goal" in json.loads((files("simhuman") / "persona.schema.json").read_bytes())["properties"]
