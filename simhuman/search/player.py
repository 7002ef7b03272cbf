"""Plays a script against an agent, and does not hold the stand-ins' own choices against it."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from simhuman._util.json_data import map_texts
from simhuman.checks.answers import AfterAnswer, misplaced_by_a_condition
from simhuman.checks.judge import RunsSeen
from simhuman.endings import Crash, CutByCondition, DeadEnd, OverLimit, RefusedAnswer, UnknownPause
from simhuman.engine import attempts
from simhuman.engine.agent import Agent, World
from simhuman.engine.outcome import Outcome
from simhuman.engine.tracing import traced
from simhuman.findings import remark
from simhuman.runtime.scope import Models, Order
from simhuman.search.arguments import ArgumentPools
from simhuman.search.conditions import OWN_WORDS, as_one, cut_by_condition
from simhuman.search.stand_ins import Observations, StandInHuman, StandInModel
from simhuman.search.watching import reply_form
from simhuman.spec.script import Script, Turn
from simhuman.spec.target import Limits, Outside, Start
from simhuman.transcript import Answer, Asked, ModelOutput

_PARSE_ERRORS = ("JSONDecodeError", "OutputParserException", "ValidationError")
_LOOKUP_ERRORS = ("ValueError", "KeyError", "IndexError")
_SHAPE_ERRORS = ("TypeError", "AttributeError", "KeyError", "ValidationError")
_STEPS_PER_MODEL_CALL = 6
_ROUNDS_OF_A_LOOP = 10
MakeHuman = Callable[[Script, StandInModel], StandInHuman]


class Player:
    """Plays scripts against one agent. They are traced to LangSmith only with `trace`."""

    def __init__(
        self, agent: Agent, seed: int, outside: Outside, *, trace: bool = False, start: Start | None = None
    ) -> None:
        self.agent, self.outside, self._trace, self._start = agent, outside, trace, start
        self.pools = ArgumentPools(agent, seed)
        self.runs_seen = RunsSeen()

    def play_both_orders(self, script: Script, observations: Observations | None = None) -> Outcome:
        """If parallel calls paused in one node and nothing failed, play it again with the last of them first."""
        played = self.play(script, observations)
        sides = filter(None, (played, played.other))
        if played.violations or not any(side.scope.pauses.shares_answers for side in sides):
            return played
        if not (again := self.play(script, order="last first")).violations:
            return played
        again.say(remark("fails-now-and-then", "order"))
        return again

    def play(
        self,
        script: Script,
        observations: Observations | None = None,
        human: MakeHuman = StandInHuman,
        order: Order = "first first",
    ) -> Outcome:
        """It is played again once it has shown in what form the agent reads a reply, or that it chats for ever."""
        played = self._play(script, order, human, observations)
        while self._finds_a_chat_loop(played) or self._finds_a_form(played, partial(self._play, script, order, human)):
            if observations is not None:
                del observations.offers[:], observations.choice_points[:]
            played = self._play(script, order, human, observations)
        self._excuse_blanks(script.but(turns=_human_of(played).turns), order, played)
        return played

    def _finds_a_form(self, played: Outcome, play_again: Callable[[], Outcome]) -> bool:
        """Whether the agent is now seen to read JSON from a reply that has no schema."""
        if self.pools.watched_replies:
            return False
        forms = {name: reply_form(name, self.pools, play_again) for name in sorted(_human_of(played).model.unread)}
        self.pools.reply_forms |= forms
        return any(forms.values())

    def _finds_a_chat_loop(self, played: Outcome) -> bool:
        """Whether the turn ran out of pauses at a new line, which hands each answer to the model and asks again."""
        if played.ending is None or isinstance(played.ending, Crash):
            return False
        *_, turn = [[], *played.transcript.turns()]
        steps = [event for _, event in turn if event.type in ("question", "model")]
        sites = Counter(one.site for one, other in pairwise(steps) if one.type == "question" and other.type == "model")
        rounds = min(self.agent.target.limits.pauses, _ROUNDS_OF_A_LOOP)
        found = {site for site, times in sites.items() if times >= rounds}
        found -= {None, *self.pools.chat_loops, *(item.site for item in played.transcript.questions if item.tool)}
        self.pools.chat_loops |= found
        return bool(found)

    def _excuse_blanks(self, script: Script, order: Order, played: Outcome) -> None:
        """A reply that is blank, or a crash, is not the agent's doing if it goes away with the stand-ins' blanks."""
        for check, parts in (("no-reply", ("outputs", "answers", "text")), ("agent-crash", ("outputs",))):
            is_suspect = _breaks(played, check) and (filled := _filled(script, parts)) != script
            if is_suspect and not _breaks(self._play(filled, order), check):
                _excuse(played, check)

    def _play(
        self, script: Script, order: Order, human: MakeHuman = StandInHuman, observations: Observations | None = None
    ) -> Outcome:
        def make_players(turns: list[Turn], id_prefix: str) -> tuple[StandInHuman, Models]:
            model = StandInModel(self.pools, observations, id_prefix)
            return human(Script(turns=turns), model), Models(model)

        other = attempts.OtherUser(partial(make_players, script.other_user, "call_b"), script.other_resumes_first)
        with (
            traced("fuzz", allowed=self._trace) as report_verdict,
            World(self.agent.target.world, self.agent.loop) as world,
        ):
            played = attempts.play(
                self.agent,
                partial(make_players, script.turns, "call_"),
                world,
                outside=self.outside,
                start=self._start,
                is_async=script.is_async,
                other=other if script.other_user else None,
                order=order,
            )
            if played.turns is not None and played.turns.obstacle is not None:
                played.ending = CutByCondition(remark("cut-by-condition", why=played.turns.obstacle), "two-users")
                return played
            self._check(script, order, played, played.other)
            if played.other is not None:
                self._check(script, order, played.other, played)
            played = as_one(played, script)
            played.errors += world.leave()
            report_verdict(lambda: played.result("fuzz"))
        return played

    def _check(self, script: Script, order: Order, played: Outcome, other: Outcome | None) -> None:
        """Check one user's conversation."""
        model, stop = _human_of(played).model, played.transcript.stop
        if stop is not None and (ending := cut_by_condition(script, played) or _dead_end(played, model, stop.message)):
            played.ending, stop.reason, stop.message = ending, ending.reason, ending.message
        _note_declined_calls(played, model)
        self.runs_seen.add(played.transcript)
        played.check(self.runs_seen)
        if any(output.output == "{}" for output in played.transcript.of(ModelOutput)):  # a blank of the stand-in's
            _excuse(played, "no-reply")
        if isinstance(played.ending, CutByCondition) and played.ending.why.level == "doubt":
            played.say(played.ending.why)
        is_whole = played.ending is None and not played.scope.stubs.has_timed_out
        if is_whole and script.conditions & {"async", "restart", "two-users"}:
            self._check_first_answer(order, played, other)

    def _check_first_answer(self, order: Order, played: Outcome, other: Outcome | None) -> None:
        """Under a condition. If the answer shows nowhere, a conversation with no condition tells whether it should."""
        position, ours = _first_answer(played)
        if not ours:
            return
        theirs = (_first_answer(other)[1] if other else None) or ours
        after, usual, target = after_answer(played, position), None, self.agent.target
        if not after.shows(ours):
            plain = self.play(Script(turns=[turn.but(restart=False) for turn in _human_of(played).turns]), order=order)
            position, answer = _first_answer(plain)
            usual = after_answer(plain, position) if answer == ours else None
        # Two threads that are given the same user's id may well share what that user said.
        is_private = theirs in OWN_WORDS and not target.config and target.context is None
        last = len(played.transcript.events) - 1
        violation = misplaced_by_a_condition(ours, theirs, after, usual, is_private=is_private, last=last)
        if violation is not None and violation.check not in target.ignore:
            played.violations.append(violation)


def after_answer(played: Outcome, position: int, questions: Sequence[Asked] = ()) -> AfterAnswer:
    """What followed the event at `position`, as plain data for the judge."""
    later = set(map(id, played.transcript.events[position:]))
    sent = [messages for call, messages in played.scope.models.prompts if id(call) in later]
    prompts = [[(message.role, message.content) for message in messages] for messages in sent]
    return AfterAnswer.of(played.transcript, position, prompts, questions, played.session.stored())


def _first_answer(played: Outcome) -> tuple[int, str | None]:
    """The position and the text of the first answer that can be told from other text, if there is one."""
    for position, event in enumerate(played.transcript.events):
        if isinstance(event, Answer) and (event.text in OWN_WORDS or len(event.option or "") > 2):
            return position, event.text
    return 0, None


def _human_of(played: Outcome) -> StandInHuman:
    assert isinstance(played.human, StandInHuman)
    return played.human


def _breaks(played: Outcome, check: str) -> bool:
    return any(item.check == check for item in played.violations)


def _excuse(played: Outcome, check: str) -> None:
    played.violations = [item for item in played.violations if item.check != check]


def _filled(script: Script, parts: tuple[str, ...]) -> Script:
    """The script, with a word in the place of each blank text in these parts of its turns."""

    def fill(turn: Turn) -> Turn:
        return turn.but(
            **{part: map_texts(getattr(turn, part), lambda text: text if text.strip() else "a") for part in parts}
        )

    return script.but(turns=list(map(fill, script.turns)), other_user=list(map(fill, script.other_user)))


def _note_declined_calls(played: Outcome, model: StandInModel) -> None:
    """An agent may refuse a batch with errors, or give up on the rest of one once a call has timed out."""
    refused = [(call.tool, call.args) for call in model.refused]
    served = {run.request_id for run in played.transcript.runs}
    for request in (request for request in played.transcript.requests if request.id not in served):
        if (request.tool, request.args) in refused:
            played.scope.ledger.declined[request.id] = "batch"
        elif played.scope.stubs.has_timed_out:
            played.scope.ledger.declined[request.id] = "time-out"


def _dead_end(played: Outcome, model: StandInModel, stop: str) -> DeadEnd | None:
    """The ending of a conversation that the stand-ins' own choices brought to this `stop`, if they did."""
    if (form := _made_up_cause(played, model)) is not None:
        node, ending = next(reversed(played.scope.models.callers), None), played.ending
        if form == "busy" and isinstance(ending, OverLimit) and _is_lowered(ending, played.agent.target.limits):
            played.say(remark("search-over-a-limit", limit=ending.limit, value=ending.value))
        return DeadEnd(remark("made-up-reply-refused", form, stop=stop, node=node))
    if model.has_guessed_json and isinstance(played.ending, Crash) and played.ending.error_type in _SHAPE_ERRORS:
        played.say(why := remark("crash-on-guessed-reply", crash=stop))
        return DeadEnd(why)
    return None


def _is_lowered(over: OverLimit, limits: Limits) -> bool:
    """Whether the suite set this limit below the default, which leaves room for the scripts of a search."""
    return bool(over.value == getattr(limits, over.limit, None) < getattr(Limits(), over.limit))


def _made_up_cause(played: Outcome, model: StandInModel) -> str | None:
    """The form of `made-up-reply-refused` that fits the ending, if any does."""
    turn = [event for _, event in [*played.transcript.turns()][-1][:-1]]
    if isinstance(ending := played.ending, RefusedAnswer):
        return "validator"
    if isinstance(ending, UnknownPause):
        paused = [call.tool for call in played.scope.pauses.calls.values()]
        if any(run.tool in paused[-1:] for run in played.remarks.guarded):
            return "unknown-pause"
    elif isinstance(ending, Crash):
        if any(event.type == "decision" and event.renamed_to for event in turn):
            return "renamed"
        follows_a_reply = bool(turn) and turn[-1].type == "model" and model.endings > 0
        if follows_a_reply and ending.error_type in _PARSE_ERRORS:
            return "unparsed"
        if follows_a_reply and model.last_was_bare_text and ending.error_type in _LOOKUP_ERRORS:
            return "text"
    elif isinstance(ending, OverLimit) and ending.limit in ("steps", "pauses", "calls"):
        is_busy = model.calls * _STEPS_PER_MODEL_CALL >= played.session.steps or model.endings > 3
        if is_busy or len(model.made) >= played.agent.target.limits.pauses:
            return "busy"
        if any(event.type == "answer" and not event.option for event in turn[-2:]):
            return "answers"
    return None
