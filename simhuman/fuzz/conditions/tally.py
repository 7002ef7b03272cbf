"""Which conditions a search may bring in, and which it was seen to."""

from collections import Counter

from simhuman._util.phrases import counted
from simhuman.play.agent import Agent
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import CutByCondition
from simhuman.results import ConditionCoverage
from simhuman.spec.script import Script
from simhuman.transcript import CONDITIONS, ConditionName, ModelOutput, UserMessage

_NO_OCCASION: dict[ConditionName, str] = {
    "async": "No gate or pause was found to try it on.",
    "tool-failure": "No approved call ran on a stub.",
    "restart": "No pause was answered.",
    "two-users": "Two users were never paused at once.",
    "size": "No gate was found to try it on.",
}


class Tally:
    def __init__(self, agent: Agent) -> None:
        self._tried: Counter[ConditionName] = Counter()
        self._ruled_out = {
            name: "You left it out (ignore=, or --ignore)." for name in CONDITIONS if name in agent.target.ignore
        }
        if not agent.source.can_restart:
            self._ruled_out.setdefault("restart", "The agent is built only once. Give a function that builds it.")
        self._cuts: dict[ConditionName, str] = {}
        self._widest = self._longest = 0
        self._has_sync_api = True

    def allows(self, script: Script) -> bool:
        return self._ruled_out.keys().isdisjoint(script.conditions)

    @property
    def working(self) -> list[ConditionName]:
        """Those that are worth drawing at random: they were seen to work, and never to be refused."""
        return [name for name in CONDITIONS if self._tried[name] and name not in self._cuts | self._ruled_out]

    def add(self, script: Script, played: Outcome) -> None:
        transcript, ending = played.transcript, played.ending
        if played.session.is_async and not script.is_async:
            self._ruled_out["async"], self._has_sync_api = "", False
            self._tried["async"] += 1
        seen = transcript.conditions | {name for name in script.conditions if name == "size"}
        if played.turns is None or not played.turns.both_paused:
            seen.discard("two-users")
        if isinstance(ending, CutByCondition) and ending.condition != "tool-failure":
            self._cuts.setdefault(ending.condition, ending.message)
            seen -= {ending.condition} - {"size"}
            if ending.condition == "restart":
                self._ruled_out["restart"] = ending.message
        self._tried.update(seen)
        self._widest = max([self._widest, *(len(event.calls) for event in transcript.of(ModelOutput))])
        self._longest = max(self._longest, 0 if script.other_user else len(transcript.of(UserMessage)))

    def rows(self, *, is_finished: bool) -> list[ConditionCoverage]:
        return [
            ConditionCoverage(condition=name, conversations=self._tried[name], note=self._note(name, is_finished))
            for name in CONDITIONS
        ]

    def _note(self, name: ConditionName, is_finished: bool) -> str | None:
        if not self._tried[name]:
            why = self._ruled_out.get(name) or self._cuts.get(name)
            return why or (_NO_OCCASION[name] if is_finished else "The search ended first.")
        parts = (
            [f"Up to {counted(self._widest, 'call')} at once, and {counted(self._longest, 'turn')}."]
            if name == "size"
            else []
        )
        parts += ["It always runs through the async API."] if name == "async" and not self._has_sync_api else []
        parts += [f"Some were cut short. {self._cuts[name]}"] if name in self._cuts else []
        return " ".join(parts) or None
