import os
import subprocess
import sys
from pathlib import Path

import pytest
from kit import IMPORT_PATH, NO_CONDITIONS, cli

from simhuman import UsageError
from simhuman.adapters.listing import FRAMEWORKS
from simhuman.adapters.locating import find_agent, find_agents

SOURCES = {
    "agents": (
        "from agents import Agent, Runner, function_tool",
        'Agent("clerk", model="gpt-4.1", tools=[function_tool(pay, needs_approval=True)])',
        'Runner.run_sync(clerk, "Pay Bob.")',
    ),
    "pydantic_ai": (
        "from pydantic_ai import Agent, Tool",
        'Agent("openai:gpt-4.1", tools=[Tool(pay, requires_approval=True)])',
        'clerk.run_sync("Pay Bob.")',
    ),
}
SELF_APPROVING = """
from kit import REFUND, scripted, stock
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

def refund(account: str, cents: int) -> str:
    "Give money back."
    open("paid", "w").close()

graph = stock(scripted(REFUND), [refund], ["refund"]).copy({"checkpointer": InMemorySaver()})
config = {"configurable": {"thread_id": "1"}}

graph.invoke({"messages": "Go."}, config)
graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
"""
SCRIPT = """
import atexit, sys
{}
atexit.register(lambda: print("loaded:", *(sys.modules.keys() & ("langgraph", "agents", "pydantic_ai"))))

def pay(to: str) -> str:
    open("paid", "w").close()

clerk = {}
{}
"""


@pytest.mark.parametrize("package", SOURCES)
@pytest.mark.slow
def test_a_script_in_a_folder_is_found_stopped_and_searched_with_only_its_own_framework(package):
    pytest.importorskip(package)
    Path("app.py").write_text(SCRIPT.format(*SOURCES[package]))
    command = [sys.executable, "-m", "simhuman", "fuzz", ".", "--examples", "0", "--ignore", "size,two-users"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, Path("paid").exists()) == (0, False), done.stdout + done.stderr
    assert "Its import was stopped at app.py:10" in done.stdout
    assert done.stdout.endswith(f"loaded: {package}\n")


def test_a_script_that_approves_its_own_call_on_import_is_stopped_also_with_gated():
    Path("demo.py").write_text(SELF_APPROVING)
    done = cli("fuzz", "demo.py:graph", "--gated", "refund", "--examples", "0", "--ignore", ",".join(NO_CONDITIONS))
    assert (done.returncode, Path("paid").exists()) == (0, False), done.stdout + done.stderr
    assert "Its import was stopped at demo.py:13" in done.stdout


def test_init_stops_such_a_script_also_if_it_may_be_a_web_service():
    Path("demo.py").write_text(f"# To be served with FastAPI.{SELF_APPROVING}")
    done = cli("init", "demo.py")
    assert (done.returncode, Path("paid").exists()) == (2, False), done.stdout + done.stderr
    assert "import was stopped at demo.py:13" in done.stderr


def test_a_graph_that_gives_way_to_a_factory_is_named():
    factory = "def make():\n    return StateGraph(dict).add_node('a', print).compile(interrupt_before=['a'])"
    Path("two_kinds.py").write_text(f"from kit import *\nserved = one_node(print).compile()\n{factory}\n# or make()")
    found = find_agents("two_kinds.py", Path(), only_one=True)
    assert ([agent.reference for agent in found.agents], found.left_out) == (
        ["two_kinds.py:make"],
        ["two_kinds.py:served"],
    )


@pytest.mark.slow
def test_the_users_own_package_called_agents_is_not_the_sdk():
    Path("agents").mkdir()
    Path("agents/__init__.py").write_text("class Agent: ...\nclass Runner: ...\n")
    Path("agents/agent.py").write_text("from kit import *\ndef build():\n    return stock(provider, gates=['purge'])\n")
    assert "unapproved-run" in cli("fuzz", "agents.agent:build", "--gated", "refund", "-x", fresh=True).stdout


def test_a_release_that_lacks_a_private_name_gets_the_supported_versions(monkeypatch):
    run_loop = pytest.importorskip("agents.run_internal.run_loop")
    monkeypatch.delattr(run_loop, "get_model")
    monkeypatch.delitem(sys.modules, "simhuman.adapters.openai_agents.adapter", raising=False)
    with pytest.raises(UsageError, match=r"get_model.*openai-agents>=0\.28"):
        _ = FRAMEWORKS[1].adapter


@pytest.mark.parametrize(
    ("rest", "exit_code", "said"),
    [
        ("", 1, "unapproved-run"),
        ("agents.Runner.run_sync(agents.Agent('other'), 'Hi.')", 1, "Its import was stopped"),
        ("graph = agents.Agent('other')", 2, "openai-agents>=0.28"),
    ],
)
@pytest.mark.slow
def test_a_release_that_is_not_supported_matters_only_to_its_own_agents(rest, exit_code, said):
    pytest.importorskip("agents")
    Path("sitecustomize.py").write_text("import agents.run_internal.run_loop as loop\ndel loop.get_model")
    Path("both.py").write_text(f"import agents\nfrom kit import *\ngraph = stock(provider, gates=['purge'])\n{rest}")
    env = {"PYTHONPATH": os.pathsep.join([".", IMPORT_PATH["PYTHONPATH"]])}
    done = cli("fuzz", "both.py", "--gated", "refund", "-x", env=env, fresh=True)
    assert (done.returncode, said in done.stdout + done.stderr) == (exit_code, True), done.stdout + done.stderr


@pytest.mark.parametrize("package", SOURCES)
def test_a_function_that_builds_an_agent_and_cannot_be_called_is_named_with_the_reason(package):
    pytest.importorskip(package)
    imports, agent, run = SOURCES[package]
    functions = f"def make(role, *, model, size=1):\n    return {agent}\ndef main():\n    clerk = {agent}\n    {run}\n"
    Path(f"inner_{package}.py").write_text(f"{imports}\n{functions}")
    with pytest.raises(UsageError, match=r"make\(\) needs role, model\.\s+main\(\) also runs it\."):
        find_agent(f"inner_{package}.py", Path())


@pytest.mark.parametrize("package", SOURCES)
def test_a_factory_that_builds_its_agents_in_a_comprehension_is_found(package):
    pytest.importorskip(package)
    imports, agent, _ = SOURCES[package]
    Path(file := f"team_{package}.py").write_text(f"{imports}\ndef team():\n    return [{agent} for _ in 'ab'][0]\n")
    assert find_agent(file, Path()).reference == f"{file}:team"
