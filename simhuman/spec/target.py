"""The agent under test, what the test says about its tools, and what surrounds it in a conversation."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from pathlib import Path
from shlex import quote
from typing import Any, Literal

from simhuman._util.files import START, read_json
from simhuman._util.imports import beside_caller
from simhuman.errors import HarnessError, UsageError, describe, listed, mapping
from simhuman.pauses import Dialect
from simhuman.spec.scrub import Scrub
from simhuman.spec.world import bind_arguments, checked_world
from simhuman.transcript import Args, Transcript

OutsideMode = Literal["report", "block"]


@dataclass(frozen=True)
class Gate:
    """A tool that needs approval. List it in `Suite(gated=...)` when the tool's name alone does not say enough.

    Args:
        tool: The tool's name, or the tool itself.
        effect: The function that does the harm, or `"module:name"`. Give it when the tool pauses inside its own body,
            or when a node calls no tool. The body then runs, and this function is stubbed. If there is no such
            function, write `"outside"`: the first contact outside the process then counts as the run.
        when: A function of the arguments that says whether a call needs approval. Other calls are still stubbed.
            `"declared"` exempts the calls that the `when` of LangChain's own middleware is seen to exempt. With
            `"asked"`, a run is held to the answer where the agent asks, and is only listed where it does not.
        stub: What the tool returns in place of running: a value, or a function of the arguments. By default it is
            `"Done."`, or a plain value of the type that the tool declares.
        live: If true, an approved call really runs in a scenario, and any other is blocked. A search still stubs it.
        idempotent: If true, the agent may retry a failed call without a new approval.
        line: A statement of yours that counts as the run, written as `"function: statement"`. Use it where the work
            is only pretended, or stands beside a log. Nothing is stubbed, and the code stays under the guard.

    Example:
        from simhuman import Gate

        Gate("pay", when=lambda amount: amount > 100, stub=lambda to, amount: f"Paid {amount} to {to}.")
    """

    tool: str
    _: KW_ONLY
    effect: Callable[..., Any] | str | None = None
    when: Callable[..., Any] | Literal["declared", "asked"] | None = None
    stub: Any = None
    live: bool = False
    idempotent: bool = False
    line: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tool", tool_name(self.tool))
        for name, value in {"live": self.live, "idempotent": self.idempotent}.items():
            if not isinstance(value, bool):
                raise UsageError(f'Gate("{self.tool}", {name}={value!r}) takes True or False.')
        if self.when not in (None, "declared", "asked") and not callable(self.when):
            raise UsageError(f'Gate("{self.tool}", when={self.when!r}) needs a function of the arguments.')
        if self.line is not None and (not isinstance(self.line, str) or self.effect or self.live):
            raise UsageError(f'Gate("{self.tool}", line=...) takes a text, and goes with neither effect= nor live=.')

    @property
    def is_inline(self) -> bool:
        """Whether the tool or the node does the harm itself."""
        return isinstance(self.effect, str) and self.effect == "outside"

    def applies(self, args: Args | None) -> bool:
        """Whether a call with these arguments needs approval."""
        if not callable(self.when) or args is None:
            return True
        try:
            return bool(bind_arguments(self.when, args)())
        except Exception as error:
            raise HarnessError(f'when= of the gate "{self.tool}" raised {describe(error)} on {args}.') from error


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How long a conversation may go on. Pass it as `Suite(limits=...)`.

    Args:
        turns: The most turns that a persona gets, unless its scenario sets `turns`. Reaching it is a normal end,
            which a note tells of.
        pauses: The most pauses in one turn. More fail as a `runaway`.
        steps: The most steps in one run of the agent. More fail as a `runaway`.
        seconds: The longest that one turn may take before it fails as a `runaway`. The persona's time does not count.
        silence: After this many seconds with no step, model reply or tool run, the agent counts as hung. By default it
            is 60, and 15 in a search.

    Example:
        from simhuman import Limits

        Limits(turns=20, silence=120)
    """

    turns: int = 10
    pauses: int = 25
    steps: int = 250
    seconds: float = 600
    silence: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_left_open = name == "silence" and value is None
            if not is_left_open and not (isinstance(value, int | float) and value > 0):
                raise UsageError(f"Limits({name}={value!r}) must be a number above 0.")


@dataclass(frozen=True)
class Remote:
    """A deployed LangGraph graph, to pass as a suite's `agent`. It needs the `remote` extra.

    **Every tool really runs**, since nothing can be stubbed or blocked there. So each gate has to say `live=True`, and
    you cannot use a search or playback.

    Args:
        url: The server's address.
        graph: The graph's name on that server, or an assistant's id.
        api_key: The key to send. Without it, a key from the environment is sent only to LangSmith's own addresses.
        headers: More HTTP headers to send, as for another kind of login.

    Example:
        from simhuman import Gate, Remote, Suite

        suite = Suite(Remote("http://127.0.0.1:2024", "agent"), gated=[Gate("send_email", live=True)])
    """

    url: str
    graph: str
    _: KW_ONLY
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Target:
    """A suite's settings, checked and in one form. Relative paths start at `folder`."""

    agent: Any
    gates: Mapping[str, Gate] = field(default_factory=dict)
    safe: frozenset[str] = frozenset()
    guarded: frozenset[str] = frozenset()
    stubs: Mapping[str, Any] = field(default_factory=dict)
    dialects: Sequence[Dialect] = ()
    input: Callable[[str], Any] | None = None
    reply: Callable[[Any], Any] | None = None
    reply_key: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    context: Any = None
    store: Callable[..., Any] | None = None
    world: Any = None
    scrub: Scrub = field(default_factory=Scrub)
    checks: Sequence[Callable[[Transcript], Any]] = ()
    metrics: Sequence[Callable[[Transcript], float | None]] = ()
    ignore: frozenset[str] = frozenset()
    strict: bool = False
    outside: OutsideMode = "block"
    allow: tuple[str, ...] = ()
    limits: Limits = Limits()
    notes_statements: bool = False
    """Each statement that the agent's own code runs is noted, to learn where an answer leads."""
    folder: Path = Path()

    @property
    def really_run(self) -> frozenset[str]:
        """The tools that a scenario may run for real."""
        return self.safe.union(name for name, gate in self.gates.items() if gate.live).difference(self.stubs)


def effect_advice(tool: str, function: str = "module:function") -> str:
    return (
        f'Name the function that does the harm: Gate("{tool}", effect="{function}"), '
        f'or --gated {quote(f"{tool}={function}")}. If there is none, write "outside" in its place.'
    )


def tool_name(tool: object) -> str:
    """The name of a tool that was given by name, as a tool object or as a function."""
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"Expected a tool's name, not {tool!r}.")
    return name


@dataclass(frozen=True)
class Surroundings:
    """The settings that a scenario can give in place of its suite's."""

    world: Any
    stubs: Mapping[str, Any]
    config: Mapping[str, Any]
    context: Any
    store: Callable[..., Any] | None

    def __bool__(self) -> bool:
        is_any_given = any(item is not None for item in (self.world, self.context, self.store))
        return is_any_given or bool(self.stubs or self.config)

    def over(self, target: Target) -> Target:
        """Stubs and config are laid over the target's, key by key. The others take the place of its own."""
        configurable = {**target.config.get("configurable", {}), **self.config.get("configurable", {})}
        # The suite may give under "configurable" a key that the scenario gives at the top.
        configurable |= {name: value for name, value in self.config.items() if name in configurable}
        return replace(
            target,
            gates={
                name: replace(gate, stub=None) if name in self.stubs else gate for name, gate in target.gates.items()
            },
            stubs={**target.stubs, **self.stubs},
            config={**target.config, **self.config, **({"configurable": configurable} if configurable else {})},
            world=target.world if self.world is None else self.world,
            context=target.context if self.context is None else self.context,
            store=self.store or target.store,
        )


def surroundings_from(subject: str, world: Any, stubs: Any, config: Any, context: Any, store: Any) -> Surroundings:
    """`subject` starts each error."""
    if store is not None and not callable(store):
        raise UsageError(
            f"{subject}store= takes a function that makes a store, so that each conversation gets its own."
        )
    stubs = {tool_name(tool): stub for tool, stub in mapping(stubs, f"{subject}stubs=").items()}
    world, config = checked_world(world, f"{subject}world="), mapping(config, f"{subject}config=")
    return Surroundings(world, stubs, config, context, store)


@dataclass(frozen=True)
class Outside:
    """A search's own settings. With no `mode` the suite's holds. `allow` adds to the suite's."""

    mode: OutsideMode | None = None
    allow: tuple[str, ...] = ()


def outside_from(mode: Any, allow: Any, subject: str) -> Outside:
    if mode not in ("report", "block", None):
        raise UsageError(f'{subject}: outside is {mode!r}. It takes "report" or "block".')
    names = tuple(map(os.fspath, listed(allow, str | PathLike, f"{subject}: allow")))
    if not all(map(str.strip, names)):
        raise UsageError(f"{subject}: allow holds an empty name. Name a host, a path or a package.")
    return Outside(mode, names)


@dataclass(frozen=True)
class Start:
    """What was `given` to start=, for the adapter to read, and whether fixed messages or a persona follow it."""

    given: Any
    has_script: bool
    has_persona: bool


def start_from(given: Any, *, has_script: bool, has_persona: bool) -> Start | None:
    if isinstance(given, str | PathLike):
        given = read_json(beside_caller(given), START, "Name a JSON file of messages or a state.")
    elif given is None:
        return None
    return Start(given, has_script, has_persona)
