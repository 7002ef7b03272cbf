"""Finds an agent that stops running approved calls because of what earlier conversations left in its memory."""

from collections.abc import Iterator

from simhuman.fuzz.player import Player
from simhuman.play.outcome import Outcome
from simhuman.results import GateCoverage
from simhuman.spec.script import Script


class CarryOver:
    def __init__(self, player: Player) -> None:
        self._player = player
        self._first_runs: dict[str, Script] = {}

    def notice(self, script: Script, played: Outcome) -> None:
        for tool in _approved_runs(played) if not script.conditions else ():
            self._first_runs.setdefault(tool, script)

    def doubts(self, gates: list[GateCoverage]) -> Iterator[str]:
        """Where some approved calls did not run, the first conversation in which one did is held again."""
        for gate in (gate for gate in gates if gate.tool in self._first_runs and gate.yes.ran < gate.yes.decided):
            if gate.tool not in _approved_runs(self._player.play(self._first_runs[gate.tool])):
                yield (
                    f'An approved call of "{gate.tool}" ran early in the search, and the same one no longer does. The '
                    "agent keeps something between conversations, such as a rate limit, so the later ones tested less. "
                    "Name a function that builds the agent and that state anew."
                )


def _approved_runs(played: Outcome) -> set[str]:
    return {run.tool for run in played.transcript.runs if run.standing == "approved"}
