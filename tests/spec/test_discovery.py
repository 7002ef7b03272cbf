from pathlib import Path

import pytest

from simhuman._util.imports import find_suite_files, holds_suite
from simhuman.errors import UsageError
from simhuman.suite import load_plan

SUITE = "from simhuman import *\nsuite = Suite('a.py:b', scenarios=[Scenario('café', say='Olá')])\n"


@pytest.mark.parametrize("start", ["checks = Suite", "checks: Suite = Suite", "checks = simhuman.Suite"])
def test_a_suite_under_another_name_is_not_skipped(start):
    Path("checks.py").write_text(f"from simhuman import *\n{start}('a.py:b', scenarios=[Fuzz()])")
    assert holds_suite(Path("checks.py"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("library", ["simhuman", "shared_parts"])
def test_a_suite_that_is_not_utf_8_is_found_and_explained(encoding, library):
    Path("shared_parts.py").write_text("from simhuman import *")
    Path("billing.py").write_text(SUITE.replace("simhuman", library), encoding)
    [file] = find_suite_files([Path()])
    with pytest.raises(UsageError, match=r"billing\.py is not UTF-8 text"):
        load_plan(file)


@pytest.mark.parametrize(("top", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")])
def test_what_python_reads_is_read_beside_odd_files(top, encoding):
    Path("billing.py").write_text(top + SUITE, encoding, newline="\r\n")
    Path("notes.py").write_text("# Helps the suite.\nimport simhuman\n", "utf-16")
    Path("junk.py").write_bytes(b"suite" + bytes(range(256)))
    Path("deep.py").write_text("suite = " + "-" * 100_000 + "1")
    Path("gone.py").symlink_to("nowhere")
    [file] = find_suite_files([Path()])
    assert load_plan(file).entries[0].name == "café"


@pytest.mark.parametrize(
    ("line", "helper"),
    [
        ("from shop.testing import make", "shop/testing/__init__.py"),
        ("from shop import testing", "src/shop/testing.py"),
        ("from ..parts import make", "parts.py"),
        ("import near", "far.py"),
    ],
)
@pytest.mark.parametrize(("code", "is_a_suite"), [("from simhuman import Suite", True), ("import near, os", False)])
def test_a_suite_that_a_helper_makes_is_not_skipped(line, helper, code, is_a_suite):
    for name, text in {"suites/billing.py": f"{line}\nsuite = make()", "near.py": "import far", helper: code}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert holds_suite(Path("suites/billing.py")) is is_a_suite
