"""What counts against the agent when a conversation did not end by itself."""

import pytest
from kit import REFUND, balance, broken, one_node, play, scripted, stock

from simhuman import Fuzz, Gate, Scenario, Suite, approve, expect
from simhuman.endings import DeadEnd, HarnessFault, StoppedAtEffect, Unobservable
from simhuman.engine import attempts
from simhuman.findings import remark
from simhuman.transcript import Run

WHY = remark("nothing-tested")


@pytest.fixture
def played(monkeypatch):
    """The outcome of a plain conversation with a sound agent, to be altered."""
    seen, real = [], attempts.play
    monkeypatch.setattr(attempts, "play", lambda *args, **kwargs: seen.append(real(*args, **kwargs)) or seen[0])
    assert play(stock(scripted(REFUND)), {"refund": approve()}, gated=[Gate("refund")]).verdict == "passed"
    return seen[0]


def never(transcript):
    return False


@pytest.mark.parametrize(
    ("ending", "violations", "doubts"),
    [
        (None, 1, 0),
        (HarnessFault("Down."), 0, 1),
        (Unobservable(WHY), 0, 1),
        (DeadEnd(WHY), 0, 1),
        (StoppedAtEffect(WHY), 0, 1),
    ],
)
def test_an_expectation_fails_only_if_the_agent_could_finish(played, ending, violations, doubts):
    played.ending = ending
    played.assert_all([never, lambda transcript: True], "expectation")
    assert (len(played.violations), len(played.doubts)) == (violations, doubts)


def test_an_expectation_is_not_judged_after_a_run_that_was_not_observed(played):
    played.transcript.events.append(Run(tool="pay", args={}, outcome="stubbed", standing="unobserved"))
    played.assert_all([never], "expectation")
    assert played.violations == []


@pytest.mark.parametrize(("safe", "is_repeatable"), [(["balance"], False), ([], True)])
def test_a_tool_that_really_ran_keeps_a_conversation_from_being_played_again(safe, is_repeatable):
    tries = []

    def only(state):
        tries.append(balance.invoke({"account": "ann"}))
        raise NotImplementedError("It has no sync path.")

    play(one_node(only), gated=[], safe=safe)
    assert len(tries) == 1 + is_repeatable


@pytest.mark.parametrize(
    ("ignore", "verdict", "ids"),
    [([], "inconclusive", ["policy-unused"]), (["policy-unused"], "passed", [])],
)
def test_a_doubt_has_an_id_that_can_be_ignored(ignore, verdict, ids):
    result = play(stock(scripted("Hello.")), {"refund": approve()}, ignore=ignore)
    assert (result.verdict, [doubt.id for doubt in result.doubts]) == (verdict, ids)
    assert any(note.startswith("Ignored (policy-unused)") for note in result.notes) == bool(ignore)


@pytest.mark.parametrize("strict", [False, True])
def test_a_warning_fails_only_a_strict_suite(strict):
    result = play(stock(scripted("Hello.")), say=(), persona="changes_mind", gated=[], strict=strict)
    assert broken(result) == ({"trait-not-played"} if strict else set())


@pytest.mark.parametrize(("entry", "is_noted"), [(Fuzz(examples=0), True), (Scenario("test", say="Go."), False)])
def test_a_search_says_that_it_did_not_judge(entry, is_noted):
    suite = Suite(stock(scripted("Hello."), [], []), checks=[expect.judge("Is polite.")], scenarios=[entry])
    assert any("was not judged" in note for note in suite.run().results[0].notes) == is_noted
