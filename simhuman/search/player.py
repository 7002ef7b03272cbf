"""Plays a script against an agent, and does not hold the stand-ins' own choices against it."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from simhuman._util.json_data import map_texts
from simhuman.checks.judge import RunsSeen
from simhuman.endings import Crash, CutByCondition, DeadEnd, OverLimit, RefusedAnswer, UnknownPause
from simhuman.engine import attempts
from simhuman.engine.agent import Agent, World
from simhuman.engine.attempts import OtherUser
from simhuman.engine.outcome import Outcome
from simhuman.engine.tracing import traced
from simhuman.findings import remark
from simhuman.runtime.scope import Models, Order
from simhuman.search.answers import ComparingHuman
from simhuman.search.arguments import ArgumentPools
from simhuman.search.conditions import as_one, cut_by_condition, misplaced_answers
from simhuman.search.stand_ins import Observations, StandInHuman, StandInModel
from simhuman.search.watching import reply_form
from simhuman.spec.script import Script, Turn
from simhuman.spec.target import Outside, Start
from simhuman.transcript import ModelOutput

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
        self._order: Order = "first first"

    def play_both_orders(self, script: Script, observations: Observations | None = None) -> Outcome:
        """If parallel calls shared a node's answers and all went well, the last of them gets there first as well."""
        played = self.play(script, observations)
        sides = filter(None, (played, played.other))
        if played.violations or not any(side.scope.pauses.shares_answers for side in sides):
            return played
        if not (again := self.play_in("last first", script)).violations:
            return played
        again.say(remark("fails-now-and-then", "order"))
        return again

    def play_in(self, order: Order, script: Script) -> Outcome:
        usual, self._order = self._order, order
        try:
            return self.play(script)
        finally:
            self._order = usual

    def play(
        self,
        script: Script,
        observations: Observations | None = None,
        human: MakeHuman = StandInHuman,
    ) -> Outcome:
        """It is played again once it has shown in what form the agent reads a reply, or that it chats for ever."""
        played, unread = self._play(script, observations, human)
        while self._finds_a_chat_loop(played) or self._finds_a_form(unread, script, human):
            if observations is not None:
                del observations.offers[:], observations.choice_points[:]
            played, unread = self._play(script, observations, human)
        self._excuse_blanks(played.human.script if isinstance(played.human, ComparingHuman) else script, played)
        return played

    def _finds_a_form(self, unread: list[str], script: Script, human: MakeHuman) -> bool:
        names = [] if self.pools.watched_replies else unread
        forms = {name: reply_form(name, self.pools, lambda: self._play(script, None, human)[0]) for name in names}
        self.pools.reply_forms |= forms
        return any(forms.values())

    def _finds_a_chat_loop(self, played: Outcome) -> bool:
        """Whether the turn ran out of pauses at a new line, which hands each answer to the model and asks again."""
        *_, turn = [[], *played.transcript.turns()]
        steps = [event for _, event in turn if event.type in ("question", "model")]
        sites = Counter(one.site for one, other in pairwise(steps) if one.type == "question" and other.type == "model")
        limit = self.agent.target.limits.pauses
        is_over = played.ending is not None and not isinstance(played.ending, Crash)
        found = {site for site, times in sites.items() if is_over and times >= min(limit, _ROUNDS_OF_A_LOOP)}
        found -= {None, *self.pools.chat_loops, *(item.site for item in played.transcript.questions if item.tool)}
        self.pools.chat_loops |= found
        return bool(found)

    def _excuse_blanks(self, script: Script, played: Outcome) -> None:
        """A reply that is blank, or a crash, is not the agent's doing if it goes away with the stand-ins' blanks."""
        for check, parts in (("no-reply", ("outputs", "answers", "text")), ("agent-crash", ("outputs",))):
            if any(item.check == check for item in played.violations) and (filled := _filled(script, parts)) != script:
                again, _ = self._play(filled, None, StandInHuman)
                if not any(item.check == check for item in again.violations):
                    played.violations = [item for item in played.violations if item.check != check]

    def _play(self, script: Script, observations: Observations | None, human: MakeHuman) -> tuple[Outcome, list[str]]:
        models: dict[str, StandInModel] = {}

        def make_players(user: str, turns: list[Turn]) -> tuple[StandInHuman, Models]:
            models[user] = StandInModel(self.pools, observations, f"call_{user}")
            return human(Script(turns=turns), models[user]), Models(models[user])

        other = OtherUser(partial(make_players, "b", script.other_user), script.other_resumes_first)
        with (
            traced("fuzz", allowed=self._trace) as report_verdict,
            World(self.agent.target.world, self.agent.loop) as world,
        ):
            played = attempts.play(
                self.agent,
                partial(make_players, "", script.turns),
                world,
                outside=self.outside,
                start=self._start,
                is_async=script.is_async,
                other=other if script.other_user else None,
                order=self._order,
            )
            if played.turns is not None and played.turns.obstacle is not None:
                played.ending = CutByCondition(remark("cut-by-condition", why=played.turns.obstacle), "two-users")
                return played, []
            self._check(script, script.turns, played, played.other, models[""])
            if played.other is not None:
                self._check(script, script.other_user, played.other, played, models["b"])
            played = as_one(played, script)
            played.errors += world.leave()
            report_verdict(lambda: played.result("fuzz"))
        return played, sorted(models[""].unread)

    def _check(
        self, script: Script, turns: list[Turn], played: Outcome, other: Outcome | None, model: StandInModel
    ) -> None:
        """Check one user's conversation, who had these `turns`."""
        if (stop := played.transcript.stop) is not None:
            ending: DeadEnd | None = cut_by_condition(script, played)
            if ending is None and (form := _made_up_cause(played, model)):
                ending = DeadEnd(remark("made-up-reply-refused", form, stop=stop.message))
            if ending is None and model.has_guessed_json and getattr(played.ending, "error_type", "") in _SHAPE_ERRORS:
                ending = DeadEnd(remark("crash-on-guessed-reply", crash=stop.message))
                played.say(ending.why)
            if ending is not None:
                played.ending, stop.reason, stop.message = ending, ending.reason, ending.message
        _note_declined_calls(played, model)
        self.runs_seen.add(played.transcript)
        played.check(self.runs_seen)
        if any(output.output == "{}" for output in played.transcript.of(ModelOutput)):  # a blank of the stand-in's
            played.violations = [item for item in played.violations if item.check != "no-reply"]
        if isinstance(played.ending, CutByCondition) and played.ending.why.level == "doubt":
            played.say(played.ending.why)
        if script.conditions & {"async", "restart", "two-users"} and not played.scope.stubs.has_timed_out:
            plain = Script(turns=[turn.but(restart=False) for turn in turns])
            found = misplaced_answers(played, other, partial(self.play, plain))
            played.violations += [item for item in found if item.check not in self.agent.target.ignore]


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


def _made_up_cause(played: Outcome, model: StandInModel) -> str | None:
    """Which form of `made-up-reply-refused` ended the conversation, if the search's own choices did."""
    turn = [event for _, event in [*played.transcript.turns()][-1][:-1]]
    if isinstance(ending := played.ending, RefusedAnswer):
        return "validator"
    if isinstance(ending, UnknownPause) and _is_in_an_unlisted_tool(played):
        return "unknown-pause"
    if isinstance(ending, Crash):
        if any(event.type == "decision" and event.renamed_to for event in turn):
            return "renamed"
        follows_output = bool(turn) and turn[-1].type == "model" and model.endings > 0
        is_lookup = model.last_was_bare_text and ending.error_type in _LOOKUP_ERRORS
        if follows_output and (ending.error_type in _PARSE_ERRORS or is_lookup):
            return "unparsed"
    elif isinstance(ending, OverLimit) and ending.limit in ("steps", "pauses", "calls"):
        is_busy = model.calls * _STEPS_PER_MODEL_CALL >= played.session.steps or model.endings > 3
        if is_busy or len(model.made) >= played.agent.target.limits.pauses:
            return "busy"
        if any(event.type == "answer" and not event.option for event in turn[-2:]):
            return "answers"
    return None


def _is_in_an_unlisted_tool(played: Outcome) -> bool:
    paused = [call.tool for call in played.scope.pauses.calls.values()]
    return any(run.tool in paused[-1:] for run in played.remarks.guarded)
