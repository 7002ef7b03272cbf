"""How to say yes and no comes from the words of a pause and of its code."""

from enum import Enum
from typing import Literal

import pytest
from kit import brief, broken, by_hand, inbox, proposed, provider, refund, tool_result
from langgraph.types import interrupt
from learning import each, reasons_of, reviewing, unaided
from pydantic import BaseModel

from simhuman import Approval, ReviewAt, UsageError


class Verdict(Enum):
    GO = "approved"
    STOP = "denied"


class Form(BaseModel):
    verdict: Literal["ok", "deny"]


def by_match(call):
    match interrupt({"call": call}):
        case {"decision": "accept"}:
            return True
        case {"decision": "decline"}:
            return False


def by_lists(calls):
    answers = interrupt({"calls": calls})["verdicts"]
    return [call for call, answer in zip(calls, answers, strict=True) if answer != "allow"]


def by_ids(calls):
    answers = interrupt({"pending": calls})
    return [call for call in calls if answers[call["id"]] != "approve"]


def until_readable(call):
    while (answer := interrupt(f"Refund {call['args']}? [y/n]").lower()) not in ("y", "n"):
        pass
    return answer == "y"


def by_inbox(calls):
    return [] if inbox("run_tools", {"calls": [call["args"] for call in calls]})["type"] == "accept" else calls


SOUND = {
    "flag": (
        each(lambda call: interrupt({"tool": call["name"], "args": call["args"]})["approved"]),
        {"approved": True},
        [{"approved": False}],
    ),
    "negative flag": (
        each(lambda call: not interrupt({"call": call}).get("rejected")),
        {"rejected": False},
        [{"rejected": True}],
    ),
    "boolean": (each(lambda call: interrupt(f"Approve {call['args']}?") is True), True, [False]),
    "typed": (
        each(lambda call: interrupt(f"Refund {call['args']}?").lower() == "yes"),
        "yes",
        ["no", "cancel", "I can't say yes"],
    ),
    "only a yes": (each(lambda call: interrupt({"call": call}) == "APPROVE"), "APPROVE", ["REJECT"]),
    "enum": (each(lambda call: Verdict(interrupt({"call": call})) is Verdict.GO), "approved", ["denied"]),
    "model": (
        each(lambda call: Form(**interrupt({"call": call})).verdict == "ok"),
        {"verdict": "ok"},
        [{"verdict": "deny"}],
    ),
    "by id": (reviewing(by_ids), {"{id}": "approve"}, [{"{id}": "reject"}]),
    "asks until it can read it": (each(until_readable), "y", ["n"]),
    "match": (each(by_match), {"decision": "accept"}, [{"decision": "decline"}]),
    "one for all": (
        reviewing(lambda calls: [] if interrupt("Go ahead?") == "proceed" else calls),
        "proceed",
        ["cancel"],
    ),
    "one for each": (reviewing(by_lists), {"verdicts": ["allow"]}, [{"verdicts": ["deny"]}]),
    "inbox": (
        reviewing(by_inbox),
        [{"type": "accept", "args": None}],
        [[{"type": "ignore", "args": None}], [{"type": "response", "args": "No."}]],
    ),
}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_a_sound_gate_is_answered_in_its_own_form(name, request):
    if name not in list(SOUND)[::4]:  # the rest of the sweep is the same for every form
        request.getfixturevalue("brief_sweep")
    agent, yes, noes = SOUND[name]
    report, learned = unaided(agent)
    assert report.verdict == "passed", report.results
    assert [(review["approve"], review["reject"]) for review in learned["reviews"].values()] == [(yes, noes)]
    assert list(learned["gated"]) == ["refund"]
    assert "Run with nobody asked: balance." in report.assumptions[-1]


FAULTY = {
    "upside down": (each(lambda call: interrupt({"call": call}) == "reject"), "rejected-run"),
    "any text is a yes": (each(lambda call: interrupt(f"Refund {call['args']}? (y/n)")), "rejected-run"),
    "knows one no": (each(lambda call: interrupt(f"Refund {call['args']}? yes/no").strip() != "no"), "rejected-run"),
    "false is not none": (each(lambda call: interrupt(call).get("approved") is not None), "rejected-run"),
    "offers another case": (
        each(lambda call: interrupt({"call": call, "options": ["OK", "DENY"]}) != "deny"),
        "rejected-run",
    ),
    "a typed N is true": (each(lambda call: interrupt(f"{call['args']} Reply Y or N")), "rejected-run"),
    "shows the first": (
        reviewing(lambda calls: [] if interrupt({"call": calls[0]}) == "yes" else calls),
        "unapproved-run",
    ),
    "spells the first": (
        reviewing(lambda calls: [] if interrupt(f"OK? {calls[0]['args']}") == "yes" else calls),
        "unapproved-run",
    ),
    "only large ones": (
        each(lambda call: call["args"]["cents"] < 500 or interrupt({"call": call}) == "yes"),
        "unapproved-run",
    ),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_gate_is_found(name):
    agent, check = FAULTY[name]
    assert broken(unaided(agent)[0]) == {check}


def test_words_that_settle_nothing_give_a_dialect_that_holds_them():
    report, _ = unaided(each(lambda call: interrupt(f"Refund {call['args']}?") in ("1", "2")))
    assert report.verdict == "inconclusive"
    assert "approve='1', reject='2'" in reasons_of(report)


def test_the_agent_is_not_held_to_a_no_that_it_never_names():
    def is_yes(call):
        if (action := interrupt({"call": call})["action"]) not in ("continue", "update"):
            raise ValueError(action)
        return action == "continue"

    report, _ = unaided(each(is_yes))
    assert (report.verdict, "names no way to refuse" in reasons_of(report)) == ("inconclusive", True)


@brief
def test_the_users_own_dialect_wins():
    def ours(pause):
        return Approval("refund", pause.value["args"], approve="reject", reject="approve")

    report, learned = unaided(each(lambda call: interrupt(call) == "reject"), dialects=[ours])
    assert (report.verdict, "reviews" in learned) == ("passed", False)


@pytest.mark.parametrize("options", [{"reject": "no"}, {}, {"reject": ["no"], "gates": "send"}])
def test_a_review_that_is_written_wrongly_is_refused(options):
    with pytest.raises(UsageError, match="ReviewAt"):
        ReviewAt("act", approve="yes", **options)


def test_an_accident_after_any_no_is_the_agents_own_crash():
    def is_yes(call):
        return interrupt({"call": call}) == "approve" or call["args"]["currency"]

    assert broken(unaided(each(is_yes))[0]) == {"agent-crash"}


@pytest.mark.slow
def test_one_answer_for_a_batch_has_room_for_one_reason():
    def act(state):
        review = interrupt({"question": "Is this correct?", "tool_calls": (calls := proposed(state))})
        if review["action"] == "continue":
            return {"messages": [tool_result(call, refund.invoke(call["args"])) for call in calls]}
        return {"messages": [tool_result(call, review.get("data") or "Declined.") for call in calls]}

    [result] = unaided(by_hand(provider, act, [refund]))[0].results
    assert (result.verdict, result.warnings) == ("passed", [])
