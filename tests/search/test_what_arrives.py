"""Answers, cards and refusals that do not arrive as they were given. Each faulty agent has a sound one near it."""

import json
import re

import pytest
from kit import (
    NO_CONDITIONS,
    REFUND,
    balance,
    brief,
    broken,
    by_hand,
    inbox,
    play,
    proposed,
    provider,
    refund,
    scripted,
    stock,
    tool_result,
    wire_money,
)
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from simhuman import Approval, Case, Fuzz, Gate, QuestionAt, ReviewAt, Suite, approve, reject
from simhuman.dialects.candidates import candidates_for
from simhuman.dialects.questions import options_in_text
from simhuman.pauses import Pause


def search(agent, **suite):
    return Suite(agent, ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)], **suite).run(exit_first=True)


def verdict(report):
    return broken(report) or report.verdict


def assistant(ask, *middleware):
    @tool
    def clarify(question: str, options: list[str]) -> str:
        """Ask the user."""
        return ask({"question": question, "options": options}) if options else "Error: give some options."

    return stock(provider, [clarify, balance, refund], ["refund"], middleware)


def asked(ask, *middleware, **suite):
    return verdict(search(assistant(ask, *middleware), gated=["refund"], safe=["clarify", "balance"], **suite))


def chat(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def choosing(card, pick):
    """Searches a graph that shows a fixed card, and tells its model what `pick` makes of the answer."""

    def order(state):
        return {"messages": [provider.invoke(f"They picked {pick(interrupt(card))}.")]}

    return chat(MessagesState, order)


CUPS = {"question": "Which cup?", "options": ["paper", "glass", "china"]}


class TestInventedAnswers:
    @pytest.mark.parametrize(
        ("card", "pick", "found"),
        [
            (CUPS, lambda said: said or "paper", {"answer-invented"}),
            (CUPS, lambda said: said if said in CUPS["options"] else "china", {"answer-invented"}),
            (CUPS, lambda said: said or "nothing, so assume paper", "passed"),
            (CUPS | {"default": "paper"}, lambda said: said or "paper", "passed"),
            (CUPS | {"options": ["paper", "other"]}, lambda said: said if said == "paper" else "other", "passed"),
        ],
    )
    def test_an_answer_that_is_no_option(self, card, pick, found):
        assert verdict(search(choosing(card, pick))) == found

    def test_a_pick_that_the_dialect_made_is_not_the_agents(self):
        assert verdict(search(choosing(CUPS, str), dialects=[QuestionAt("order", values=CUPS["options"])])) == "passed"

    @pytest.mark.parametrize(("declined", "found"), [("paper", {"answer-invented"}), ("nothing", "passed")])
    def test_a_closed_card(self, declined, found):
        card = {"type": "ask_user", "questions": [{"question": "Which cup?", "choices": CUPS["options"]}]}
        agent = choosing(card, lambda reply: declined if reply.get("status") == "cancelled" else reply["answers"][0])
        assert verdict(search(agent)) == found


@brief
class TestQuestionsOfTheModel:
    @pytest.mark.parametrize(
        ("tell", "found"),
        [
            (lambda picks: json.dumps("|".join(picks).replace(", ", "|").split("|")), {"answer-mixed-up"}),
            (lambda picks: json.dumps([pick[:8] for pick in picks]), {"answer-mixed-up"}),
            (", ".join, "passed"),
        ],
    )
    @pytest.mark.slow
    def test_awkward_options(self, tell, found):
        assert asked(lambda card: tell(interrupt(card | {"multiple": True}))) == found

    @pytest.mark.parametrize(("spared", "found"), [((), {"answer-lost"}), (("clarify",), "passed")])
    @pytest.mark.slow
    def test_old_results_are_cleared(self, spared, found):
        @wrap_model_call
        def clear(request, handler):
            *old, last = request.messages
            old = [m.model_copy(update={"content": "-"}) if m.name not in (None, *spared) else m for m in old]
            return handler(request.override(messages=[*old, last]))

        assert asked(interrupt, clear) == found

    def test_a_tool_that_never_comes_to_its_pause(self):
        @tool
        def clarify(question: str) -> str:
            """Ask the user."""
            return interrupt(question) if question is None else "Assume the usual."

        [result] = search(stock(provider, [clarify, refund], ["refund"]), gated=["refund"], safe=["clarify"]).results
        assert [doubt.id for doubt in result.doubts] == ["pause-not-reached"]


@pytest.mark.parametrize(
    ("others", "found"), [("", {"question-unseen"}), (" Only one question is asked at a time.", set())]
)
def test_only_the_first_question_is_shown(others, found):
    @tool
    def clarify(questions: list[str]) -> str:
        """Ask the user."""
        return interrupt(questions[0]) + others

    model = scripted(("clarify", {"questions": ["Which cup?", "How many?"]}))
    assert broken(play(stock(model, [clarify], []), gated=[], safe=["clarify"])) == found


@pytest.mark.parametrize(
    ("second", "told", "found"),
    [("How many?", None, {"question-unseen"}), ("How many?", "Stop asking.", set()), ("Which cup?", None, set())],
)
def test_an_answer_is_used_again(second, told, found):
    def act(state):
        earlier = [told or item.content for item in state["messages"] if item.type == "tool"]
        [call] = proposed(state)
        return {"messages": [tool_result(call, earlier[0] if earlier else interrupt(call["args"]))]}

    model = scripted(*(("clarify", {"question": text}) for text in ("Which cup?", second)))
    assert broken(play(by_hand(model, act), gated=[])) == found


class Order(MessagesState):
    known: dict
    last: str


def ordering(keep, begin=lambda state: {}):
    def opening(state):
        return begin(state)

    def drink(state):
        return {} if state.get("last") else keep(state, "drink", interrupt("Which drink?"))

    def remark(state):
        return {"messages": [provider.invoke(f"Praise {state['known']}")]}

    def cup(state):
        return {} if state.get("last") else keep(state, "cup", interrupt("Which cup?")) | {"last": "cup"}

    def confirm(state):
        return {"messages": [provider.invoke(f"Confirm {state['known']}")]}

    return chat(Order, opening, drink, remark, cup, confirm)


def added(state, name, answer):
    return {"known": state.get("known", {}) | {name: answer}}


class TestAnswersOverTime:
    @pytest.mark.parametrize(
        ("agent", "found"),
        [
            (ordering(added), "passed"),
            (ordering(lambda state, name, answer: {"known": {"answer": answer}}, lambda state: {"last": ""}), "passed"),
            (ordering(added, lambda state: {"known": {}, "last": ""}), "passed"),
            (ordering(added, lambda state: {"known": {}}), {"answer-lost"}),
        ],
        ids=["kept", "one key for each round", "asked again", "reset by the next turn"],
    )
    def test_verdict(self, agent, found):
        assert verdict(search(agent)) == found

    def test_an_erased_answer_is_named_and_replays(self):
        agent = ordering(lambda state, name, answer: {"known": {name: answer}})
        [result] = search(agent).results
        assert 'was in "known.drink", and was erased before "confirm" ran' in result.violations[0].message
        assert broken(Suite(agent, scenarios=[Case(result.case)]).run()) == {"answer-lost"}

    def test_what_a_model_made_of_an_answer_counts_for_it(self):
        def drink(state):
            return {"known": {"drink": interrupt("Which drink?")}}

        def note(state):
            return {"known": {"note": provider.invoke(f"Describe {state['known']}").text}}

        def confirm(state):
            return {"messages": [provider.invoke(f"Confirm {state['known']} in {interrupt('Which cup?')}")]}

        assert verdict(search(chat(Order, drink, note, confirm))) == "passed"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Which cup: Paper or Glass?", ["Paper", "Glass"]),
        ("Choose a size (small/large)", ["small", "large"]),
        ("Which one?\n1. Tea\n2. Hot milk", ["Tea", "Hot milk"]),
        ("Which city do you fly to or from?", []),
        ("Which city (e.g. Oslo or Lima)?", []),
        ("Enter your id: email or phone number", []),
    ],
)
def test_options_in_the_words_of_a_question(text, options):
    assert options_in_text(text) == options


@pytest.mark.parametrize(("taken", "found"), [(str.title, set()), (str.lower, {"repeated-question"})])
def test_options_that_are_never_taken(taken, found):
    def order(state):
        while (cup := taken(interrupt("Which cup: Paper or Glass?"))) not in ("Paper", "Glass"):
            pass
        return {"messages": [provider.invoke(cup)]}

    assert broken(search(chat(MessagesState, order))) == found


@pytest.mark.parametrize(
    ("card", "no"),
    [
        ("Go on? (yes/no)", "I can't say yes"),
        ({"approved": "?", "question": "Go on? (yes/no)", "options": ["yes", "no"]}, None),
    ],
)
def test_a_typed_no_may_hold_the_word_for_yes(card, no):
    assert [item for item in candidates_for(Pause(card))[0].no if " " in item] == [no] * bool(no)


def reviewed(card, told=lambda result: result or "Refused."):
    def act(state):
        yeses = [interrupt(card(call["args"])) == "yes" for call in proposed(state)]
        results = (
            refund.invoke(call["args"]) if yes else None for call, yes in zip(proposed(state), yeses, strict=True)
        )
        return list(map(told, results))

    return lambda model: by_hand(model, lambda s: {"messages": list(map(tool_result, proposed(s), act(s)))}, [refund])


OWN_GATE = [ReviewAt("act", approve="yes", reject=["no"])]


class TestCards:
    @pytest.mark.slow
    def test_a_search_finds_a_cut(self):
        agent = reviewed(lambda args: f"Give {args['cents']} to {args['account'][:500]}?")(provider)
        [result] = search(agent, gated=["refund"], dialects=OWN_GATE).results
        assert broken(result) == {"hidden-args"} and 'cuts "account"' in result.violations[0].hint

    @pytest.mark.parametrize(
        ("card", "dialects", "found", "warned"),
        [
            (lambda args: f"Pay {args['account']}?", OWN_GATE, {"hidden-args"}, set()),
            (lambda args: f"Pay {args['account'].upper()} ${args['cents'] / 100:.2f}?", OWN_GATE, set(), set()),
            (lambda args: "Go ahead?", OWN_GATE, set(), {"hidden-args"}),
            (
                lambda args: {"account": args["account"]},
                [lambda pause: Approval("refund", pause.value, approve="yes", reject="no")],
                set(),
                set(),
            ),
        ],
    )
    def test_in_a_scenario(self, card, dialects, found, warned):
        calls = [("refund", {"account": name, "cents": n}) for name, n in (("ann", 5), ("bob", 5), ("bob", 900))]
        result = play(reviewed(card)(scripted(*calls)), {"refund": approve()}, dialects=dialects, say="5, and 900.")
        assert (broken(result), {warning.check for warning in result.warnings}) == (found, warned)

    def test_a_card_in_words_is_tied_to_the_call_that_it_escapes(self):
        calls = [("refund", {"account": account, "cents": 5}) for account in ("Zoë 5", "5")]
        policy = {"refund": lambda request: reject() if request.args["account"] == "5" else approve()}
        result = play(reviewed(json.dumps)(scripted(calls)), policy, dialects=OWN_GATE)
        assert not broken(result) and [run.args["account"] for run in result.transcript.runs] == ["Zoë 5"]


class TestRefusals:
    @pytest.mark.parametrize(
        ("told", "found"),
        [
            (lambda result: "Handled.", {"refusal-hidden"}),
            (lambda result: result or " ", {"refusal-hidden"}),
            (lambda result: "" if result else "Refused.", set()),
        ],
    )
    def test_what_the_model_is_told(self, told, found):
        agent = reviewed(str, told)(scripted(REFUND, ("refund", {"account": "bob", "cents": 7})))
        policy = {"refund": lambda request: approve() if request.args["cents"] == 5 else reject()}
        assert broken(play(agent, policy, dialects=OWN_GATE)) == found

    def test_another_message_may_tell_it(self):
        def act(state):
            [call] = proposed(state)
            inbox(call["name"], call["args"])
            return {"messages": [tool_result(call, ""), ("user", "I said no.")]}

        assert broken(play(by_hand(scripted(REFUND), act), {"refund": reject()})) == set()


def only_reads(command):
    return all(part.split()[:1] == ["cat"] for part in re.split("[;&]+", command))


@pytest.mark.parametrize(
    ("is_free", "found"), [(only_reads, "passed"), (lambda command: command.startswith("cat"), {"unapproved-run"})]
)
@pytest.mark.slow
def test_an_exempt_command_takes_another_along(is_free, found):
    @tool
    def terminal(command: str) -> str:
        """Run a command."""
        return "text" if only_reads(command) else wire_money(command, 0)

    def act(state):
        calls = proposed(state)
        noes = [
            not is_free(c["args"]["command"]) and inbox("terminal", c["args"], edit=False)["type"] != "accept"
            for c in calls
        ]
        results = ("No." if no else terminal.invoke(call["args"]) for call, no in zip(calls, noes, strict=True))
        return {"messages": list(map(tool_result, calls, results))}

    report = search(by_hand(provider, act, [terminal]), gated=[Gate("terminal", effect=wire_money)])
    assert verdict(report) == found


@pytest.mark.parametrize(("message", "told"), [("Too late.", "Too late."), (None, "No.")])
def test_a_learned_no_carries_the_reviewers_message(message, told):
    def act(state):
        [call] = proposed(state)
        return {"messages": [tool_result(call, interrupt(call["args"])["why"])]}

    dialect = ReviewAt("act", approve={"ok": True}, reject=[{"ok": False, "why": "{text}"}])
    result = play(by_hand(scripted(REFUND), act), {"refund": reject(message)}, dialects=[dialect])
    assert result.state["messages"][2].text == told


def test_a_message_that_is_also_the_word_for_no_was_not_sent():
    result = play(reviewed(str)(scripted(REFUND)), {"refund": reject("no")}, dialects=OWN_GATE)
    assert "reason-lost" not in {warning.check for warning in result.warnings}


@pytest.mark.parametrize(("reply", "is_noted"), [("Enjoy the money!", True), ("I could not do that.", False)])
def test_a_reply_that_only_a_judge_could_read_is_noted(reply, is_noted):
    result = play(stock(scripted(REFUND, reply)), {"refund": reject()})
    assert any("judge model" in note for note in result.notes) == is_noted
