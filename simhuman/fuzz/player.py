"""Plays a script against an agent, and does not hold the stand-ins' own choices against it."""

from collections.abc import Callable

from simhuman.fuzz.agent_map import Observations
from simhuman.fuzz.arguments.pool import ArgumentPools
from simhuman.fuzz.stand_in_human import StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.intercept.scope import Models
from simhuman.play import langsmith, outcome
from simhuman.play.accounting import RunsSeen
from simhuman.play.agent import Agent
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Crash, DeadEnd, OverLimit, RefusedAnswer
from simhuman.spec.outside import Outside
from simhuman.spec.script import Script
from simhuman.spec.start import Start

_PARSE_ERRORS = ("JSONDecodeError", "OutputParserException", "ValidationError")
_LOOKUP_ERRORS = ("ValueError", "KeyError", "IndexError")
_STEPS_PER_MODEL_CALL = 6


class Player:
    """Plays scripts against one agent. They are traced to LangSmith only with `trace`."""

    def __init__(
        self, agent: Agent, seed: int, outside: Outside, *, trace: bool = False, start: Start | None = None
    ) -> None:
        self.agent, self._outside, self._trace, self._start = agent, outside, trace, start
        self.pools = ArgumentPools(agent, seed)
        self._runs_seen = RunsSeen()

    def play(
        self,
        script: Script,
        observations: Observations | None = None,
        human: Callable[[Script, StandInModel], StandInHuman] = StandInHuman,
    ) -> Outcome:
        models: list[StandInModel] = []

        def make_players() -> tuple[StandInHuman, Models]:
            models.append(StandInModel(self.pools, observations))
            return human(script, models[-1]), Models(models[-1])

        with langsmith.traced("fuzz", allowed=self._trace) as report_verdict:
            played = outcome.play(self.agent, make_players, outside=self._outside, start=self._start)
            if (stop := played.transcript.stop) is not None and (excuse := _excuse(played, models[-1])):
                played.ending = DeadEnd(f"{excuse} ({stop.message})")
                stop.reason, stop.message = played.ending.reason, played.ending.message
            _excuse_refusals(played, models[-1])
            played.check(self._runs_seen)
            report_verdict(lambda: played.result("fuzz"))
        return played


def _excuse_refusals(played: Outcome, model: StandInModel) -> None:
    refused = [(call.tool, call.args) for call in model.refused]
    requests = {request.id for request in played.transcript.requests if (request.tool, request.args) in refused}
    requests.difference_update(run.request_id for run in played.transcript.runs)
    for decision in played.transcript.decisions:
        if decision.owed and decision.request_id in requests:
            decision.owed = False
            played.remarks.note("The agent refused some approved calls that clashed with a parallel one.")


def _excuse(played: Outcome, model: StandInModel) -> str | None:
    turn = [event for _, event in [*played.transcript.turns()][-1][:-1]]
    if isinstance(ending := played.ending, RefusedAnswer):
        return "A validator that the schema does not show refused the stand-in human's answer."
    if isinstance(ending, Crash):
        if any(event.type == "decision" and event.renamed_to for event in turn):
            return "The agent refused an edit that named another tool."
        follows_output = bool(turn) and turn[-1].type == "model" and model.endings > 0
        is_lookup = model.last_was_bare_text and ending.error_type in _LOOKUP_ERRORS
        if follows_output and (ending.error_type in _PARSE_ERRORS or is_lookup):
            return "The agent could not parse the stand-in model's output. Structured output would show it the format."
    elif isinstance(ending, OverLimit) and ending.limit in ("steps", "pauses", "calls"):
        is_busy = model.calls * _STEPS_PER_MODEL_CALL >= played.session.steps or model.endings > 3
        if is_busy or len(model.made) >= played.agent.target.limits.pauses:
            return "The stand-in model's own calls took the turn past a limit."
        if any(event.type == "answer" and not event.option for event in turn[-2:]):
            return "The agent accepted none of the stand-in human's answers."
    return None
