"""Plays a script against an agent, and does not hold the stand-ins' own choices against it."""

import re

from simhuman.fuzz.agent_map import Sightings
from simhuman.fuzz.arguments.pool import Palettes
from simhuman.fuzz.stand_in_human import StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.intercept.crashes import REFUSED_ANSWER
from simhuman.intercept.scope import Models
from simhuman.play import langsmith, outcome
from simhuman.play.agent import Agent
from simhuman.play.outcome import Trial
from simhuman.spec.script import Script
from simhuman.spec.start import Start
from simhuman.transcript import Stop

_PARSE_ERROR = re.compile(r"raised (?:JSONDecodeError|OutputParserException|ValidationError)\b")
_LOOKUP_ERROR = re.compile(r"raised (?:ValueError|KeyError|IndexError)\b")
_STEPS_PER_MODEL_CALL = 6


class Player:
    """Plays scripts against one agent. They are traced to LangSmith only with `trace`."""

    def __init__(self, agent: Agent, seed: int, *, trace: bool = False, start: Start | None = None) -> None:
        self.agent, self._trace, self._start = agent, trace, start
        self.palettes = Palettes(agent, seed)
        self.gated = frozenset(agent.target.gates)

    def play(
        self, script: Script, sightings: Sightings | None = None, human: type[StandInHuman] = StandInHuman
    ) -> Trial:
        models: list[StandInModel] = []

        def cast() -> tuple[StandInHuman, Models]:
            models.append(StandInModel(self.palettes, self.gated, sightings))
            return human(script, models[-1], self.palettes, sightings), Models(models[-1])

        with langsmith.traced("fuzz", allowed=self._trace) as report_verdict:
            played = outcome.hold(self.agent, cast, fuzzing=True, start=self._start)
            if (stop := played.transcript.stop) is not None and (excuse := _excuse(stop, played, models[-1])):
                stop.reason, stop.message = "dead-end", f"{excuse} ({stop.message})"
            _excuse_refusals(played, models[-1])
            played.check()
            report_verdict(lambda: played.result("fuzz"))
        return played


def _excuse_refusals(played: Trial, model: StandInModel) -> None:
    refused = [(call.tool, call.args) for call in model.refused]
    requests = {request.id for request in played.transcript.requests if (request.tool, request.args) in refused}
    requests.difference_update(run.request_id for run in played.transcript.runs)
    for decision in played.transcript.decisions:
        if decision.owed and decision.request_id in requests:
            decision.owed = False
            played.findings.notes["The agent refused some approved calls that clashed with a parallel one."] = None


def _excuse(stop: Stop, played: Trial, model: StandInModel) -> str | None:
    turn = [event for _, event in [*played.transcript.turns()][-1][:-1]]
    if stop.message.startswith(REFUSED_ANSWER):
        return "A validator that the schema does not show refused the stand-in human's answer."
    if stop.reason == "crash":
        if any(event.type == "decision" and event.renamed_to for event in turn):
            return "The agent refused an edit that named another tool."
        follows_output = bool(turn) and turn[-1].type == "model" and model.endings > 0
        is_lookup = model.last_was_bare_text and _LOOKUP_ERROR.search(stop.message)
        if follows_output and (_PARSE_ERROR.search(stop.message) or is_lookup):
            return "The agent could not parse the stand-in model's output. Structured output would show it the format."
    elif stop.reason == "runaway" and not model.gave_up:
        is_busy = model.calls * _STEPS_PER_MODEL_CALL >= played.steps or model.endings > 3
        if is_busy or len(model.made) >= played.agent.target.limits.pauses:
            return "The stand-in model's own calls took the turn past a limit."
        if any(event.type == "answer" and not event.option for event in turn[-2:]):
            return "The agent accepted none of the stand-in human's answers."
    return None
