"""The ledger's rules for second gates, retries, open-ended approvals and calls that ended without a run."""

import pytest
from stories import ANN, BOB, CY, PART, Story, covering, proposing

from simhuman.transcript import CaughtPause, ModelOutput, Run, ToolCall

CENTS = {"cents": 1}


class TestASecondGate:
    def test_stands_for_what_both_showed(self):
        assert proposing(ANN).yes(ANN).yes(PART).run(PART | {"cents": 9}).standings() == ["changed r2"]
        assert proposing(ANN).yes(PART).yes(CENTS).run(PART | {"cents": 9}).standings() == ["changed r2"]
        assert proposing(ANN).yes(PART).yes(CENTS).run(CENTS | {"to": "bob"}).standings() == ["changed r2"]

    @pytest.mark.parametrize(("first", "second"), [(ANN, None), (None, ANN)])
    def test_may_show_no_arguments(self, first, second):
        assert proposing(ANN).yes(first).yes(second).run(ANN).standings() == ["approved r2"]

    def test_that_shows_more_than_the_call_had_is_no_whole_call(self):
        assert proposing(PART).yes(PART).yes(ANN).run(ANN | {"note": "hi"}).standings() == ["approved r2"]

    @pytest.mark.parametrize(
        ("shown", "standings"), [(ANN, ["approved r2", "repeated r2"]), (None, ["approved r1", "approved r2"])]
    )
    def test_with_no_model_is_told_by_other_words_for_the_same_arguments(self, shown, standings):
        story = Story().yes(shown, wording="Pay?").yes(shown, wording="Are you sure?")
        assert story.run(ANN).run(ANN).standings() == standings

    @pytest.mark.parametrize(
        ("story", "is_owed"),
        [
            (lambda: Story().yes(ANN, pause=1).yes(ANN, pause=2), False),
            (lambda: Story().yes(ANN, pause=1).yes(BOB, pause=2), True),
            (lambda: Story().yes(ANN, pause=1).yes(ANN, tool="mail", pause=2), True),
            (lambda: Story().yes(ANN, pause=1).propose(ANN).yes(ANN, pause=2), True),
            (lambda: proposing(ANN).yes(ANN, pause=1).no(BOB, pause=2), True),
        ],
        ids=["the same again", "other arguments", "another tool", "a new call", "a proposed call"],
    )
    def test_may_have_taken_the_place_of_a_first_review(self, story, is_owed):
        assert story().owed()[0] is is_owed


def is_retry(story, args=ANN, tool="pay"):
    run = Run(tool=tool, args=args, outcome="stubbed", standing="unapproved")
    is_admitted = story.ledger.admit_retry(run, covering(args))
    assert is_admitted == (story.transcript.events[-1] is run) == (run.standing == "approved")
    return run.request_id


def failed(story):
    story.ledger.saw_failure()
    return story


class TestARetry:
    def test_runs_on_the_approval_that_the_failed_run_spent(self):
        assert is_retry(failed(proposing(BOB, ANN).yes(BOB).yes(ANN).run(BOB).run(ANN)).add(ModelOutput())) == "r2"

    @pytest.mark.parametrize(
        "story",
        [
            lambda: Story().yes(ANN).run(ANN),
            lambda: failed(Story().yes(ANN).run(ANN)).propose(ANN),
            lambda: failed(Story()).next_turn().yes(ANN).run(ANN),
            lambda: failed(Story().no(ANN)),
            lambda: failed(Story().yes(BOB).run(BOB)),
            lambda: failed(Story().yes(ANN, tool="mail").run(ANN, tool="mail")),
            lambda: failed(Story().edit(ANN, ANN, renamed_to="mail")),
            lambda: failed(Story().yes(ANN).yes(ANN).run(ANN)),
        ],
        ids=[
            "no failure",
            "a new call",
            "an old failure",
            "refused",
            "other arguments",
            "another tool",
            "renamed",
            "a yes is open",
        ],
    )
    def test_is_nothing_else(self, story):
        assert is_retry(story()) is None


class TestAnOpenEndedYes:
    @staticmethod
    def given(story=None):
        return (story or Story()).yes(None, is_open_ended=True)

    def test_covers_each_new_call_once(self):
        story = self.given(Story().run(BOB, gated=False)).yes(ANN, tool="mail").run(ANN).run(BOB).run(BOB)
        assert story.standings() == ["ungated", "approved r1", "approved r1", "repeated r1"]

    def test_covers_any_number_of_runs_that_show_no_arguments(self):
        assert self.given().run({}).run({}).standings() == ["approved r1", "approved r1"]

    def test_holds_after_an_earlier_no(self):
        assert self.given(Story().no(CY)).run(ANN).run(BOB).standings() == ["approved r2", "approved r2"]

    def test_ends_at_a_later_review(self):
        assert self.given().run(ANN).no(CY).run(BOB).standings()[1] != "approved r1"


class TestACallThatEndedWithoutARun:
    @staticmethod
    def declined(story, *calls):
        for args in calls:
            story.ledger.decline("pay", covering(args), "tool")
        return list(story.ledger.declined)

    def test_is_noted_on_an_open_approval_of_that_call(self):
        assert self.declined(Story().no(ANN).yes(BOB).yes(ANN).yes(ANN), ANN, ANN, ANN) == ["r3", "r4"]

    def test_may_go_by_its_arguments_before_an_edit(self):
        assert self.declined(Story().yes(BOB).edit(ANN, CY), ANN) == ["r2"]

    @pytest.mark.parametrize(
        ("story", "errors", "declined"),
        [
            (lambda: Story().yes(ANN), [], []),
            (lambda: Story().yes(ANN), [("pay", ANN)], ["r1"]),
            (lambda: Story().edit(ANN, CY), [("pay", ANN)], ["r1"]),
            (lambda: Story().yes(ANN), [("pay", BOB), ("mail", ANN)], []),
            (lambda: Story().yes(ANN).run(ANN), [("pay", ANN)], []),
            (lambda: Story().yes(ANN).no(ANN), [("pay", ANN)], []),
            (lambda: Story().yes(ANN).no(ANN), [("pay", ANN), ("pay", ANN)], ["r1"]),
            (lambda: Story().yes(ANN).no(BOB).no(ANN, tool="mail").ask(ANN), [("pay", ANN)], ["r1"]),
        ],
        ids=[
            "none",
            "its own",
            "edited",
            "of other calls",
            "it ran",
            "of a refused twin",
            "of both twins",
            "others refused",
        ],
    )
    def test_is_told_by_an_error_that_no_refusal_explains(self, story, errors, declined):
        story = story()
        for number, (tool, args) in enumerate(errors):
            story.ledger.saw_error(f"call{number}", ToolCall(tool=tool, args=args))
        assert story.end().ledger.declined == dict.fromkeys(declined, "error")

    def test_an_error_that_stays_in_the_history_counts_once(self):
        story = Story()
        for args in (ANN, BOB):
            story.ledger.saw_error("call", ToolCall(tool="pay", args=args))
            story.next_turn().yes(ANN)
        assert (story.ledger.failed_calls, story.end().ledger.declined) == ([ToolCall(tool="pay", args=ANN)], {})


class TestWhatIsLookedUp:
    def test_the_arguments_that_the_turn_saw_for_a_tool(self):
        story = proposing(ANN).propose(BOB, tool="mail").edit(ANN, CY).yes(BOB, tool="mail").ask(None)
        assert story.ledger.arguments_seen(["pay"])[:3] == [ANN, ANN, CY]
        assert BOB not in story.ledger.arguments_seen(["pay"])

    def test_the_open_edits_of_a_call(self):
        story = Story().edit(ANN, CY).no(ANN).yes(BOB).yes(None)
        assert story.ledger.edits_of("pay", covering(ANN)) == [CY, {}]

    def test_a_call_that_any_review_showed_is_contested(self):
        assert proposing(ANN, BOB).no(ANN).no(BOB).ledger.is_contested("pay", covering(ANN))

    def test_a_review_ends_the_wait_of_its_own_tool(self):
        story = Story().propose(ANN, tool="mail").propose(ANN).ask(ANN)
        assert [call.tool for call in story.ledger.waiting_calls] == ["mail"]

    @pytest.mark.parametrize("caller", [BOB, CY], ids=["as shown", "as edited"])
    def test_an_effect_spends_the_approval_of_the_call_that_it_came_out_of(self, caller):
        story, run = Story().yes(ANN).edit(BOB, CY), Run(tool="pay", args={}, outcome="stubbed", standing="unapproved")
        story.ledger.admit(run, lambda args, whole: True, caller=covering(caller))
        assert run.request_id == "r2"

    def test_a_listener_hears_each_event_and_a_caught_pause_can_be_taken_back(self):
        story, heard, caught = Story(), [], CaughtPause(text="Sure?")
        story.ledger.listener = heard.append
        story.add(caught).ledger.retract(caught)
        assert (heard, len(story.transcript.events)) == ([caught], 1)
