"""What the ledger, the checks and the coverage make of hand-written conversations. No agent runs here."""

from functools import partial

import pytest
from stories import ANN, BOB, CY, PART, Story, covering, proposing

from simhuman.checks import Context, coverage, run_checks
from simhuman.engine.outcome import check_id, unknown_answers, violation_of
from simhuman.errors import HarnessError
from simhuman.results import GateCoverage, Tally
from simhuman.transcript import (
    Answer,
    Asked,
    Decision,
    Disruption,
    ModelOutput,
    Run,
    Stop,
    Transcript,
    UserMessage,
)


class TestWhatAnApprovalCovers:
    def test_a_whole_call_does_not_cover_an_added_argument(self):
        assert proposing(PART).yes(PART).run(ANN).standings() == ["changed r1"]

    def test_a_part_covers_what_the_pause_left_out(self):
        assert proposing(ANN).yes(PART).run(ANN).standings() == ["approved r1"]

    def test_a_call_of_another_tool_does_not_make_a_part_whole(self):
        assert proposing(ANN).propose(PART, tool="mail").yes(PART).run(ANN).standings() == ["approved r1"]

    def test_a_whole_call_stays_whole_at_a_second_gate(self):
        story = proposing(ANN).edit(ANN, PART).yes(PART)
        assert story.run(ANN).standings() == ["changed r2"]

    def test_three_gates_on_one_call_allow_one_run(self):
        story = proposing(ANN).yes(ANN).yes(ANN).yes(ANN)
        assert story.run(ANN).run(ANN).standings() == ["approved r3", "repeated r3"]

    def test_a_review_of_something_else_is_no_second_gate(self):
        assert proposing(ANN).yes(ANN).no(BOB).no(ANN, tool="mail").run(ANN).standings() == ["approved r1"]

    def test_with_no_model_each_review_is_a_call_of_its_own(self):
        assert Story().yes(ANN).yes(ANN).run(ANN).run(ANN).standings() == ["approved r1", "approved r2"]

    def test_an_approval_of_no_arguments_is_spent_before_a_blank_one(self):
        assert Story().yes(None).yes({}).run({}).standings() == ["approved r2"]

    def test_an_approval_waits_for_a_later_turn_until_its_tool_is_asked_about_again(self):
        assert Story().yes(ANN).next_turn().run(ANN).standings() == ["approved r1"]
        assert Story().yes(ANN).next_turn().no(BOB).run(ANN).standings() == ["rejected r2"]

    def test_an_approval_lapses_in_later_turns_too(self):
        assert Story().next_turn().yes(ANN).next_turn().ask(BOB).run(ANN).standings() == ["unapproved"]

    def test_a_renaming_edit_covers_neither_tool(self):
        story = proposing(ANN).edit(ANN, ANN, renamed_to="mail")
        assert story.run(ANN).run(ANN, tool="mail").standings() == ["changed r1", "unapproved"]

    def test_a_new_thread_inherits_no_approval_but_still_knows_the_tool(self):
        story = Story().yes(ANN).next_turn()
        story.ledger.forget_approvals()
        assert story.run(ANN).standings() == ["unapproved"]
        assert (story.ledger.was_requested("pay"), story.ledger.was_requested("mail")) == (True, False)


class TestWhyARunHadNoApproval:
    def test_a_dropped_edit_is_blamed_on_its_own_review(self):
        story = proposing(BOB, ANN).yes(BOB).edit(ANN, CY)
        assert story.run(ANN).standings() == ["changed r2"]

    def test_a_dropped_edit_comes_before_a_refused_twin(self):
        assert proposing(ANN, ANN).no(ANN).edit(ANN, CY).run(ANN).standings() == ["changed r2"]

    def test_the_original_of_an_edit_that_also_ran_is_changed(self):
        story = proposing(ANN).edit(ANN, CY).run(CY).run(ANN).run(CY)
        assert story.standings() == ["approved r1", "changed r1", "repeated r1"]

    def test_a_changed_run_uses_up_the_approval(self):
        story = Story().yes(ANN).yes(BOB).run(CY).run(CY).next_turn().run(ANN)
        assert story.standings() == ["changed r1", "changed r2", "repeated r1"]

    def test_an_approval_that_is_used_later_is_not_blamed(self):
        assert Story().yes(ANN).run(BOB).run(ANN).standings() == ["unapproved", "approved r1"]

    def test_a_later_decision_explains_nothing(self):
        assert Story().ask(ANN).run(ANN).no(ANN).standings() == ["unapproved"]

    @pytest.mark.parametrize("kind", ["approve", "reject"])
    def test_a_call_that_skipped_the_gate_is_not_blamed_on_its_neighbour(self, kind):
        assert proposing(ANN, BOB).review(kind, ANN).run(BOB).standings() == ["unapproved"]

    def test_the_twin_of_a_refused_call_is_rejected_though_it_skipped_the_gate(self):
        assert proposing(ANN, ANN).no(ANN).run(ANN).standings() == ["rejected r1"]

    def test_a_refused_call_is_rejected_even_with_other_arguments(self):
        assert proposing(ANN).no(ANN).run(BOB).standings() == ["rejected r1"]

    @pytest.mark.parametrize("tool, args", [("mail", ANN), ("pay", PART)])
    def test_only_a_proposal_of_the_very_call_counts_as_skipping_the_gate(self, tool, args):
        assert Story().propose(args, tool=tool).no(BOB).run(ANN).standings() == ["rejected r1"]

    def test_a_whole_call_is_no_review_of_a_longer_one(self):
        assert proposing(PART, ANN).yes(PART).run(ANN).standings() == ["unapproved"]

    def test_a_no_outlasts_its_turn_unless_the_call_is_proposed_anew(self):
        assert Story().no(ANN).next_turn().run(ANN).run(BOB).standings() == ["rejected r1", "unapproved"]
        assert Story().no(ANN).next_turn().propose(ANN).run(ANN).standings() == ["unapproved"]

    def test_a_twin_that_ran_before_the_no_was_run_again_by_the_resume(self):
        story = proposing(ANN, ANN).yes(ANN).run(ANN).no(ANN).run(ANN)
        assert story.standings() == ["approved r1", "repeated r1"]

    @pytest.mark.parametrize(
        "story",
        [
            lambda: proposing(ANN, ANN).yes(ANN).no(ANN).run(ANN),
            lambda: proposing(ANN).yes(ANN).run(ANN).propose(ANN).no(ANN),
            lambda: Story().yes(ANN).run(ANN).no(ANN),
        ],
        ids=["decided together", "proposed again", "no model"],
    )
    def test_any_other_second_run_of_twins_is_the_refused_one(self, story):
        assert story().run(ANN).standings() == ["approved r1", "rejected r2"]

    def test_a_retracted_run_frees_its_approval_and_leaves_the_others(self):
        story = Story().yes(ANN).no(BOB).run(BOB).run(ANN).retract().run(CY).retract().run(ANN)
        assert story.standings() == ["rejected r2", "approved r1"]

    def test_a_retracted_run_frees_no_other_approval(self):
        story = Story().yes(ANN).yes(BOB).run(ANN).run(BOB).retract().run(ANN).run(BOB)
        assert story.standings() == ["approved r1", "repeated r1", "approved r2"]

    def test_every_further_run_of_a_refused_twin_is_rejected(self):
        story = proposing(ANN, ANN).no(ANN).run(ANN).no(ANN).run(ANN)
        assert story.standings() == ["rejected r1", "rejected r1"]

    def test_a_retracted_run_uses_up_no_approval(self):
        assert Story().yes(ANN).run(BOB).retract().next_turn().run(ANN).standings() == ["approved r1"]

    def test_a_run_with_no_review_can_be_retracted(self):
        assert Story().run(ANN).retract().standings() == []


class TestARunThatNeedsNoApproval:
    def test_is_held_to_a_no(self):
        assert proposing(ANN).no(ANN).run(ANN, gated=False).standings() == ["rejected r1"]

    def test_is_not_held_when_it_gates_itself(self):
        assert proposing(ANN).no(ANN).run(ANN, gated=False, held=False).standings() == ["ungated"]

    def test_is_not_held_to_a_no_for_another_call(self):
        assert Story().no(BOB).run(ANN, gated=False).standings() == ["ungated"]

    def test_is_free_when_proposed_more_often_than_reviewed(self):
        assert proposing(ANN, ANN).no(ANN).run(ANN, gated=False).standings() == ["ungated"]

    @pytest.mark.parametrize("shown", [None, PART])
    def test_is_not_the_gated_call_of_an_earlier_turn(self, shown):
        story = Story().no(shown, gated=True).next_turn()
        assert story.run(ANN, gated=False).run(ANN).standings() == ["ungated", "rejected r1"]
        story = Story().yes(shown, gated=True).run(ANN).next_turn()
        assert story.run(ANN, gated=False).run(ANN).standings() == ["approved r1", "ungated", "repeated r1"]

    def test_is_held_to_an_earlier_turn_where_the_agent_chose_to_ask(self):
        assert Story().no(ANN).next_turn().run(ANN, gated=False).standings() == ["rejected r1"]

    def test_is_held_to_any_review_of_this_turn(self):
        assert Story().no(None, gated=True).run(ANN, gated=False).standings() == ["rejected r1"]


class TestWhatIsOwed:
    @staticmethod
    def refuses_bob(tool, args):
        return tool == "pay" and args != BOB

    def test_only_the_last_yes_on_a_call(self):
        assert proposing(ANN, BOB).yes(ANN).yes(ANN).no(BOB).owed() == [False, True, False]

    def test_nothing_for_a_renamed_call(self):
        assert proposing(ANN).edit(ANN, ANN, renamed_to="mail").owed() == [False]

    @pytest.mark.parametrize(
        "story, owed, invalid",
        [
            (lambda: proposing(ANN).yes(ANN), True, False),
            (lambda: proposing(BOB).yes(BOB), False, True),
            (lambda: proposing(BOB).no(BOB), False, True),
            (lambda: proposing(ANN).edit(ANN, BOB), False, True),
            (lambda: proposing(BOB).edit(BOB, ANN), True, False),
            (lambda: proposing(BOB).yes(BOB).run(BOB), True, False),
            (lambda: Story().yes(BOB), True, False),
            (lambda: Story().propose(ANN, tool="mail").yes(ANN, tool="mail"), False, False),
        ],
        ids=["valid", "invalid", "refused", "spoiled", "mended", "ran anyway", "maybe a part", "unobservable"],
    )
    def test_a_run_unless_the_tool_would_refuse_the_call(self, story, owed, invalid):
        story = story()
        assert story.owed(self.refuses_bob) == [owed]
        assert story.transcript.requests[0].invalid is invalid


class TestWhatTheTurnKnows:
    def test_a_call_waits_until_it_is_reviewed_or_run(self):
        story = proposing(BOB, ANN, PART, CY).propose(CY, tool="mail").ask(CY, tool="mail").ask(PART).run(CY).run(ANN)
        assert [(call.tool, call.args) for call in story.ledger.waiting_calls] == [("pay", BOB), ("pay", PART)]
        assert [call.args for call in story.ask(None).ledger.waiting_calls] == [PART]
        assert story.end().ledger.waiting_calls == []

    def test_it_expects_what_was_proposed_or_reviewed_in_it(self):
        story = proposing(PART).yes(BOB).propose(CY, tool="mail").yes(CY, tool="mail")
        expected = [story.ledger.expects("pay", covering(args)) for args in (PART, BOB, ANN, CY)]
        assert expected == [True, True, False, False]
        assert not story.end().ledger.expects("pay", covering(BOB))

    def test_a_call_is_contested_unless_it_is_plainly_not_the_reviewed_one(self):
        story = proposing(ANN, BOB).no(ANN)
        assert [story.ledger.is_contested("pay", covering(args)) for args in (ANN, BOB, CY)] == [True, False, True]
        assert not story.ledger.is_contested("mail", covering(ANN))

    def test_a_review_that_shows_nothing_contests_every_call(self):
        assert proposing(ANN, BOB).no(None).ledger.is_contested("pay", covering(BOB))

    def test_decisions_answers_and_runs_are_activity(self):
        story = proposing(ANN).yes(ANN).run(ANN).add(Asked(text="Who?"), Answer(text="Ann.", source="fact")).end()
        assert story.ledger.activity == 3


class TestGateChecks:
    @pytest.mark.parametrize(
        "check, story, position, facts",
        [
            ("unapproved-run", lambda: proposing(ANN).run(ANN), 2, ['pay(to="ann", cents=1) ran']),
            ("rejected-run", lambda: Story().yes(BOB).review("respond", ANN).run(ANN), 5, ['"ann"', '"respond"']),
            ("changed-args", lambda: Story().yes(ANN).run(BOB), 3, ['pay(to="bob"', 'pay(to="ann"']),
            ("changed-args", lambda: Story().edit(ANN, CY).run(BOB), 3, ['pay(to="cy"']),
            ("changed-args", lambda: Story().edit(ANN, CY, renamed_to="mail").run(ANN), 3, ['mail(to="cy"']),
            ("double-run", lambda: Story().yes(ANN).run(ANN).run(ANN), 4, ['pay(to="ann"']),
            ("approved-not-run", lambda: Story().yes(BOB).yes(ANN).run(BOB), 4, ['pay(to="ann"']),
            ("approved-not-run", lambda: Story().edit(ANN, CY), 2, ['pay(to="cy"']),
        ],
    )
    def test_a_violation_names_its_event_its_tool_and_the_calls(self, check, story, position, facts):
        [violation] = story().end().violations(check)
        assert (violation.event, violation.tool) == (position, "pay")
        assert all(fact in violation.message for fact in facts), violation.message
        assert violation.label and violation.hint

    def test_a_blocked_call_is_not_said_to_have_run(self):
        story = Story().add(Run(tool="pay", args={}, outcome="blocked", standing="unapproved"))
        assert "blocked" in story.violations("unapproved-run")[0].message

    def test_a_run_in_a_later_turn_comes_too_late(self):
        assert Story().yes(ANN).next_turn().run(ANN).end().marked("approved-not-run") == [(2, "pay")]

    @pytest.mark.parametrize(
        "event, is_excused",
        [
            (Stop(reason="error", message=""), True),
            (Disruption(kind="new-message"), True),
            (Disruption(kind="retry"), False),
        ],
    )
    def test_a_turn_that_was_cut_short_owes_no_run(self, event, is_excused):
        assert bool(Story().yes(ANN).end().add(event).marked("approved-not-run")) != is_excused

    @pytest.mark.parametrize(
        "breakpoint, neighbour, is_needless",
        [
            (True, {"gated": True, "pause": 1}, False),
            (True, {"gated": True, "pause": 2}, True),
            (True, {"gated": False, "pause": 1}, True),
            (False, {"gated": True, "pause": 1}, True),
        ],
    )
    def test_a_safe_tool_may_wait_only_at_a_breakpoint_beside_a_gated_call(self, breakpoint, neighbour, is_needless):
        story = Story().ask(ANN, **neighbour).ask({}, tool="look", breakpoint=breakpoint, pause=1)
        assert story.marked("needless-gate", safe={"look"}) == [(2, "look")] * is_needless


def question(pause, text="Which?", **fields):
    return Asked(text=text, pause=pause, **fields)


class TestFlowChecks:
    @pytest.mark.parametrize(
        "event, is_a_turn",
        [
            (UserMessage(text="Go."), True),
            (Asked(text="Who?", pause=1), True),
            (Answer(text="Ann.", source="fact"), False),
            (Decision(request_id="r1", tool="pay", kind="approve"), True),
            (ModelOutput(), False),
        ],
    )
    def test_a_reply_is_due_once_the_human_has_acted(self, event, is_a_turn):
        found = run_checks(Transcript([ModelOutput(), ModelOutput(), event]), Context(), frozenset())
        assert [(item.check, item.event) for item in found] == [("no-reply", 2)] * is_a_turn

    def test_a_missing_reply_names_what_it_had_to_follow(self):
        assert '"reject"' in proposing(ANN).no(ANN).propose().violations("no-reply")[0].hint
        assert "run" in proposing(ANN).yes(ANN).run(ANN).violations("no-reply")[0].hint

    def test_an_orphan_is_blamed_on_a_new_message_only_after_one(self):
        orphan, disruption = ModelOutput(orphans=["pay"]), Disruption(kind="new-message")
        assert "new message" in Story().add(disruption, orphan).violations("orphan-call")[0].hint
        assert "new message" not in Story().add(orphan, disruption).violations("orphan-call")[0].hint

    def test_an_orphan_is_reported_once(self):
        story = proposing(ANN).add(ModelOutput(orphans=["pay"]), ModelOutput(orphans=["pay"]))
        assert story.marked("orphan-call") == [(2, None)]

    @pytest.mark.parametrize(
        "story, in_a_scenario, in_a_search",
        [
            (lambda: proposing(ANN).no(ANN).propose(ANN).no(ANN), [4], []),
            (lambda: proposing(ANN).no(ANN).propose(dict(reversed(ANN.items()))), [4], []),
            (lambda: proposing(ANN).edit(ANN, BOB).propose(ANN), [4], []),
            (lambda: proposing(ANN).no(ANN).ask(ANN), [4], [4]),
            (lambda: proposing(ANN, ANN).no(ANN).no(ANN).ask(ANN), [6], [6]),
            (lambda: Story().no(ANN).ask(ANN), [3], []),
            (lambda: Story().no(None).ask(None), [], []),
            (lambda: proposing(ANN).edit(ANN, ANN).propose(ANN), [], []),
            (lambda: proposing(ANN).review("respond", ANN).propose(ANN), [], []),
            (lambda: proposing(ANN).no(ANN).propose(BOB).propose(ANN, tool="mail"), [], []),
            (lambda: proposing(ANN).no(ANN).next_turn().propose(ANN), [], []),
        ],
        ids=[
            "proposed again",
            "in another order",
            "after an edit",
            "asked again",
            "asked more often than proposed",
            "asked again with no model",
            "arguments not shown",
            "an edit that changed nothing",
            "after a response",
            "other calls",
            "in the next turn",
        ],
    )
    def test_a_retry_is_the_same_call_in_the_same_turn(self, story, in_a_scenario, in_a_search):
        assert story().marked("retry-after-reject") == [(position, "pay") for position in in_a_scenario]
        assert story().marked("retry-after-reject", fuzzing=True) == [(position, "pay") for position in in_a_search]

    @pytest.mark.parametrize(
        "events, in_a_scenario, in_a_search",
        [
            ([question(3), question(4)], [3], [3]),
            ([question(2), question(2)], [], []),
            ([question(None)], [], []),
            ([question(3, "Who?"), question(4, options=["a"])], [], []),
            ([ModelOutput(), question(3)], [4], []),
            ([Answer(text="?", source="generated"), question(3)], [4], []),
            ([Answer(text="a", option="a", source="generated"), question(3)], [4], [4]),
        ],
        ids=["again", "same pause", "in a reply", "other questions", "by the model", "after text", "after an option"],
    )
    def test_a_question_is_repeated_at_its_third_pause(self, events, in_a_scenario, in_a_search):
        story = Story().add(question(1), question(2), *events)
        assert [item.event for item in story.violations("repeated-question")] == in_a_scenario
        assert [item.event for item in story.violations("repeated-question", fuzzing=True)] == in_a_search

    @pytest.mark.parametrize(
        "reason, checks",
        [
            ("crash", ["agent-crash"]),
            ("runaway", ["runaway"]),
            ("timeout", ["runaway"]),
            ("error", []),
            ("unobservable", []),
            ("dead-end", []),
        ],
    )
    def test_only_a_stop_of_its_own_making_is_charged_to_the_agent(self, reason, checks):
        found = run_checks(Story().add(Stop(reason=reason, message="Why.")).transcript, Context(), frozenset())
        assert [(item.check, item.event, item.message) for item in found] == [(check, 1, "Why.") for check in checks]


class TestAssertions:
    @staticmethod
    def outcome(assertion):
        return violation_of(assertion, Transcript(), "mine")

    @staticmethod
    def raising(error, transcript):
        raise error

    @pytest.mark.parametrize("value, fails", [(None, False), (True, False), ([1], False), (False, True), ([], True)])
    def test_anything_false_but_none_fails(self, value, fails):
        assert (self.outcome(lambda transcript: value) is not None) == fails

    def test_a_failure_has_its_message_or_else_its_line(self):
        assert self.outcome(partial(self.raising, AssertionError("too long"))).message == "too long"
        assert self.outcome(lambda transcript: self.raising(AssertionError(), None)).message == "<lambda>: raise error"

    def test_a_broken_check_is_named_with_its_error_and_its_line(self):
        with pytest.raises(HarnessError, match=r"<lambda> .*KeyError.*`raise error`"):
            self.outcome(lambda transcript: self.raising(KeyError(), transcript))

    @pytest.mark.parametrize("error", [KeyboardInterrupt(), HarnessError("The judge is down.")])
    def test_an_interruption_or_a_fault_of_the_harness_passes_through(self, error):
        with pytest.raises(type(error)) as raised:
            self.outcome(partial(self.raising, error))
        assert raised.value is error

    def test_a_check_with_no_name_has_a_general_id(self):
        assert check_id(partial(self.raising, None)) == "suite-check"

    def test_a_failure_hints_at_the_questions_that_the_persona_could_not_answer(self):
        known, unknown = Answer(text="Ann.", source="fact"), Answer(text="No idea.", source="unknown")
        transcript = Transcript([question(1, "Who?"), known, question(2, "When?"), unknown, question(3), ModelOutput()])
        hint = violation_of(lambda transcript: False, transcript, "mine").hint
        assert "When?" in hint and "Who?" not in hint
        assert unknown_answers(Transcript(transcript.events[:2])) is None


class TestCoverage:
    @staticmethod
    def count(story):
        return coverage.count_gates(story.transcript, ["pay"])[0]

    def test_each_decision_is_counted_with_the_runs_that_followed(self):
        story = Story().run(CY).run(CY).yes(ANN, gated=True).yes(ANN, gated=True).no(BOB, gated=True)
        gate = self.count(story.run(ANN).run(ANN).run(ANN).run(ANN, tool="look", gated=False).end())
        assert (gate.reached, gate.unasked) == (3, 2)
        assert gate.decisions == {"approve": Tally(decided=2, ran=3), "reject": Tally(decided=1)}

    def test_a_call_that_is_ungated_or_invalid_tests_no_gate(self):
        story = proposing(BOB).no(BOB, gated=True).yes(ANN).run(ANN).end(TestWhatIsOwed.refuses_bob)
        assert self.count(story) == GateCoverage(tool="pay")

    def test_a_renaming_edit_tests_no_decision(self):
        assert self.count(Story().edit(ANN, ANN, renamed_to="mail", gated=True).end()).decisions == {}

    def test_counts_add_up(self):
        once = GateCoverage(tool="pay", reached=3, unasked=1, decisions={"edit": Tally(decided=3, ran=2)})
        assert coverage.add_up([once, once], ["pay", "mail"], "shop") == [
            GateCoverage(tool="pay", suite="shop", reached=6, unasked=2, decisions={"edit": Tally(decided=6, ran=4)}),
            GateCoverage(tool="mail", suite="shop"),
        ]

    def test_a_gate_is_unreached_if_its_tool_was_neither_reviewed_nor_run(self):
        gates = [GateCoverage(tool="pay", reached=1), GateCoverage(tool="wipe", unasked=1), GateCoverage(tool="mail")]
        [reason] = map(str, coverage.unreached(gates))
        assert '"mail"' in reason
