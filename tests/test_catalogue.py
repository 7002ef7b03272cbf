import ast
import re
import tomllib
from string import Formatter

import pytest
from kit import ROOT

from simhuman.findings import catalogue, remark


def texts_of(node):
    """The values that an argument can have, if it is written out."""
    if isinstance(node, ast.IfExp):
        return texts_of(node.body) + texts_of(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) else []


CALLS = [
    (path.name, node)
    for path in (ROOT / "simhuman").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "remark"
]


def test_no_id_is_in_two_files():
    ids = [name for path in (ROOT / "simhuman/catalogue").glob("*.toml") for name in tomllib.loads(path.read_text())]
    assert sorted(ids) == sorted(catalogue())


def test_each_entry_is_whole():
    for name, entry in catalogue().items():
        assert re.fullmatch(r"[a-z]+(-[a-z]+)*", name)
        assert entry.level in ("violation", "warning", "doubt", "note"), name
        assert entry.cause and (entry.fix or entry.level == "note"), name


def test_each_remark_gives_the_details_that_its_sentence_needs():
    for file, call in CALLS:
        given = {keyword.arg for keyword in call.keywords}
        assert texts_of(call.args[0]), f"{file}:{call.lineno} has to write out its id"
        for entry in (catalogue()[name] for name in texts_of(call.args[0])):
            named = texts_of(call.args[1]) if call.args[1:] else [None]
            sentences = [entry.says if form is None else entry.forms[form] for form in named or entry.forms]
            needs = [{name for _, name, _, _ in Formatter().parse(sentence) if name} for sentence in sentences]
            fits = [needed <= given or None in given for needed in needs]
            # A form that is not written out is one of several.
            assert all(sentences) and (all(fits) if named else any(fits)), f"{file}:{call.lineno}"


def test_each_doubt_and_note_is_made_somewhere():
    made = {name for _, call in CALLS for name in texts_of(call.args[0])}
    assert {name for name, entry in catalogue().items() if entry.says or entry.forms} == made


@pytest.mark.parametrize("tool", ["{0}", "a b; rm", "{tool.__class__}"])
def test_a_detail_stays_text(tool):
    assert f'"{tool}"' in str(remark("gate-unreached-by-scenarios", tool=tool))
