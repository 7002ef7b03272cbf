"""What a search meets that the learning before it had missed. A pass on learned gates needs there to be nothing."""

from simhuman.intercept.remarks import NodeContact
from simhuman.play.agent import Agent
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import MisfitPlaceholder, UnknownPause
from simhuman.results import QuestionCoverage
from simhuman.transcript import ModelOutput


class LearnedGates:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._reviewed: set[str] = set()
        self._after_an_answer: NodeContact | None = None
        self._unknown: dict[type, str] = {}

    @property
    def unknowns(self) -> list[str]:
        """Errors that come of a setting that could not be learned, and so are only doubts."""
        return list(self._unknown.values())

    def notice(self, played: Outcome) -> bool:
        """Says whether the conversation ended in one of the `unknowns`."""
        transcript = played.transcript
        if all(len(event.calls) < 2 for event in transcript.of(ModelOutput)):  # a batch is reviewed for its worst call
            self._reviewed.update(request.tool for request in transcript.requests)
        for item in played.remarks.contacts:
            said = [event.type for event in item.before if event.type in ("answer", "decision")]
            self._after_an_answer = self._after_an_answer or (item if said[-1:] == ["answer"] else None)
        if isinstance(played.ending, UnknownPause | MisfitPlaceholder):
            self._unknown.setdefault(type(played.ending), played.ending.message)
        return isinstance(played.ending, UnknownPause | MisfitPlaceholder)

    def reasons(self, questions: list[QuestionCoverage]) -> list[str]:
        """With no gate, a pass needs a question whose answers were all followed."""
        target = self._agent.target
        if missed := sorted(self._reviewed & self._agent.tools.names - target.gates.keys() - target.safe):
            fix = "Run `simhuman init`, and add it to the suite's gates."
            return [f'The agent asks approval for "{missed[0]}" on a path that the learning did not take. {fix}']
        if (item := self._after_an_answer) is not None:
            return [f"{item.subject} {item.contact} after a question, which may be a gate.{item.contact.allow_advice}"]
        typos = list(filter(None, (self._agent.unknown_tool(name, "--safe") for name in sorted(target.safe))))
        if typos or target.gates:
            return typos
        if not questions:
            return ["The agent never paused or asked, so nothing was tested. Name its risky tools with --gated."]
        unfollowed = (f"An answer at {row.place} could not be followed. {row.note}" for row in questions if row.note)
        return list(dict.fromkeys(unfollowed))
