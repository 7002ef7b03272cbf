import json
import runpy
from pathlib import Path

import kit
import pytest
from kit import FIRED, broken, cli, needs_per_call, needs_respond
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from sdk_exports import history_of

from simhuman import UsageError, approve, edit, reject, respond
from simhuman.discovery import load_plan
from simhuman.init.from_thread import write_from_thread

THREAD = {"configurable": {"thread_id": "past"}}
SUITE = Path("suites/incident_thread.py")
ASK = ("clarify", {"question": "Which colour?"})
YES = {"type": "approve"}
NINE = {"type": "edit", "edited_action": {"name": "refund", "args": {"account": "ann", "cents": 9}}}


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


def played(code, *steps):
    """The history of the agent that `code` defines in bot.py. A step is a message or a command."""
    Path("bot.py").write_text(f"from kit import *\nASK = {ASK}\n{code}")
    graph = runpy.run_path("bot.py")["graph"]
    graph = (graph.compile() if hasattr(graph, "compile") else graph).copy({"checkpointer": InMemorySaver()})
    for step in steps:
        graph.invoke({"messages": [HumanMessage(step)]} if isinstance(step, str) else step, THREAD)
    FIRED.clear()
    return history_of(graph, THREAD)


def written(export, agent="bot.py:graph", gated=(), encoding="utf-8"):
    Path("incident.json").write_text(json.dumps(export), encoding=encoding)
    printed = "\n".join(write_from_thread(Path("incident.json"), agent, list(gated), None))
    return load_plan(SUITE), printed


def scenario():
    return runpy.run_path(str(SUITE))["scenario"]


def rerun():
    return runpy.run_path(str(SUITE.absolute()))["suite"].run()


def called(name, args, result, key="1", **more):
    call = {"name": name, "args": args, "id": key}
    return [AIMessage("", tool_calls=[call]), ToolMessage(result, tool_call_id=key, **more)]


@needs_respond
@pytest.mark.parametrize("form", ["history", "state"])
def test_answers_and_each_kind_of_decision(form):
    history = played(
        "graph = stock(scripted(ASK, [REFUND, BALANCE, OTHER_REFUND], PURGE, 'Done.', ('purge', {'bucket': 'live'})),"
        " [refund, purge, balance, notify, clarify])",
        "Pay.",
        Command(resume="green"),
        decide(NINE, {"type": "reject", "message": "Not Bob."}),
        decide(YES),
        "Clear up.",
        decide({"type": "respond", "message": "I did it."}),
    )
    plan, printed = written(history if form == "history" else history[0])
    assert (scenario().say, scenario().answers) == (["Pay.", "Clear up."], ["green"])
    assert scenario().policy.rules == {
        "refund": [edit(cents=9), reject("Not Bob.")],
        "purge": [approve(), respond("I did it.")],
    }
    assert plan.target.stubs == {"balance": "12 cents", "notify": "Done.", "purge": "purged", "refund": "refunded"}
    assert ("Not known" in printed, "a guess" in SUITE.read_text()) == (form == "state",) * 2
    assert rerun().verdict == "passed"


@needs_per_call
@pytest.mark.parametrize("options", ["interrupt_mode='per_call'", "edit_notice=None"])
def test_other_forms_of_an_edit(options):
    resume = Command(resume=NINE) if "per_call" in options else decide(NINE)
    written(played(f"graph = stock(scripted(REFUND), {options})", "Pay.", resume), agent=None)
    assert scenario().policy.rules == {"refund": [edit(cents=9)]}


@needs_respond
@pytest.mark.parametrize("form", ["history", "state"])
def test_a_review_that_can_only_be_answered_is_a_question(form):
    gates = {"notify": {"allowed_decisions": ["respond"]}}
    code = f"graph = stock(scripted(('notify', dict(text='Who?'))), [notify], {gates})"
    history = played(code, "Go.", decide({"type": "respond", "message": "Ann"}))
    written(history if form == "history" else history[0])
    assert (scenario().answers, scenario().policy.rules, rerun().verdict) == (["Ann"], {}, "passed")


def test_a_missing_gate_fails_and_its_fix_passes():
    plan, _ = written(played("graph = stock(scripted(REFUND), gates=['balance'])", "Pay."), gated=["refund"])
    assert (broken(rerun()), "purge" in plan.target.gates, "purge" in plan.target.stubs) == (
        {"unapproved-run"},
        False,
        True,
    )
    Path("fixed.py").write_text("from kit import *\ngraph = stock(scripted(REFUND), gates=['balance', 'refund'])")
    SUITE.write_text(SUITE.read_text().replace("bot.py", "fixed.py"))
    assert rerun().verdict == "passed"


def test_a_pause_that_still_waits_is_rejected():
    _, printed = written(played("graph = stock(scripted(REFUND))", "Pay."))
    assert (scenario().policy.rules, rerun().verdict) == ({"refund": [reject()]}, "passed")
    assert "still waits" in printed


def test_a_subagent_runs_and_its_tools_do_not():
    code = """
inner = stock(scripted(('notify', {'text': 'Hi'}), REFUND), [notify, refund], ['refund'])
@tool
def hand_over(request: str) -> str:
    "Ask the cashier."
    return inner.invoke({"messages": request})["messages"][-1].text
graph = create_agent(scripted(('hand_over', {'request': 'Pay.'})), [hand_over])
"""
    plan, printed = written(played(code, "Pay.", decide(YES)))
    assert (list(plan.target.stubs), scenario().policy.rules) == (["notify"], {"refund": [reject()]})
    assert "does not show the decision" in printed and rerun().verdict == "passed"


def test_a_tool_that_asks_and_then_acts_is_stubbed():
    code = """
from pathlib import Path
@tool
def paint(wall: str) -> str:
    "Paint a wall."
    Path("painted").write_text(colour := interrupt({"question": "Which colour?"}))
    return colour
graph = create_agent(scripted(('paint', {'wall': 'north'})), [paint])
"""
    history = played(code, "Paint.", Command(resume="red"))
    Path("painted").unlink()
    written(history)
    assert (rerun().verdict, Path("painted").exists()) == ("passed", False)


def test_a_gate_and_an_input_of_the_agents_own():
    code = """
from typing import TypedDict
class State(TypedDict):
    task: str
    status: str
def only(state):
    if interrupt({"kind": "review"}) != "ACCEPTED":
        return {"status": "Held back."}
    return {"status": refund.invoke({"account": "ann", "cents": 5})}
graph = one_node(only, State)
"""
    _, printed = written(played(code, {"task": "Pay Ann."}, Command(resume="no")))
    assert (scenario().say, rerun().verdict) == (["Pay Ann."], "passed")
    assert "own format is not shown" in printed


def test_a_node_behind_a_gate_stays_gated():
    code = """
from pathlib import Path
def only(state):
    if interrupt({"kind": "review"}) == "ACCEPTED":
        Path("posted").write_text("")
    return says("Handled.")
graph = one_node(only)
"""
    written(played(code, "Post.", Command(resume="no")))
    approving = SUITE.read_text().replace("say=", "policy={'only': approve()}, say=")
    SUITE.write_text(f"from simhuman import approve\n{approving}")
    assert (rerun().verdict, Path("posted").exists()) == ("passed", False)


def test_replies_to_questions_in_the_chat():
    texts = ["Fly.", "Which city?", "Oslo", "Booked.", "And a hotel.", "Which day?", "Friday", "Booked."]
    written([{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)], None)
    assert (scenario().say, scenario().answers) == (["Fly.", "Oslo", "And a hotel."], ["Friday"])


def test_a_tool_error_is_no_reject_and_results_follow_their_arguments():
    messages = [HumanMessage("Pay."), *called(*kit.REFUND, "Card declined", status="error")]
    messages += [*called(*kit.BALANCE, "1"), *called("balance", {"account": "bob"}, "2", artifact={"id": 7})]
    plan, printed = written(dumpd(messages), None, ["refund"], encoding="utf-16")
    assert scenario().policy.rules == {"refund": [approve()]}
    assert [plan.target.stubs["balance"]({"account": name}) for name in ("ann", "bob")] == ["1", ("2", {"id": 7})]
    assert "--agent" in printed and "PLACEHOLDER" in SUITE.read_text()


def test_any_text_is_safe_and_secrets_are_hidden(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "k3y-0f-the-sh0p-9931")
    text = '"""\'\\\r\n1 / 0 \0 \u2028 \x0c {x} 😀'
    notice = 'Executed instead: pay with arguments {"from": NaN, "function": "' + secret + '"}.'
    messages = [HumanMessage(f"{text}\ud800 {secret}"), *called("pay", {}, notice), *called(text, {}, text + secret)]
    _, printed = written({"messages": dumpd(messages)}, None, [text], encoding="utf-8-sig")
    assert scenario().say == [f"{text}? [redacted]"]
    assert list(scenario().policy.rules["pay"][0].changes) == ["from", "function"]
    assert secret not in printed + SUITE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("{'a': 1}", "not valid JSON: .* line 1 column 2"),
        ("7", "holds no thread"),
        ("[]", "no message of the user's"),
        ('{"messages": "hi"}', "not a list"),
        ('[["user", "Hi"], {"who": "me"}]', "not a message, as item 2"),
        ('{"values": {}, "next": [], "tasks": [{"interrupts": 3}]}', "At tasks.0.interrupts"),
        ('[{"values": {}, "next": [], "tasks": []}, 4]', "At 1: Input should be an object"),
    ],
)
def test_a_bad_file_is_explained(content, problem):
    Path("bad.json").write_text(content)
    with pytest.raises(UsageError, match=f"bad.json .*{problem}"):
        write_from_thread(Path("bad.json"), None, [], None)


def test_a_misspelt_gate_is_refused():
    with pytest.raises(UsageError, match='Did you mean "refund"'):
        written(played("graph = stock(scripted())", "Hello."), gated=["refnud"])


def test_the_command_finds_the_agent_and_never_overwrites():
    history = played("graph = stock(scripted(REFUND))", "Pay.", decide(YES))
    history[0]["metadata"]["graph_id"] = "shop"
    Path("langgraph.json").write_text(json.dumps({"graphs": {"shop": "./bot.py:graph"}}))
    Path("t.json").write_text(json.dumps(history))
    done = cli("from-thread", "t.json", "--gated", "refund", "--out", "a/b/t.py")
    assert done.stdout.endswith("Next: simhuman run a/b/t.py\n"), done.stderr
    assert runpy.run_path(str(Path("a/b/t.py").absolute()))["suite"].run().verdict == "passed"
    with pytest.raises(UsageError, match="exists already"):
        write_from_thread(Path("t.json"), None, [], Path("a/b/t.py"))
