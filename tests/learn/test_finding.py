"""From what the user types to the agent."""

import json
import sys
from pathlib import Path

import pytest
from kit import NO_CONDITIONS, cli

from simhuman import UsageError
from simhuman.adapters.listing import resolve
from simhuman.adapters.locating import find_agent, find_agents

HEADER = "from kit import *\nfrom langgraph.graph import StateGraph, MessagesState\n"
BUILDER = "StateGraph(MessagesState).add_node('a', print).set_entry_point('a')"


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {})
        if str(tmp_path) in str(names.get("__file__") or names.get("__path__")):  # a namespace package has no file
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
        (f"class Bot:\n    def __init__(self, llm): ...\n    def wire(self):\n        return {BUILDER}", "Bot.wire"),
        (f"def make(db_path):\n    return {BUILDER}", "make"),
        (f"def wire():\n    return {BUILDER}\n@__import__('functools').cache\ndef get():\n    return wire()", "get"),
        (f"idle = {BUILDER}.compile()\nasks = {BUILDER}.compile(interrupt_before=['a'])", "asks"),
        (f"idle = {BUILDER}.compile()\ndef make():\n    return {BUILDER}.compile(interrupt_after=['a'])", "make"),
    ],
)
def test_a_bare_file(code, name):
    assert found({"bot.py": code}).reference == f"bot.py:{name}"


def test_a_file_that_is_named_like_its_folder():
    files = {"lib/twin/parts.py": f"builder = {BUILDER}", "lib/twin/twin.py": "from twin.parts import builder\n"}
    files["lib/twin/twin.py"] += "app = builder.compile()"
    assert found(files, "lib/twin/twin.py").reference == "lib/twin/twin.py:app"
    with pytest.raises(UsageError, match=r'no module "namesake\.absent"'):
        found({"namesake/namesake.py": "import namesake.absent"}, "namesake/namesake.py")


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


@pytest.mark.parametrize("has_project", [False, True])
def test_each_agent_that_can_pause_is_taken_and_the_others_are_named(has_project):
    asks = "from steps import ask\ngraph = one_node(ask).compile()"
    files = {"one.py": asks, "two.py": asks + "\nStateGraph(dict)", "idle.py": f"graph = {BUILDER}.compile()"}
    files |= {"steps.py": "def ask(state):\n    interrupt('Sure?')", "bad.py": f"import absent\n{asks}\n{BUILDER}"}
    files["one.py"] += "\nStateGraph(dict)"
    if has_project:
        graphs = {name: f"{name}.py:graph" for name in ("bad", "idle", "one", "two")}
        files["langgraph.json"] = json.dumps({"graphs": graphs})
    with pytest.raises(UsageError, match=r"Name one:\n.*one.*\n.*two"):
        found(files, ".")
    result = find_agents(".", Path.cwd())
    assert (len(result.agents), "idle" in result.left_out[0], '"absent"' in result.errors[0]) == (2, True, True)


@pytest.mark.parametrize("line", ["backend.shop.parts", "shop.parts", ".parts"])
def test_an_import_may_start_at_a_folder_above_the_file(line):
    files = {
        "backend/shop/bot.py": f"from {line} import bot",
        "backend/shop/parts.py": f"bot = {BUILDER}.compile()",
    }
    assert found(files, "backend/shop/bot.py").reference == "backend/shop/bot.py:bot"


def test_a_pause_is_seen_in_another_method_and_under_another_name():
    code = f"""
from langchain.agents.middleware import HumanInTheLoopMiddleware as Review
class Bot:
    def ask(self, state):
        interrupt("Sure?")
    def wire(self):
        return StateGraph(dict).add_node(self.ask)
def make():
    return create_agent(provider, middleware=[Review({{}})])
def idle():
    return {BUILDER}
"""
    with pytest.raises(UsageError, match=r"Name one:\n  bot.py:make\n  bot.py:Bot.wire$"):
        found({"bot.py": code})


def test_a_builder_keeps_the_breakpoints_that_main_gives_it():
    code = f"builder = {BUILDER}\ndef main():\n    builder.compile(interrupt_before=['a']).invoke(input())"
    assert resolve(found({"bot.py": code}).reference, Path.cwd()).interrupt_before_nodes == ["a"]


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("from langchain.schema import AIMessage", "LangChain 0.x.*from langchain_core"),
        ("from langchain.agents import AgentExecutor", "LangChain 0.x.*pip install langchain-classic"),
        ("from langchain_core.pydantic_v1 import Field", "LangChain 0.x.*from pydantic"),
        ("import langgraph.checkpoint.redis", "pip install langgraph-checkpoint-redis"),
    ],
)
def test_an_old_import_is_named(line, fix):
    with pytest.raises(UsageError, match=f"bot.py, line 3: .*{fix}"):
        found({"bot.py": line})


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert "*" in Path(".simhuman/.gitignore").read_text().split()


@pytest.mark.parametrize(("rest", "code"), [("", 0), ("other = graph.builder.compile()", 2)])
def test_a_script_that_fails_only_after_its_last_graph_is_searched(rest, code):
    lines = ["from kit import *", "graph = stock(provider, [refund], ['refund'])", "open('no/such/picture')", rest]
    Path("agent.py").write_text("\n".join(lines))
    done = cli("fuzz", "agent.py", "--examples", "0", "--ignore", ",".join(NO_CONDITIONS))
    assert (done.returncode, "FileNotFoundError" in done.stdout + done.stderr) == (code, True)
