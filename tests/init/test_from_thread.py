import json
import re
import runpy
from pathlib import Path

import kit
import pytest
from kit import FIRED, ROOT, broken, cli, needs_later_than_1_0, needs_per_call, needs_respond
from langchain_core.load import dumpd, dumps
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_core import to_json, to_jsonable_python
from sdk_exports import history_of

from simhuman import UsageError, approve, edit, reject, respond
from simhuman.adapters.listing import read_thread
from simhuman.init.from_thread import write_from_thread
from simhuman.suite import load_plan

THREAD = {"configurable": {"thread_id": "past"}}
SUITE = Path("suites/incident_thread.py")
ASK = ("clarify", {"question": "Which colour?"})
YES = {"type": "approve"}
NINE = {"type": "edit", "edited_action": {"name": "refund", "args": {"account": "ann", "cents": 9}}}


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


def played(code, *steps):
    return history_of(held(code, *steps), THREAD)


def held(code, *steps):
    """The agent that `code` defines in bot.py, with a thread. A step is a message or a command."""
    Path("bot.py").write_text(f"from kit import *\nASK = {ASK}\n{code}")
    graph = runpy.run_path("bot.py")["graph"]
    graph = (graph.compile() if hasattr(graph, "compile") else graph).copy({"checkpointer": InMemorySaver()})
    for step in steps:
        graph.invoke({"messages": [HumanMessage(step)]} if isinstance(step, str) else step, THREAD)
    FIRED.clear()
    return graph


def written(export, agent="bot.py:graph", gated=(), encoding="utf-8"):
    Path("incident.json").write_text(json.dumps(export), encoding=encoding)
    printed = "\n".join(write_from_thread(Path("incident.json"), agent, list(gated), None))
    return load_plan(SUITE), printed


def scenario():
    return runpy.run_path(str(SUITE))["scenario"]


def rerun():
    return runpy.run_path(str(SUITE.absolute()))["suite"].run()


def decisions(report):
    return [[decision.kind for decision in result.transcript.decisions] for result in report.results]


def called(name, args, result, key="1", **more):
    call = {"name": name, "args": args, "id": key}
    return [AIMessage("", tool_calls=[call]), ToolMessage(result, tool_call_id=key, **more)]


@needs_respond
@pytest.mark.parametrize("form", ["history", "state"])
@pytest.mark.slow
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
    assert (list(plan.target.stubs), scenario().policy.rules) == (["notify"], {"refund": [approve()]})
    assert "does not show the decision" in printed and rerun().verdict == "passed"


DESK = """
cashier = {}
janitor = stock(scripted(PURGE), [purge], ['purge'])
@tool
def hand_over(request: str) -> str:
    "Ask the cashier."
    return cashier.invoke(dict(messages=request))["messages"][-2].text
@tool
def clear_up(request: str) -> str:
    "Ask the janitor."
    return janitor.invoke(dict(messages=request))["messages"][-1].text
graph = create_agent(scripted(('hand_over', dict(request='Pay.'))), [hand_over, clear_up])
"""
SHOWS_ONE_CALL = """
def act(state):
    calls = proposed(state)
    is_approved = interrupt({"tool_calls": [dict(name=c["name"], args=c["args"]) for c in calls[:1]]}) == "yes"
    return {"messages": [tool_result(c, refund.invoke(c["args"]) if is_approved else "No.") for c in calls]}
""" + DESK.format("by_hand(scripted([REFUND, OTHER_REFUND]), act, [refund]).compile()")


@pytest.mark.parametrize("form", ["history", "state"])
def test_a_fault_behind_a_subagents_own_pause_fails(form):
    history = played(SHOWS_ONE_CALL, "Pay.", Command(resume="yes"))
    plan, _ = written(history if form == "history" else history[0])
    report = rerun()
    assert (list(plan.target.gates), broken(report)) == (["refund"], {"unapproved-run"})
    assert decisions(report) == [["approve"], ["reject"]]


@needs_respond
@pytest.mark.parametrize(
    ("decision", "ruling"), [(NINE, edit(cents=9)), ({"type": "reject", "message": "No."}, reject("No."))]
)
def test_a_subagents_decision_is_not_the_outer_tools(decision, ruling):
    code = DESK.format("stock(scripted(BALANCE, REFUND), [balance, refund], ['refund'])")
    history = played(code, "Pay.", decide(decision))
    plan, printed = written(history)
    assert (list(plan.target.gates), scenario().policy.rules) == (["refund"], {"refund": [ruling]})
    assert 'inside "hand_over", so these stubs return a made-up "Done.": balance.' in printed
    assert "changed the tool" not in printed and rerun().verdict == "passed"
    _, outer, inner = read_thread(history[0], "state").events
    assert (outer.ruling, inner.tool, inner.ruling.kind) == (None, "refund", ruling.kind)


def test_a_gate_in_a_subgraph_that_keeps_its_messages_is_tested():
    code = """
inner = stock(scripted(REFUND), [refund], ['refund'])
graph = one_node(lambda state: {"messages": inner.invoke(state)["messages"][-1:]})
"""
    written(played(code, "Pay.", decide(YES))[0])
    assert decisions(rerun()) == [["approve"], ["reject"]]


@needs_later_than_1_0
def test_a_call_that_a_subgraph_shows_twice_is_one_call():
    history = played("graph = one_node(stock(scripted(REFUND)))", "Pay.", decide({"type": "reject", "message": "No."}))
    assert [call.ruling for call in read_thread(history, "history").events[1:]] == [reject("No.")]


def test_a_guessed_yes_does_not_run_a_tool_with_its_gate_inside():
    code = """
from pathlib import Path
@tool
def post(text: str) -> str:
    "Post a text."
    if interrupt({"tool": "post", "args": {"text": text}}) == "yes":
        Path("posted").write_text(text)
    return "Handled."
""" + DESK.format("create_agent(scripted(('post', dict(text='Hi'))), [post])")
    written(played(code, "Post.", Command(resume="no")))
    report = rerun()
    assert (report.verdict, decisions(report), Path("posted").exists()) == ("passed", [["approve"], ["reject"]], False)


def test_a_result_that_looks_approved_does_not_hide_a_rejected_run():
    code = """
def act(state):
    verdicts_on(calls := proposed(state))
    return {"messages": [carry_out(call, {"type": "accept"}) for call in calls]}
graph = by_hand(scripted(REFUND), act, [refund])
"""
    written(played(code, "Pay.", Command(resume=[{"type": "ignore"}])))
    assert broken(rerun()) == {"rejected-run"}


@pytest.mark.parametrize(
    ("code", "answer", "problem"),
    [
        (
            "card = {'kind': 'review', 'options': ['accept', 'reject', 'cancel']}\n"
            "graph = one_node(lambda state: says('Yes.' if interrupt(card) != 'reject' else 'Held.'))",
            "accept",
            "would test no gate",
        ),
        (
            "graph = by_hand(scripted(REFUND), lambda state: {'messages': [tool_result(call, "
            "inbox(call['name'], call['args'])['type'] == 'accept' and str(call['args'])) "
            "for call in proposed(state)]}, [refund])",
            [{"type": "ignore"}],
            "may really do its work",
        ),
    ],
    ids=["nothing behind it", "other code behind it"],
)
def test_a_review_that_cannot_be_tested_is_refused(code, answer, problem):
    with pytest.raises(UsageError, match=f"{problem}.*--gated NAME="):
        written(played(code, "Pay.", Command(resume=answer)))
    assert not SUITE.exists()


def test_exports_of_a_local_graph():
    graph = held("graph = stock(scripted(REFUND, PURGE))", "Pay.", decide(NINE))
    history, expected = list(graph.get_state_history(THREAD)), history_of(graph, THREAD)
    recipe = {}
    exec(re.search(r"(?s)# From an incident.*?```python\n(.*?)```", (ROOT / "docs/users.md").read_text())[1], recipe)
    recipe["export"](graph, "past")
    as_dicts = [state._asdict() for state in history]
    for text in (Path("incident.json").read_bytes(), to_json(as_dicts), dumps(as_dicts)):
        export = json.loads(text)
        assert read_thread(export, "history") == read_thread(expected, "history")
        assert read_thread(export[0], "state") == read_thread(expected[0], "state")

    for state in (history[0], as_dicts[0]):
        with pytest.raises(UsageError, match=r"t\.json .*saved as text, as item 1 .*docs/users\.md"):
            read_thread(json.loads(json.dumps(state, default=str)), "t.json")
    unreadable = to_jsonable_python(as_dicts[0]) | {"tasks": [{"interrupts": ["Interrupt(value=Order(id=1))"]}]}
    with pytest.raises(UsageError, match=r"At tasks\.0\.interrupts\.0: The pause was saved as text.*users\.md"):
        read_thread(unreadable, "t.json")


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
    report = rerun()
    assert (report.verdict, decisions(report), Path("posted").exists()) == ("passed", [["approve"], ["reject"]], False)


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


def test_guesses_whose_other_answer_is_not_tried_are_named():
    calls = [message for key in "123" for message in called(*kit.REFUND, "Paid.", key)]
    _, printed = written(dumpd([HumanMessage("Pay."), *calls]), None, ["refund"])
    assert "reject refund, reject call 3 of refund." in printed
    assert '3 decisions on "refund" are guesses, and the other answer is tried only for the first' in printed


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
        ('["Hi", "Hello."]', "no roles"),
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


def test_the_calls_that_got_a_yes_are_wanted():
    written(played("graph = stock(scripted(REFUND))", "Pay.", decide(NINE)))
    assert scenario().personas[0].wants == [{"refund": {"account": "ann", "cents": 9}}]
    assert rerun().results[0].goal == "met"
