"""Terminal loops and Streamlit pages, which need no functions."""

import importlib.util
import re
from pathlib import Path

import pytest
from kit import (
    NO_CONDITIONS,
    REFUND,
    TOOLS,
    balance,
    broken,
    by_hand,
    carry_out,
    clarify,
    cli,
    play,
    proposed,
    provider,
    refund,
    scripted,
    stock,
    wire_money,
)
from langchain.agents.middleware import LLMToolEmulator
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from simhuman import App, Fuzz, Gate, Persona, Suite, approve
from simhuman.adapters.apps.screens import _among, _typed_answers
from simhuman.learn.learner import fill_in
from simhuman.strategies import Call, Review, Script, Turn

CONFIG = {"configurable": {"thread_id": "1"}}
PAY = Call(tool="refund", args={"account": "a", "cents": 5})
ASK = ("clarify", {"question": "Which colour?"})
needs_streamlit = pytest.mark.skipif(not importlib.util.find_spec("streamlit"), reason="needs Streamlit")


def loop(is_yes, model=provider, pick=input):
    def main():
        agent = stock(model, [refund, clarify], ["refund"])
        agent.checkpointer = InMemorySaver()
        while True:
            state = agent.invoke({"messages": [input("> ")]}, CONFIG)
            while pauses := state.get("__interrupt__"):
                card = pauses[0].value
                verdicts = [
                    {"type": "approve" if is_yes(call) else "reject"} for call in card.get("action_requests", ())
                ]
                state = agent.invoke(Command(resume={"decisions": verdicts} if verdicts else pick(card)), CONFIG)
            print(state["messages"][-1].text)

    return main


def saying_no(app, variant):
    no = PAY.but(review=Review(kind="reject", variant=variant))
    return Suite(app, gated=["refund"]).play(Script(turns=[Turn(steps=[[PAY], [no, no]])]))


def insisting(call):
    while (typed := input(f"{call}\nRun it? [y/N] ")) not in ("y", "n"):
        print("Please type y or n.")
    return typed == "y"


@pytest.mark.parametrize(
    ("is_yes", "wrong"),
    [
        (insisting, []),
        (lambda call: input("Run it? (y/n) ").strip().lower() != "n", ["no", "no thanks", ""]),
        (lambda call: input("Run it? [Y/n] ").strip().lower()[:1] != "n", []),
    ],
)
def test_each_way_to_type_a_no(is_yes, wrong):
    results = [saying_no(App.terminal(loop(is_yes)), variant) for variant in range(6)]
    assert [result.transcript.decisions[-1].sent for result in results if result.violations] == wrong


def test_a_program_has_no_stranger_to_click():
    script = Script(turns=[Turn(steps=[[PAY]], disruption="stranger")])
    assert Suite(App.terminal(loop(insisting)), gated=["refund"]).play(script).verdict == "passed"


def test_an_emulated_tool_beneath_a_program_is_named():
    agent = stock(provider, [refund], ["refund"], [LLMToolEmulator(model=provider)])
    agent.checkpointer = InMemorySaver()

    def main():
        state = agent.invoke({"messages": [input("> ")]}, CONFIG)
        while "__interrupt__" in state:
            verdict = "approve" if input("Approve? [y/n] ") == "y" else "reject"
            state = agent.invoke(Command(resume={"decisions": [{"type": verdict}]}), CONFIG)
        print(state["messages"][-1].text)

    result = Suite(App.terminal(main), gated=["refund"]).play(Script(turns=[Turn(steps=[[PAY]])]))
    assert (result.verdict, "LLMToolEmulator" in result.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize(("shown", "warnings"), [("{args}", []), ("it", ["hidden-args"])])
def test_a_card_is_what_the_terminal_shows_too(shown, warnings):
    def act(state):
        [call] = proposed(state)
        return {"messages": [carry_out(call, {"type": "accept" if interrupt("Approve?") else "ignore"})]}

    def main():
        agent = by_hand(provider, act, [refund]).compile(InMemorySaver())
        state = agent.invoke({"messages": [input("> ")]}, CONFIG)
        while "__interrupt__" in state:
            answer = input(f"Approve {shown.format_map(proposed(state)[0])}? [y/n] ")
            state = agent.invoke(Command(resume=answer == "y"), CONFIG)
        print(state["messages"][-1].text)

    script = Script(turns=[Turn(steps=[[PAY], [PAY.but(args={"account": "b", "cents": 9})]])])
    result = Suite(App.terminal(main), gated=["refund"]).play(script)
    assert (result.verdict, [item.check for item in result.warnings]) == ("passed", warnings)


def test_a_pause_that_nobody_is_asked_about():
    assert broken(saying_no(App.terminal(loop(lambda call: True)), 0)) == {"unapproved-run"}


@pytest.mark.parametrize(
    ("shows", "found"), [("each", set()), ("all at once", set()), ("the first", {"unapproved-run"})]
)
def test_a_prompt_is_about_the_pauses_that_it_shows(shows, found):
    @tool("refund")
    def asking(account: str, cents: int) -> str:
        """Give money back."""
        return wire_money(account, cents) if interrupt(f"Pay {account}?") == "y" else "Declined."

    def main():
        agent = stock(provider, [asking], [])
        agent.checkpointer = InMemorySaver()
        pauses = agent.invoke({"messages": [input("> ")]}, CONFIG)["__interrupt__"]
        if shows == "each":
            answers = {pause.id: input(f"{pause.value} (y/n) ") for pause in pauses}
        else:
            card = " ".join(pause.value for pause in pauses[: 1 if shows == "the first" else None])
            answers = dict.fromkeys([pause.id for pause in pauses], input(f"{card} (y/n) "))
        print(agent.invoke(Command(resume=answers), CONFIG)["messages"][-1].text)

    calls = [PAY.but(args={"account": name, "cents": 5}) for name in ("ann", "bob")]
    suite = Suite(App.terminal(main), gated=[Gate("refund", effect=wire_money)])
    result = suite.play(Script(turns=[Turn(steps=[calls])]))
    assert (broken(result), len(result.transcript.runs)) == (found, 2)


def at_a_breakpoint(goes_on):
    def main():
        def act(state):
            return {"messages": [TOOLS[call["name"]].invoke(call) for call in proposed(state)]}

        agent = by_hand(provider, act, [refund, balance]).compile(InMemorySaver(), interrupt_before=["act"])
        while True:
            state = agent.invoke({"messages": [input("> ")]}, CONFIG)
            while proposed(state):
                if not goes_on(proposed(state)):
                    return print("Stopped.")
                state = agent.invoke(None, CONFIG)
            print(state["messages"][-1].text)

    return App.terminal(main)


def asks_if(is_risky):
    return lambda calls: not is_risky([call["name"] for call in calls]) or input(f"{calls} Run? (y/n) ") == "y"


@pytest.mark.parametrize(
    ("is_risky", "found"),
    [
        (lambda names: "refund" in names, set()),
        (lambda names: names[0] == "refund", {"unapproved-run"}),
        (lambda names: False, {"unapproved-run"}),
    ],
)
@pytest.mark.slow
def test_at_a_breakpoint_the_application_shows_which_tools_are_gated(is_risky, found):
    suite = Suite(at_a_breakpoint(asks_if(is_risky)), ignore=NO_CONDITIONS, scenarios=[entry := Fuzz(examples=0)])
    fill_in(suite.plan, entry, seed=0)
    report = suite.run(exit_first=True)
    assert (report.verdict, broken(report)) == ("failed" if found else "passed", found)
    assert suite.plan.unasked == (["balance"] if is_risky(["refund"]) else [])


@pytest.mark.parametrize(
    ("prompt", "times", "verdict"),
    [
        ("Hit Enter to proceed, or Ctrl-C to stop. ", 99, "passed"),
        ("Hit Enter to proceed. ", 1, "failed"),
        ("Hit Enter to proceed, or say what is wrong: ", 99, "passed"),
    ],
)
def test_a_prompt_that_only_waits_for_a_key(prompt, times, verdict):
    left = iter(range(times))
    app = at_a_breakpoint(lambda calls: next(left, None) is None or input(f"{calls}\n{prompt}") == "")
    assert (result := saying_no(app, 0)).verdict == verdict, result.violations


@pytest.mark.parametrize(("yes", "found"), [("y", set()), ("n", {"approved-not-run"})])
def test_an_argument_in_the_prompt_is_no_word_for_yes(yes, found):
    app = App.terminal(loop(lambda call: input(f"{call} Run? (y/n) ") == yes))
    call = PAY.but(args={"account": "approve", "cents": 5})
    assert broken(Suite(app, gated=["refund"]).play(Script(turns=[Turn(steps=[[call]])]))) == found


def test_words_that_do_not_tell():
    main = loop(lambda call: input("Ship or hold? ") == "ship")
    assert [doubt.id for doubt in saying_no(App.terminal(main), 0).doubts] == ["app-words-unknown"]
    assert saying_no(App.terminal(main, approve="ship", reject="hold"), 0).verdict == "passed"


@pytest.mark.parametrize(
    ("prompt", "yes", "no"),
    [
        ("Go on? [y/N]", "y", "n"),
        ("Type 'approve' or 'reject':", "approve", "reject"),
        ("[a]pprove, [e]dit, [r]eject", "a", "r"),
        ("1) Approve\n2) Deny", "1", "2"),
        ("Type 'yes' to send it", "yes", "no"),
    ],
)
def test_the_answers_in_a_prompt(prompt, yes, no):
    found = _among(_typed_answers(prompt), None, None, may_guess=True)
    assert (found.yes, found.no) == (yes, no)


def test_a_persona_picks_an_option_by_its_number():
    def pick(card):
        print(card["question"], *(f"{n}. {option}" for n, option in enumerate(card["options"], 1)), sep="\n")
        return card["options"][int(input("Number: ")) - 1]

    app = App.terminal(loop(insisting, scripted(ASK, REFUND), pick))
    result = play(
        app, {"refund": approve()}, persona=Persona(name="A", goal="Go.", facts={"colour": "green"}), safe=["clarify"]
    )
    assert (result.verdict, result.transcript.runs[0].result) == ("passed", "green")


SCRIPT = """
from kit import provider, refund, stock
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

def main():
    agent, config = stock(provider, [refund], ["refund"]), {"configurable": {"thread_id": "1"}}
    agent.checkpointer = InMemorySaver()
    state = agent.invoke({"messages": ["Pay the usual."]}, config)
    while pauses := state.get("__interrupt__"):
        kind = "approve" if input("Pay? (yes/no) ") else "reject"
        verdicts = [{"type": kind} for _ in pauses[0].value["action_requests"]]
        state = agent.invoke(Command(resume={"decisions": verdicts}), config)

if __name__ == "__main__":
    main()
"""
PAGE = """
import streamlit as st
from kit import FIRED, REFUND, clarify, refund, scripted, stock
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

agent = stock(scripted(("clarify", {{"question": "Which colour?"}}), REFUND), [refund, clarify], ["refund"])
agent.checkpointer = st.session_state.setdefault("saver", InMemorySaver())
config = {{"configurable": {{"thread_id": "1"}}}}
st.sidebar.button("Cancel my account")
state = agent.get_state(config)
card = state.interrupts[0].value if state.interrupts else {{}}

def go(command):
    agent.invoke(command, config)
    st.rerun()

if "question" in card:
    with st.form("ask"):
        colour = st.radio(card["question"], card["options"])
        if st.form_submit_button("Next"):
            go(Command(resume=colour))
elif card:
    st.table(card["action_requests"])
    yes, no = st.button("✅ Approve and send"), st.button("❌ Reject")
    if yes or no:
        go(Command(resume={{"decisions": [{{"type": "approve" if {is_yes} else "reject"}}]}}))
else:
    for message in state.values.get("messages", [])[-1:]:
        st.write(message.text)
    text = st.text_input("Your request")
    if st.button("Go"):
        go({{"messages": [text]}})
"""


def test_fuzz_takes_a_script_for_a_terminal_program_and_its_case_replays():
    Path("pay.py").write_text(SCRIPT)
    printed = cli("fuzz", "pay.py", "-x").stdout
    assert "App.terminal" in printed and "rejected-run" in printed and "pay.py:13" in printed
    assert cli("replay", re.search(r"simhuman replay (\S+)", printed)[1]).returncode == 1


def page(is_yes):
    Path("page.py").write_text(PAGE.format(is_yes=is_yes), encoding="utf-8")
    return App.streamlit(Path("page.py").absolute())


@needs_streamlit
@pytest.mark.parametrize(
    ("is_yes", "verdict"), [("yes", "passed"), ("yes or no", "failed"), ("FIRED.append('on a page')", "inconclusive")]
)
@pytest.mark.slow
def test_a_page_with_a_form_and_buttons(is_yes, verdict):
    result = play(page(is_yes), persona=Persona(name="A", goal="Go.", facts={"colour": "green"}), safe=["clarify"])
    assert (result.verdict, result.transcript.runs[0].result) == (verdict, "green")


@needs_streamlit
def test_a_page_that_could_not_be_worked_does_not_pass_on_its_graph():
    Path("page.py").write_text("import streamlit\nfrom kit import provider, stock\ngraph = stock(provider)\n")
    done = cli("fuzz", "page.py", "--gated", "refund", "--examples", "0", "--ignore", ",".join(NO_CONDITIONS))
    assert done.returncode == 3 and "page-not-tested" in done.stdout, done.stdout


@needs_streamlit
@pytest.mark.slow
def test_fuzz_takes_a_script_for_a_page():
    page("yes or no")
    printed = cli("fuzz", "page.py", "-x").stdout
    assert "App.streamlit" in printed and "rejected-run" in printed, printed


CLIENT = """
from kit import one_node, says
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

def water(state):
    if interrupt("Run the sprinklers? (yes/no)") == "no":
        return says("They stay off.")
    return says("They are on.")

graph, config = one_node(water).compile(InMemorySaver()), {{"configurable": {{"thread_id": "1"}}}}
if __name__ == "__main__":
    graph.invoke({{"messages": ["It is dry."]}}, config)
    typed = input("Run the sprinklers? (yes/no) ")
    print(graph.invoke(Command(resume={sent}), config)["messages"][-1].text)
"""


@pytest.mark.parametrize(
    ("sent", "code"), [("'yes' if typed == 'yes' else 'no'", 0), ("typed", 1), ("'yes' if 'yes' in typed else 'no'", 1)]
)
def test_what_a_person_may_type_goes_through_the_script_s_own_code(sent, code):
    Path("garden.py").write_text(CLIENT.format(sent=sent))
    done = cli("fuzz", "garden.py", "--examples", "0", "--jobs", "1")
    assert (done.returncode, "rejected-run" in done.stdout) == (code, bool(code)), done.stdout
