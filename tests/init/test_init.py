from pathlib import Path

import pytest
import yaml
from kit import cli, one_node, play, says
from langgraph.types import interrupt

HEADER = "from typing import TypedDict\nfrom langchain_openai import ChatOpenAI\nfrom kit import *\n"


def initialised(code):
    Path("bot.py").write_text(HEADER + code)
    done = cli("init", "bot.py:graph")
    assert done.returncode == 0, done.stderr
    suite = (file := Path("suites/bot_suite.py")).read_text()
    file.write_text(suite.replace("Fuzz(", "Fuzz(examples=0, "))  # the sweep is what shows that the suite fits
    return suite, cli("run", "suites", "-x")


def test_the_demo_runs_at_once():
    assert cli("init", fresh=True).returncode == 0
    assert cli("run", "suites", "-k", "books").returncode == 0


@pytest.mark.slow
def test_a_suite_for_an_agent_runs_at_once_with_no_key():
    suite, done = initialised("graph = stock(ChatOpenAI(model='m'), [refund, balance, clarify], ['refund'])")
    assert done.returncode == 0, done.stdout
    assert 'gated=["refund"]' in suite and "safe=" not in suite and "nobody asked: balance." in suite


@pytest.mark.slow
def test_what_is_unsettled_keeps_the_suite_from_passing():
    _, done = initialised("graph = stock(ChatOpenAI(model='m'), [refund, purge], gates=['refund', 'purge_all'])")
    assert (done.returncode, 'Did you mean "purge"?' in done.stdout) == (3, True)


def test_the_suite_gives_the_finding_of_the_search_and_the_persona_knows_the_answers():
    suite, done = initialised(
        """
class State(TypedDict):
    task: str
    answer: str
def ask(state):
    return {"answer": state["task"] + interrupt("Which city are you flying to?") + interrupt("What is your email?")}
def book(state):
    if interrupt({"book": state["answer"], "actions": ["confirm", "cancel"]}) != "abort":
        open("fired", "w")
    return {"answer": "Handled."}
graph = one_node(ask, State).add_node(book).add_edge("only", "book")
"""
    )
    assert 'input={"task": "{text}"}' in suite
    assert 'ReviewAt("book", approve="confirm", reject=["cancel", "abort"], gates=["book"])' in suite
    assert (done.returncode, "rejected-run" in done.stdout, Path("fired").exists()) == (1, True, False)
    asking = one_node(lambda state: says(interrupt("Which city are you flying to?")))
    assert (
        play(asking, persona=Path("personas/bot_user.yaml").absolute(), gated=[]).transcript.answers[0].text == "Lisbon"
    )


@pytest.mark.parametrize(("args", "existing"), [((), "personas/terse.yaml"), (("kit:stock",), "suites/stock_suite.py")])
def test_no_file_is_overwritten(args, existing):
    Path(existing).parent.mkdir()
    Path(existing).write_text("mine")
    done = cli("init", *args)
    assert (done.returncode, Path(existing).read_text()) == (2, "mine")
    assert [path.as_posix() for path in Path().rglob("*") if path.is_file()] == [existing]


def test_init_blocks_every_contact():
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
    assert "Fuzz()" in suite and 'outside="report' not in suite and "stubs" not in suite
    assert not Path("fired").exists()


@pytest.mark.slow
def test_a_deep_agents_subagents_are_not_stubbed_away():
    pytest.importorskip("deepagents")
    Path("bot.py").write_text(
        f"{HEADER}from bestiary import precompiled_deep_subagent\ngraph = precompiled_deep_subagent()"
    )
    assert cli("init", "bot.py:graph").returncode == 0
    assert '"task"' not in Path("suites/bot_suite.py").read_text()
    assert "unapproved-run" in cli("fuzz", "suites/bot_suite.py", "-x").stdout


def test_a_factory_that_ends_in_an_error_is_explained():
    response = "httpx.Response(401, request=httpx.Request('GET', 'http://127.0.0.1'))"
    error = f"openai.AuthenticationError('no', response={response}, body=None)"
    Path("bot.py").write_text(f"import httpx, openai\ndef graph():\n    raise {error}\n")
    done = cli("init", "bot.py:graph")
    assert (done.returncode, "refused the key" in done.stdout) == (0, True)


@pytest.mark.slow
def test_a_demo_project_whose_agents_are_in_suites_agents_still_runs():
    assert cli("init").returncode == 0
    Path("suites/demo_agents").rename("suites/agents")
    for file in Path("suites").rglob("*.py"):
        file.write_text(file.read_text().replace("demo_agents", "agents"))
    assert cli("run", "suites/clarify.py", "-k", "books", fresh=True).returncode == 0


def test_a_persona_holds_no_question_that_the_search_made_up():
    Path("bot.py").write_text(HEADER + "graph = stock(provider, [clarify], [])")
    assert cli("init", "bot.py:graph").returncode == 0
    assert yaml.safe_load(Path("personas/bot_user.yaml").read_text())["facts"].keys() == {"name", "email address"}
    assert "Policy" not in Path("suites/bot_suite.py").read_text()
