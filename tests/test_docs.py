"""The docs' examples run, and the output that they show is true."""

import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from kit import ROOT, cli
from test_tutorial import is_shown_as

import simhuman
from simhuman.checks import CHECK_IDS
from simhuman.findings import catalogue
from simhuman.human.persona import load_persona

PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]


def blocks(language):
    pattern = re.compile(rf"(?:<!-- from (\S+) -->\n)?```{language}\n(.*?)```", re.DOTALL)
    pages = (page for page in PAGES if page != "docs/tutorial.md")  # it has a test of its own
    found = {page: pattern.findall((ROOT / page).read_text(encoding="utf-8")) for page in pages}
    return [pytest.param(matches, id=page) for page, matches in found.items() if matches]


@pytest.fixture
def checkout(monkeypatch):
    for folder in ("suites", "personas", "docs"):
        shutil.copytree(ROOT / folder, folder)
    monkeypatch.syspath_prepend(ROOT / "suites")


@pytest.mark.parametrize("examples", blocks("python"))
def test_python_examples(examples, checkout, simulate):
    namespace = {"__name__": "example", "__file__": str(Path("suites/example.py").absolute())}
    for source, code in examples:
        if source:
            assert code in Path(source).read_text(encoding="utf-8")
            continue
        exec(compile(code, namespace["__file__"], "exec"), namespace)
        if suite := namespace.pop("suite", None):
            assert suite.run().verdict == "passed"
    for test in [value for name, value in namespace.items() if name.startswith("test_")]:
        test(*[simulate] * len(inspect.signature(test).parameters))


@pytest.mark.parametrize("sessions", blocks("console"))
def test_shown_output_is_true(sessions, checkout):
    for session in re.split(r"(?m)^\$ ", "".join(text for _, text in sessions))[1:]:
        command, *shown = session.splitlines()
        if "examples/service" in command:
            pytest.importorskip("fastapi")
        output = cli(*shlex.split(command)[1:]).stdout
        printed = iter(output.splitlines())
        for line in filter(None, shown):
            assert any(is_shown_as(candidate, line) for candidate in printed), f"{line!r} is not printed:\n{output}"


def test_the_example_persona_and_case_load(checkout):
    [[(_, persona), *_]] = [block.values[0] for block in blocks("yaml") if block.id == "docs/users.md"]
    Path("persona.yaml").write_text(persona)
    assert ("departure time", "12:30") in load_persona(Path("persona.yaml")).flat_facts()
    Path("case.json").write_text(blocks("json")[0].values[0][0][1])
    assert cli("replay", "case.json").returncode == 0


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        text = ((ROOT / page).parent / (target or Path(page).name)).read_text(encoding="utf-8", errors="replace")
        headings = [re.sub(r"[^\w-]", "", line.lower().replace(" ", "-")) for line in re.findall(r"(?m)^#+ (.*)", text)]
        assert not anchor or anchor in headings, f"{target}#{anchor}"


def test_the_messages_name_pages_that_exist():
    sources = ROOT.glob("simhuman/**/*.py")
    named = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}
    assert named
    assert named <= set(PAGES)


def test_the_manual_can_be_read_in_one_sitting():
    written = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert sum(len(path.read_text(encoding="utf-8").split()) for path in written) <= 16_000


def test_every_public_name_is_documented():
    assert [name for name in simhuman.__all__ if not getattr(simhuman, name).__doc__] == []


def test_the_catalogue_has_exactly_the_checks():
    assert {name for name, entry in catalogue().items() if entry.topic == "checks"} == {*CHECK_IDS, "known-failure"}


def test_the_tables_are_up_to_date_and_have_every_id():
    pages = runpy.run_path(str(ROOT / "scripts" / "tables.py"))["pages"]()
    stored = {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("docs/reference/*.md")}
    del stored["api.md"]  # see test_reference.py
    assert stored == pages, "Run `python scripts/tables.py`."
    assert [name for name in catalogue() if f"| `{name}` |" not in pages["ids.md"]] == []


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert named
    assert [name for name in named if not (ROOT / "simhuman" / name).exists()] == []
