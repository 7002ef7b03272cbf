"""Each public name has a docstring with all its arguments and an example that runs, and the reference shows them."""

import json
import runpy
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest
from kit import ROOT

import simhuman
from simhuman.spec.plan import Options

reference = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "reference.py")))
NAMES = [
    *simhuman.__all__,
    *(f"expect.{name}" for name in simhuman.expect.__all__),
    *(f"strategies.{name}" for name in simhuman.strategies.__all__),
    *(
        "Suite.run",
        "Suite.arun",
        "Suite.play",
        "Suite.with_scenarios",
        "Persona.named",
        "App.terminal",
        "App.streamlit",
    ),
]


def test_the_page_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `python scripts/reference.py`."


def test_each_public_name_is_in_one_group():
    assert sorted(name for names in reference.GROUPS.values() for name in names) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_names_exactly_the_parameters(name):
    signature = reference.signature(name)
    parameters = list(signature.parameters) if signature else []
    if name == "Suite.run":
        parameters += [field.name for field in fields(Options)]
    assert [key.lstrip("*") for key in reference.entries(reference.sections(name).get("Args", ""))] == parameters


def test_the_listed_attributes_exist():
    listed = [
        (name, key) for name in NAMES for key in reference.entries(reference.sections(name).get("Attributes", ""))
    ]
    assert listed
    assert [(name, key) for name, key in listed if not hasattr(reference.find(name), key)] == []


@pytest.mark.parametrize("name", NAMES)
def test_the_example_runs(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "suites")
    if name == "Case":
        Path("cases").mkdir()
        case = {"version": 1, "check": "rejected-run", "script": {"turns": [{}]}}
        Path("cases/rejected-run-469ec2f0.json").write_text(json.dumps(case))
    namespace = {"__name__": "example", "__file__": str(Path("example.py").absolute())}
    exec(compile(reference.sections(name)["Example"], namespace["__file__"], "exec"), namespace)
    for test in [value for key, value in namespace.items() if key.startswith("test_")]:
        test()
