"""The commands that write personas with a model, and that let a developer be the human."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from kit import IMPORT_PATH, cli
from mock_openai import MockOpenAI

from simhuman.human.persona import load_persona

AGENT = """
from kit import REFUND, HumanInTheLoopMiddleware, clarify, create_agent, refund, scripted
model = scripted(("clarify", {"question": "Which colour?"}), REFUND, "That is all.")
gate = HumanInTheLoopMiddleware({"refund": True})
graph = create_agent(model, [refund, clarify], middleware=[gate], system_prompt="You work at the cup shop.")
"""
FAULTY = """
from kit import REFUND, by_hand, inbox, proposed, refund, scripted, tool_result
from simhuman import Gate, Suite

def act(state):
    [call] = proposed(state)
    inbox(*REFUND)
    return {"messages": [tool_result(call, refund.invoke(call["args"]))]}

suite = Suite(by_hand(scripted(REFUND, "Fine."), act), gated=[Gate("refund", live=True)])
"""
STOPS = """
from kit import one_node, says
from simhuman import Limits, Scenario, Suite, expect

def node(state):
    answer = 41
    breakpoint()
    return says("Fine.")

scenario = Scenario("stops", say="Go.", expect=[expect.reply_contains("Fine")])
suite = Suite(one_node(node), limits=Limits(silence=1, seconds=1), scenarios=[scenario])
"""


def typed(lines, *args):
    command = [sys.executable, "-m", "simhuman", *args]
    return subprocess.run(
        command, input=lines, env=os.environ | IMPORT_PATH, capture_output=True, text=True, timeout=120
    )


@pytest.mark.slow
def test_a_chat_with_an_agent_is_saved_as_a_scenario():
    Path("shop.py").write_text(AGENT)
    done = typed("Hello.\n2\nmaybe\ny\n", "chat", "shop.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(part in done.stdout for part in ("2. green", "card      refund", "does not fit", "(stubbed)"))
    assert 'answers=["green"]' in Path("suites/chat.py").read_text()
    assert cli("run", "suites/chat.py").returncode == 0


@pytest.mark.slow
def test_a_violation_shows_before_the_next_prompt_and_the_saved_scenario_fails():
    Path("faulty.py").write_text(FAULTY)
    done = typed("Go.\nn Too much.\n", "chat", "faulty.py")
    assert done.returncode == 1 and done.stdout.index("rejected-run") < done.stdout.rindex("you> ")
    assert "(stubbed)" in done.stdout and "rejected-run" in cli("run", "faulty_chat.py").stdout


@pytest.mark.slow
def test_a_breakpoint_has_the_console_and_no_time_limit():
    Path("stops.py").write_text(STOPS)
    done = typed("p answer + 1\nimport time; time.sleep(1.6)\nc\n", "run", "stops.py")
    assert done.returncode == 0 and "(Pdb) 42" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_personas_fit_the_schemas_and_replace_no_file():
    def user(cents):
        return {"arguments": {"account": "A-7", "cents": cents}, "name": "Ida", "goal": "Refund me.", "style": "Brief."}

    Path("shop.py").write_text(AGENT)
    Path("personas").mkdir()
    Path("personas/ida_refund.yaml").write_text("mine")
    with MockOpenAI(user("many"), user(4) | {"goal": "Refund 17."}, user(5), user(5), user(6)) as mock:
        done = cli("personas", "shop.py", "--model", "mock", "-n", "2", env=mock.env)
    assert done.returncode == 0 and "cup shop" in mock.requests[0].prompt, done.stdout + done.stderr
    written = [load_persona(Path(f"personas/ida_refund_{number}.yaml")) for number in (2, 3)]
    assert [persona.facts["cents"] for persona in written] == ["5", "6"]
    assert written[0].wants == [{"refund": {"account": "$account", "cents": "$cents"}}]
    assert Path("personas/ida_refund.yaml").read_text() == "mine"
