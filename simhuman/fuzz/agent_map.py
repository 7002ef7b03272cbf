"""What a search has learned of an agent: where a model is offered which tools, and how to get there."""

from dataclasses import dataclass, field

from simhuman.intercept.analysis.leads import Leads
from simhuman.intercept.tool_calls import Handling
from simhuman.protocol.model import ToolSpec
from simhuman.spec.script import Call, Script, Steps, Turn

Ranked = tuple[int, Script]
"""A script and its urgency. The lowest rank is played first."""

SINGLES, PAIRS, PROBES, FURTHER = range(4)


@dataclass(frozen=True)
class Hop:
    """A call on the way. What follows happens inside it, if the route `enters` it, or else after it."""

    call: Call
    enters: bool


@dataclass(frozen=True)
class Route:
    """A conversation up to some point: whole `earlier` turns, then `turn` with the steps in `hops`."""

    earlier: tuple[Turn, ...] = ()
    turn: Turn = field(default_factory=Turn)
    hops: tuple[Hop, ...] = ()

    def turn_with(self, steps: Steps) -> Turn:
        for hop in reversed(self.hops):
            steps = [[hop.call.but(inside=steps)]] if hop.enters else [[hop.call], *steps]
        return self.turn.but(steps=steps)

    def script(self, *turns: Steps | Turn) -> Script:
        """A conversation that goes this way in each of its turns, and then takes that turn's steps."""
        own = (turn if isinstance(turn, Turn) else self.turn_with(turn) for turn in turns)
        return Script(turns=[*self.earlier, *own])

    def choosing(self, **choices: object) -> Script:
        """A conversation that goes this way and no further, with some fields of its turn changed."""
        return self.script(self.turn_with([]).but(**choices))

    @property
    def subagents(self) -> tuple[str, ...]:
        return tuple(f"{hop.call.tool}{hop.call.args}" for hop in self.hops if hop.enters)

    @property
    def choices(self) -> str:
        return repr((self.turn.text, self.turn.outputs, self.turn.answers))


@dataclass
class Offer:
    """A model that is offered tools. Or, with no tools, a place where the agent asks for approval by itself."""

    route: Route
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    handling: dict[str, Handling] = field(default_factory=dict)
    node: object = None
    leads: dict[str, Leads] = field(default_factory=dict)
    """For each tool that would run."""
    asks_about: str | None = None
    finishers: set[str] = field(default_factory=set)

    @property
    def kind(self) -> object:
        """What offers share when they differ only in the choices that lead to them."""
        entered = tuple(hop.call.tool for hop in self.route.hops if hop.enters)
        return frozenset(self.tools), self.node, self.route.subagents if self.asks_about else entered, self.asks_about

    def hands_work_on(self, tool: str) -> bool:
        return tool in self.leads and self.leads[tool].hands_work_on


@dataclass
class ChoicePoint:
    """A choice that may change the agent's way: a structured or free-text output, or the answer to a question."""

    route: Route
    name: str
    output: ToolSpec | None = None
    options: int = 0


@dataclass
class Observations:
    """What one conversation came across. `handling` is slow to infer, so conversations share it."""

    handling: dict[object, dict[str, Handling]]
    offers: list[Offer] = field(default_factory=list)
    choice_points: list[ChoicePoint] = field(default_factory=list)
    finishers: dict[object, str] = field(default_factory=dict)
    """For each model that has to call a tool, the one that it ended its turn with."""
