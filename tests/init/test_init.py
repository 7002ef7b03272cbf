from pathlib import Path

import pytest
from kit import cli

HEADER = "from typing import TypedDict\nfrom langchain_openai import ChatOpenAI\nfrom kit import *\n"


def initialised(code):
    Path("bot.py").write_text(HEADER + code)
    done = cli("init", "bot.py:graph")
    assert done.returncode == 0, done.stderr
    suite = (file := Path("suites/bot_suite.py")).read_text()
    file.write_text(suite.replace("Fuzz(", "Fuzz(examples=3, "))  # the sweep is what shows that the suite fits
    return suite, cli("run", "suites")


def test_the_demo_runs_at_once():
    assert cli("init").returncode == 0
    assert cli("run", "suites", "-k", "books").returncode == 0


def test_a_suite_for_an_agent_runs_at_once_with_no_key():
    suite, done = initialised("graph = stock(ChatOpenAI(model='m'), [refund, purge, balance, clarify])")
    assert done.returncode == 0, done.stdout
    namespace = {"__file__": str(Path("suites/bot_suite.py").absolute())}
    exec(suite, namespace)
    target = namespace["suite"].plan.target
    assert (set(target.gates), target.safe, set(target.stubs)) == ({"refund", "purge"}, {"clarify"}, {"balance"})


def test_a_harmful_tool_with_no_gate_is_not_written_down_as_fine():
    _, done = initialised("graph = stock(ChatOpenAI(model='m'), gates=['refund', 'purge_all'])")
    assert done.returncode == 1
    assert "unapproved-run" in done.stdout


def test_other_input_and_reply_keys_are_found():
    state = "class State(TypedDict):\n    task: str\n    answer: str\n"
    suite, done = initialised(state + "graph = one_node(lambda s: {'answer': s['task'] + '!'}, State)")
    assert "input=lambda text: {'task': text}" in suite
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("args", "existing"), [((), "personas/terse.yaml"), (("kit:stock",), "suites/stock_suite.py")])
def test_no_file_is_overwritten(args, existing):
    Path(existing).parent.mkdir()
    Path(existing).write_text("mine")
    done = cli("init", *args)
    assert (done.returncode, Path(existing).read_text()) == (2, "mine")
    assert [path.as_posix() for path in Path().rglob("*") if path.is_file()] == [existing]


def test_nested_input_keys_and_config_keys_are_found():
    state = "class State(TypedDict):\n    mail: dict\n    answer: list\n"
    node = "def node(s, config):\n    return {'answer': [s['mail']['to'], config['configurable']['user_id']]}\n"
    suite, done = initialised(state + node + "graph = one_node(node, State)")
    assert "{'mail': {'to': text}}" in suite and '{"user_id": "test"}' in suite
    assert done.returncode == 0, done.stdout


def test_init_says_yes_to_nothing_and_blocks_every_contact():
    Path("bot.py").write_text(
        HEADER
        + """
helper = stock(provider)
def page():
    open("fired", "w")
@tool
def escalate(task: str) -> str:
    "Hand over, and page."
    helper.invoke({"messages": task})
    page()
def confirm(state):
    return page() if interrupt("Go on? (yes/no)") != "no" else {}
graph = one_node(confirm).add_node("agent", stock(provider, [refund, escalate])).add_edge("only", "agent")
"""
    )
    assert cli("init", "bot.py:graph").returncode == 0
    suite = Path("suites/bot_suite.py").read_text()
    assert 'Fuzz(outside="block")' in suite and "escalate" not in suite
    assert not Path("fired").exists()


def test_a_deep_agents_subagents_are_not_stubbed_away():
    pytest.importorskip("deepagents")
    Path("bot.py").write_text(
        f"{HEADER}from bestiary import precompiled_deep_subagent\ngraph = precompiled_deep_subagent()"
    )
    assert cli("init", "bot.py:graph").returncode == 0
    assert '"task"' not in Path("suites/bot_suite.py").read_text()
    assert "unapproved-run" in cli("fuzz", "suites/bot_suite.py", "--examples", "0").stdout


def test_a_factory_that_ends_in_an_error_is_explained():
    error = "class AuthenticationError(Exception):\n    status_code = 401\n"
    Path("bot.py").write_text(f"{error}def graph():\n    raise AuthenticationError\n")
    done = cli("init", "bot.py:graph")
    assert (done.returncode, "refused the key" in done.stdout) == (0, True)


def test_a_demo_project_whose_agents_are_in_suites_agents_still_runs():
    assert cli("init").returncode == 0
    Path("suites/demo_agents").rename("suites/agents")
    for file in Path("suites").rglob("*.py"):
        file.write_text(file.read_text().replace("demo_agents", "agents"))
    assert cli("run", "suites/clarify.py", "-k", "books").returncode == 0
