"""From what the user types to the agent."""

import sys
from pathlib import Path

import pytest
from kit import cli

from simhuman import UsageError
from simhuman.adapters.locating import find_agent

HEADER = "from kit import *\nfrom langgraph.graph import StateGraph, MessagesState\n"
BUILDER = "StateGraph(MessagesState).add_node('a', print).set_entry_point('a')"


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


def found(files, reference="bot.py"):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(HEADER * name.endswith(".py") + text)
    return find_agent(reference, Path.cwd())


@pytest.mark.parametrize(
    ("code", "name"),
    [
        (f"builder = {BUILDER}\napp = builder.compile()", "app"),
        (f"inner = {BUILDER}.compile()\nouter = one_node(inner).compile()", "outer"),
        (f"builder = {BUILDER}", "builder"),
        (f"def make(checkpointer):\n    return {BUILDER}\ndef demo():\n    {BUILDER}.compile().invoke(1)", "make"),
        (f"def wire(parts):\n    return {BUILDER}\nasync def make():\n    return wire(1)", "make"),
        (f"class Bot:\n    def __init__(self):\n        self.graph = {BUILDER}.compile()", "Bot"),
        (f"class Bot: ...\nbot = Bot()\nbot.graph = {BUILDER}.compile()", "bot.graph"),
    ],
)
def test_a_bare_file(code, name):
    assert found({"bot.py": code}).reference == f"bot.py:{name}"


def test_several_agents_are_listed():
    with pytest.raises(UsageError, match=r"Name one:\n  bot.py:first\n  bot.py:second"):
        found({"bot.py": f"first = {BUILDER}.compile()\nsecond = {BUILDER}.compile()"})


def test_a_folder():
    files = {"app/src/shop/bot.py": f"import shop.parts\ngraph = {BUILDER}", "app/src/shop/parts.py": ""}
    assert found(files | {"app/test_bot.py": BUILDER}, "app").reference == "app/src/shop/bot.py:graph"
    with pytest.raises(UsageError, match=r"several agents(.|\n)*app/other.py"):
        found({"app/other.py": BUILDER}, "app")
    project = '{"graphs": {"bot": "src/shop/bot.py:graph"}}'
    assert found({"app/langgraph.json": project}, "app").reference == "app/langgraph.json"


def test_a_web_app_points_to_its_graph():
    pytest.importorskip("starlette")
    files = {"brain.py": f"graph = {BUILDER}.compile()"}
    files["web.py"] = "import brain\nfrom starlette.applications import Starlette\napp = Starlette()"
    with pytest.raises(UsageError, match=r"is a web app(.|\n)*brain.py:graph"):
        found(files, "web.py:app")


def test_a_script_that_runs_its_agent_is_stopped_there():
    code = "graph = stock(scripted(REFUND), gates=['purge'])\ngraph.invoke({'messages': 'Go.'})"
    assert found({"bot.py": code}).stopped_at == "bot.py:4"
    with pytest.raises(UsageError, match=r"early.py:3 runs the agent or reads input"):
        found({"early.py": f"name = input()\ngraph = {BUILDER}"}, "early.py")


def test_the_command_finds_a_bug_tells_its_assumptions_and_saves_a_case_that_replays():
    Path("bot.py").write_text(
        """
import logging
from kit import *
logging.basicConfig(level=logging.INFO)
class Fake(Scripted):
    def bind_tools(self, tools, **options):
        return self
def act(state):
    logging.info("reviewing")
    interrupt({"call": proposed(state)[0], "options": ["approve", "reject"]})
    return {"messages": [carry_out(call, {"type": "accept"}) for call in proposed(state)]}
graph = by_hand(Fake(steps=[]), act, [refund]).compile()
"""
    )
    done = cli("fuzz", "bot.py", "-x", "--html", "report.html", fresh=True)
    assert (done.returncode, done.stderr) == (1, "")
    head, _, story = done.stdout.partition("FAILED")
    assert "The agent is bot.py:graph." in head and 'yes is "approve", and no is "reject"' in head
    assert "rejected-run" in story and "INFO:root:reviewing" in story
    assert "Gated: refund." in Path("report.html").read_text()
    [case] = Path(".simhuman/cases").iterdir()
    assert "rejected-run" in cli("replay", case).stdout
