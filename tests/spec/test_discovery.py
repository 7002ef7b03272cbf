from pathlib import Path

import pytest

from simhuman._util.imports import find_suite_files, holds_suite
from simhuman.errors import UsageError
from simhuman.suite import load_plan

SUITE = "from simhuman import *\nsuite = Suite('a.py:b', scenarios=[Scenario('café', say='Olá')])\n"


def test_a_suite_under_another_name_is_not_skipped():
    Path("checks.py").write_text("from simhuman import *\nchecks = Suite('a.py:b', scenarios=[Fuzz()])")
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
