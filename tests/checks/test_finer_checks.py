"""The checks on handoffs, questions and reasons, and their hints, on hand-written conversations."""

import pytest
from stories import ANN, BOB, CY, PART, Story, proposing

from simhuman.checks import gates
from simhuman.checks.questions import is_a_real_answer
from simhuman.transcript import (
    Answer,
    Asked,
    CaughtPause,
    Decision,
    ModelOutput,
    Run,
    Stop,
    StrayResult,
    ToolCall,
    UserMessage,
)

HANDS_OFF = Run(tool="transfer", args={}, outcome="live", handoff=True)


def calling(*tools, **fields):
    return ModelOutput(calls=[ToolCall(tool=tool, args=ANN) for tool in tools], **fields)


def ran(tool, **fields):
    return Run(tool=tool, args=ANN, outcome="stubbed", **fields)


def said(text, source="fact", **fields):
    return Answer(text=text, source=source, **fields)


def positions(story, check, **context):
    return [position for position, _ in story.marked(check, **context)]


class TestBesideAHandoff:
    def test_an_approved_call_that_never_ran_is_a_lost_result(self):
        story = (
            Story().add(calling("pay", "transfer"), calling("look")).yes(ANN).yes(ANN, tool="look").add(HANDS_OFF).end()
        )
        assert (story.marked("lost-result"), story.marked("approved-not-run")) == ([(4, "pay")], [(6, "look")])

    def test_a_call_that_ran_or_was_refused_lost_nothing(self):
        story = Story().add(calling("pay", "pay", "transfer")).yes(ANN).no(ANN).run(ANN).add(HANDS_OFF).end()
        assert story.marked("lost-result") == []

    def test_a_later_call_of_the_same_tool_is_owed(self):
        story = Story().add(calling("pay", "transfer"), HANDS_OFF, calling("pay")).yes(ANN).end()
        assert (story.marked("lost-result"), story.marked("approved-not-run")) == ([], [(5, "pay")])

    @pytest.mark.parametrize(
        ("events", "is_lost"),
        [
            ([calling("pay", "transfer"), HANDS_OFF, calling(orphans=["pay"]), calling(orphans=["pay"])], True),
            ([calling("look", "transfer"), HANDS_OFF, calling(orphans=["pay"])], False),
            ([calling("transfer"), HANDS_OFF, calling(orphans=["transfer"])], False),
            ([calling("pay", "look"), HANDS_OFF, calling(orphans=["pay"])], False),
            ([calling("pay"), calling(), calling("pay", "transfer", orphans=["pay"]), HANDS_OFF], False),
        ],
        ids=["beside it", "another tool", "alone", "no such call", "before it"],
    )
    def test_a_call_with_no_result_is_told_under_one_id(self, events, is_lost):
        story = Story().add(*events)
        assert (positions(story, "lost-result"), positions(story, "orphan-call")) == (
            ([3], []) if is_lost else ([], [3])
        )


class TestARetryInASearch:
    def test_a_pause_may_show_only_what_two_calls_share(self):
        twins = proposing(ANN, ANN | {"cents": 9})
        assert positions(twins.no(PART).no(PART), "retry-after-reject", fuzzing=True) == []

    @pytest.mark.parametrize("other", [ToolCall(tool="mail", args=ANN), ToolCall(tool="pay", args=BOB)])
    def test_no_other_call_stands_behind_a_second_request(self, other):
        story = Story().add(ModelOutput(calls=[ToolCall(tool="pay", args=PART), other])).no(PART).ask(PART)
        assert positions(story, "retry-after-reject", fuzzing=True) == [4]

    def test_a_fuller_call_stands_behind_one_request(self):
        story = proposing(PART, ANN).no(PART).ask(PART).ask(PART)
        assert positions(story, "retry-after-reject", fuzzing=True) == [5]

    @pytest.mark.parametrize("allow", [lambda story: story.yes(ANN), lambda story: story.edit(BOB, ANN)])
    def test_a_call_that_was_also_allowed_may_come_to_a_second_gate(self, allow):
        story = allow(proposing(ANN, ANN, BOB).no(ANN)).ask(ANN).ask(ANN)
        assert positions(story, "retry-after-reject", fuzzing=True) == []

    def test_a_pause_with_no_arguments_shows_no_retry(self):
        story = Story().add(ModelOutput(calls=[ToolCall(tool="pay", args={})])).no(None).propose({})
        assert story.violations("retry-after-reject", fuzzing=True) == []
        assert "final" in proposing(ANN).no(ANN).propose(ANN).violations("retry-after-reject")[0].hint


class TestAReason:
    WHY = 'Say "no" to\nAnn'

    def lost(self, before, *after, sent=("r1", "r2"), why=WHY):
        story, calls = Story(), [ModelOutput() for _ in (before, *after)]
        story.add(calls[0]).ask(ANN).ask(BOB)
        for number in ("r1", "r2"):
            story.ledger.decide(Decision(request_id=number, tool="pay", kind="reject", message=why))
        events = story.add(*calls[1:]).transcript.events
        replies = [position for position, event in enumerate(events) if event.type == "model"]
        prompts = {position: [text] for position, text in zip(replies, (before, *after), strict=True)}
        return positions(story, "reason-lost", prompts=prompts, sent_reasons=sent)

    @pytest.mark.parametrize("form", [WHY, 'Say \\"no\\" to\\nAnn', 'Say "no" to\\nAnn'], ids=["plain", "json", "repr"])
    def test_may_arrive_escaped(self, form):
        assert self.lost("", f"Refused: {form}") == []

    @pytest.mark.parametrize(
        "part",
        [WHY[1:], WHY[:-1], 'Say \\"no\\" to\\nAn', 'ay \\"no\\" to\\nAnn', 'Say "no" to\\nAn', 'ay "no" to\\nAnn'],
    )
    def test_has_to_arrive_whole_and_afterwards(self, part):
        assert self.lost(self.WHY, part) == [4]

    def test_is_not_missed_where_none_was_sent_or_no_model_was_called(self):
        assert self.lost("", "", sent=()) == self.lost("") == self.lost("", "", why=None) == []


class TestAQuestionInAReply:
    @staticmethod
    def third(*texts, answer=None, between=(), pause=None, **context):
        story = Story()
        for text in texts:
            story.add(Asked(text=text, pause=pause), answer or said("Oslo"), UserMessage(text="Oslo"), *between)
        return positions(story, "repeated-question", **context)

    def test_is_marked_where_it_comes_a_third_time(self):
        assert self.third("Which city?", "Which city?", "Which city?") == [7]
        assert self.third(*["City"] * 3) == [7]
        assert self.third("City", "Town", "Place") == []

    def test_is_told_apart_from_the_words_around_it_only_in_a_scenario(self):
        texts = ["Hello there, and welcome. Which city?", "Thanks. Which city?", "I see, that is noted. Which city?"]
        assert self.third(*texts) == [7]
        assert self.third(*texts, answer=said("Oslo", option="Oslo"), fuzzing=True) == []

    def test_may_differ_by_a_word_only_in_a_scenario(self):
        texts = [f"Which city would you {word}like to fly to on your holiday?" for word in ("", "now ", "")]
        assert self.third(*texts) == [7]
        assert self.third(*texts, answer=said("Oslo", option="Oslo"), fuzzing=True) == []
        assert self.third("Which city?", "Which city is the hotel of your conference in?", "Which city?") == []

    @pytest.mark.parametrize(
        "event", [ran("look"), Decision(request_id="r1", tool="pay", kind="respond"), UserMessage(text="Now a hotel.")]
    )
    def test_is_new_after_the_answer_was_of_use_or_the_subject_changed(self, event):
        assert self.third(*["Which city?"] * 3, between=[event]) == []

    def test_is_not_repeated_after_no_real_answer_or_a_choice_of_the_stand_ins(self):
        thrice, pick = ["Which city?"] * 3, said("Oslo", option="Oslo")
        assert self.third(*thrice, answer=pick, fuzzing=True) == [7]
        assert self.third(*thrice, answer=pick, between=[ModelOutput()], fuzzing=True) == []
        assert self.third(*thrice, fuzzing=True) == self.third(*thrice, answer=said("", "unknown")) == []

    def test_is_not_one_in_a_pause(self):
        assert self.third(*["Which city?"] * 3, pause=1) == []
        story = Story().add(Asked(text="Which city?"), said("Oslo"), Asked(text="Who?", pause=1), said("Ann"))
        assert positions(story.add(Asked(text="Which city?")), "repeated-question") == []

    @pytest.mark.parametrize(
        "answer", [said(" "), said("I don't know"), said("Somewhere", "unknown"), said("I give up", "gave-up")]
    )
    def test_what_is_no_real_answer(self, answer):
        assert is_a_real_answer(said("Oslo")) and not is_a_real_answer(answer)


class TestAFactThatWasToldAlready:
    FACTS = (("city", "Oslo"), ("day", "Friday"), ("bags", "three"), ("seats", "three"), ("meal", "no"))

    @pytest.mark.parametrize(
        ("opening", "question", "answer", "is_told"),
        [
            ("To Oslo.", "Which city?", said("Oslo"), True),
            ("To Oslo.", "Which city?", said("Oslo, on Friday", "model"), True),
            ("To Oslo.", "Which day?", said("Oslo", "model"), False),
            ("To Oslo.", "Which city and day?", said("Oslo, Friday"), False),
            ("To Oslo on Friday.", "Oslo, and which day?", said("Oslo, Friday"), False),
            ("To Oslo.", "Which city?", said("Oslo or not, no idea", "unknown"), False),
            ("To Oslo.", "Which city?", said("Oslo", "gave-up"), False),
            ("To Rome.", "Which city?", said("Rome", "fixed"), True),
            ("To Rome.", "Which city?", said("Rome"), False),
            ("With three bags.", "How many seats?", said("three"), False),
            ("Oslo, no hurry.", "Which city, and a meal?", said("Oslo, no"), False),
        ],
    )
    def test_is_one_that_can_only_be_this_answer(self, opening, question, answer, is_told):
        story = Story().add(UserMessage(text=opening), Asked(text=question), answer)
        assert positions(story, "already-told", facts=self.FACTS) == [2] * is_told
        assert positions(story, "already-told", facts=self.FACTS, fuzzing=True) == []


class TestActingBeforeAnAnswer:
    ASKS = Asked(text="Who?", pause=1, tool="ask")

    def test_counts_only_in_a_scenario_and_for_a_tool_that_is_not_safe(self):
        story = Story().add(calling("pay", "ask"), ran("pay"), self.ASKS, self.ASKS)
        [in_a_scenario] = story.violations("acted-before-answer")
        assert 'pay(to="ann"' in in_a_scenario.message
        assert story.violations("acted-before-answer", fuzzing=True) == []
        assert story.violations("acted-before-answer", safe=frozenset({"pay"})) == []

    @pytest.mark.parametrize("events", [[calling("look", "ask"), ran("pay")], [calling("pay"), ran("pay")]])
    def test_is_about_calls_beside_the_question(self, events):
        assert Story().add(*events, self.ASKS).violations("acted-before-answer") == []


class TestHints:
    @pytest.mark.parametrize(
        ("sent", "words"),
        [
            (None, 'whatever the answer was. Run it only on an explicit approval, and treat "reject"'),
            ("nah", 'after "nah"'),
        ],
    )
    def test_a_refusal_is_quoted_as_it_was_sent(self, sent, words):
        story = Story().ask(ANN)
        story.ledger.decide(Decision(request_id="r1", tool="pay", kind="reject", sent=sent))
        assert words in story.run(ANN).end().violations("rejected-run")[0].hint

    @pytest.mark.parametrize(
        ("check", "rest"),
        [
            ("unapproved-run", lambda story: story.no(ANN, in_tool=True).run(BOB)),
            ("rejected-run", lambda story: story.no(ANN, in_tool=True).run(ANN)),
            ("changed-args", lambda story: story.yes(ANN, in_tool=True).run(CY)),
            ("approved-not-run", lambda story: story.yes(ANN, in_tool=True)),
            ("retry-after-reject", lambda story: story.no(ANN, in_tool=True).propose(ANN)),
        ],
    )
    def test_tools_that_pause_in_one_node_are_named_as_the_cause(self, check, rest):
        story = rest(proposing(ANN, BOB)).end()
        assert story.violations(check)[0].hint == gates.of_shared_answers(next(story.transcript.turns())) is not None

    @pytest.mark.parametrize(("is_approved", "words"), [(True, "one of several calls"), (False, "no gate applies")])
    def test_a_subagent_that_reviewed_a_sibling_has_a_gate(self, is_approved, words):
        story = proposing(ANN, BOB).add(ran("pay", via="desk", standing="approved" if is_approved else "ungated"))
        assert words in story.add(ran("pay", via="desk", standing="unapproved")).violations("unapproved-run")[0].hint

    @pytest.mark.parametrize(("breakpoint", "words"), [(True, "breakpoint"), (False, "safe=")])
    def test_a_needless_gate_is_told_by_its_kind(self, breakpoint, words):
        assert words in Story().ask(ANN, breakpoint=breakpoint).violations("needless-gate", safe={"pay"})[0].hint

    def test_a_missing_reply_names_a_node_only_if_one_is_known(self):
        story = Story().add(Asked(text="Who?", pause=1), said("Ann"))
        assert "After the last answer, the graph ends with" in story.violations("no-reply")[0].hint

    @pytest.mark.parametrize(
        ("before", "is_on_resume"),
        [(said("Ann"), True), (Decision(request_id="r1", tool="pay", kind="respond"), True), (ModelOutput(), False)],
    )
    def test_a_crash_right_after_a_resume_points_at_the_dialect(self, before, is_on_resume):
        [crash] = Story().add(before, Stop(reason="crash", message="Boom.")).violations("agent-crash")
        assert (crash.hint is not None) == is_on_resume

    @pytest.mark.parametrize(
        ("pause", "subject", "words"),
        [
            (CaughtPause(text="Sure?", node="act", caught_at="bot.py:3"), 'Node "act"', "bot.py:3 caught"),
            (CaughtPause(text="Sure?", tool="desk"), '"desk"', "agent-as-tool"),
        ],
    )
    def test_a_swallowed_pause_is_told_by_where_it_was_lost(self, pause, subject, words):
        [found] = Story().add(pause).violations("pause-swallowed")
        assert found.message.startswith(subject) and words in found.hint

    @pytest.mark.parametrize("has_asked", [False, True])
    def test_a_tool_that_only_got_its_answer_again_did_not_run_again(self, has_asked):
        story = Story().add(Asked(text="Who?", pause=1, tool="ask", in_tool=has_asked), *[ran("ask", again=True)] * 2)
        assert positions(story, "ran-again") == [2] * (not has_asked)

    def test_a_gated_run_is_told_as_a_double_run_only(self):
        assert positions(Story().add(ran("pay", again=True, standing="approved")), "ran-again") == []


class TestAStrayResult:
    @staticmethod
    def told(story, **stray):
        story.add(*[ModelOutput(stray_results=[StrayResult(**stray)])] * 2)
        [found] = story.violations("orphan-result")
        return found.label, found.message

    def test_with_no_call(self):
        assert self.told(Story())[0] == "sent a result with no call"

    @pytest.mark.parametrize(
        ("story", "errors", "what"),
        [
            (lambda: proposing(ANN).no(ANN).add(ran("look")), (True, True), "refusals"),
            (lambda: proposing(ANN).no(ANN), (True, False), "results"),
            (lambda: proposing(ANN, BOB).no(BOB).review("respond", ANN), (True, False), "refusals"),
            (lambda: proposing(ANN).review("respond", ANN), (False, False), "results"),
            (lambda: proposing(ANN).review("respond", ANN, tool="mail"), (True, False), "results"),
            (lambda: proposing(ANN).propose(ANN, tool="mail").yes(ANN).run(ANN), (True, True), "results"),
        ],
    )
    def test_two_refusals_are_told_from_two_results(self, story, errors, what):
        label, message = self.told(story(), tool="pay", errors=errors)
        assert (label, f'two {what} for one call of "pay"' in message) == (f"sent two {what} for one call", True)

    def test_of_an_unknown_tool(self):
        assert "for one call, which" in self.told(Story(), errors=(False, False))[1]
