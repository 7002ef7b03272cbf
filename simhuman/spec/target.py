"""The agent under test, what the test says about its tools, and what surrounds it in a conversation."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from inspect import Parameter
from os import PathLike
from pathlib import Path
from shlex import quote
from typing import Any, Literal

from simhuman._util.files import START, read_json
from simhuman._util.imports import beside_caller
from simhuman._util.phrases import ID
from simhuman._util.user_code import signature_of
from simhuman.errors import HarnessError, UsageError, closest, describe, listed, mapping
from simhuman.pauses import Dialect
from simhuman.transcript import Args, Transcript

OutsideMode = Literal["report", "block"]
NO_WORLD: Any = object()
"""None is a world like any other."""
_MONTH = r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"  # noqa: E501
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATES = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
    r"\d{2}/\d{2}/\d{2}",
    rf"{_MONTH} +{_DAY}(?: \d\d:\d\d:\d\d(?: [A-Z]+)?(?= \d{{4}}))?(?:,? \d{{4}})?",  # also as ctime writes it
    rf"{_DAY}(?: of)?[ -]{_MONTH}(?:,?[ -]\d{{4}})?",
)
READY = {
    "dates": re.compile(rf"(?<![\w.])(?:{_WEEKDAY},? +)?(?:{'|'.join(_DATES)})(?![\da-z])(?:,? \(?{_WEEKDAY}\b\)?)?"),
    "times": re.compile(
        r"(?<![\d:])\d{1,2}:\d{2}(?::\d{2}(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z|[+-]\d{2}:?\d{2})?(?!\d)"
        r"|(?<![\w.])1[5-9]\d{8}(?:\.\d+|\d{3})?(?!\w)"  # seconds since 1970
    ),
    "uuids": ID,
}
MASK = "<scrubbed>"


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
        turns: The most turns that a persona gets, unless its scenario sets `turns`. Reaching it is a normal end.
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
            if value is not None and not (isinstance(value, int | float) and value > 0):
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


@dataclass(frozen=True)
class Scrub:
    """The patterns of `scrub=`: text that changes between runs, and is overlooked in a recorded prompt."""

    patterns: Sequence[re.Pattern[str]] = ()

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def masked(self, data: Any) -> Any:
        """A copy of some JSON data, with one mask in the place of each match."""
        return self.replaced(data, lambda value: MASK)

    def values_in(self, data: Any) -> list[str]:
        """The matches, in order."""
        found: list[str] = []

        def note(value: str) -> str:
            found.append(value)
            return value

        self.replaced(data, note)
        return found

    def replaced(self, data: Any, new: Callable[[str], str]) -> Any:
        if isinstance(data, dict):
            done = {key: self.replaced(data[key], new) for key in sorted(data, key=str)}  # matches come in one order
            return {key: done[key] for key in data}
        if isinstance(data, list):
            return [self.replaced(item, new) for item in data]
        if not isinstance(data, str):
            return data
        spans = (found.span() for pattern in self.patterns for found in pattern.finditer(data))
        pieces, at = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= at:
                pieces += [data[at:start], new(data[start:end])]
                at = end
        return "".join([*pieces, data[at:]])


def scrub_from(given: Any) -> Scrub:
    return Scrub(list(map(_pattern, listed(given, str | re.Pattern, "scrub="))))


def _pattern(given: str | re.Pattern[str]) -> re.Pattern[str]:
    if isinstance(given, str) and (ready := READY.get(given.lower().removesuffix("s") + "s")) is not None:
        return ready
    if isinstance(given, str) and given.isalpha() and (meant := closest(given, READY)):
        raise UsageError(f'scrub= names "{given}". Did you mean "{meant}"? To mask that word, give re.compile(...).')
    try:
        pattern = re.compile(given)
    except re.error as error:
        raise UsageError(f"scrub= holds {given!r}, which is no valid pattern: {error}. Fix it.") from error
    if pattern.fullmatch(""):
        raise UsageError(f"scrub= holds {given!r}, which matches an empty text. Make it match only what changes.")
    return pattern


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


def bind_arguments(function: Callable[..., Any], args: Args, world: Any = NO_WORLD) -> Callable[[], Any]:
    """Prepare a user's function of a call's arguments: `lambda args: ...` or `lambda to, amount: ...`.

    It also gets the `world` if it has such a parameter, and the call has no such argument.
    """
    signature = signature_of(function)
    given = {"world": world} if world is not NO_WORLD and "world" in signature.parameters.keys() - args.keys() else {}
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in given]
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        named = args
    else:
        named = {parameter.name: args[parameter.name] for parameter in parameters if parameter.name in args}
    takes_the_dict = len(parameters) == 1 and not named and parameters[0].kind is not Parameter.VAR_KEYWORD
    if takes_the_dict and given:
        named, takes_the_dict = {parameters[0].name: args}, False
    bound = signature.bind(args) if takes_the_dict else signature.bind(**named, **given)
    return lambda: function(*bound.args, **bound.kwargs)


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
    named = {tool_name(tool): stub for tool, stub in mapping(stubs, f"{subject}stubs=").items()}
    return Surroundings(
        _checked_world(world, f"{subject}world="), named, mapping(config, f"{subject}config="), context, store
    )


def _checked_world(given: Any, subject: str) -> Any:
    if inspect.isgenerator(given) or inspect.isasyncgen(given) or inspect.iscoroutine(given):
        raise UsageError(f"{subject} can be entered only once. Pass the function itself, with no parentheses.")
    if not (given is None or callable(given) or is_manager(given)):
        raise UsageError(
            f"{subject} is {given!r}. It takes a function that makes the world, a generator function or a context "
            "manager, so that each conversation gets its own."
        )
    return given


def is_manager(value: Any) -> bool:
    return isinstance(value, AbstractContextManager | AbstractAsyncContextManager)


def takes_world(function: Any) -> bool:
    with suppress(TypeError, ValueError):  # a builtin may have no signature
        return "world" in signature_of(function).parameters
    return False


def with_world(function: Callable[..., Any], world: Any) -> Callable[..., Any]:
    """The function, with its `world` parameter filled in if it has one."""
    return partial(function, world=world) if world is not NO_WORLD and takes_world(function) else function


def lack_of_world(subject: str) -> str:
    return f"{subject} takes a world, and this conversation has none. Give it Scenario(world=...) or Suite(world=...)."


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
    """What was `given` to start=, for the adapter to read, and whether anything is said after it."""

    given: Any
    has_script: bool
    has_persona: bool


def start_from(given: Any, *, has_script: bool, has_persona: bool) -> Start | None:
    if isinstance(given, str | PathLike):
        data = read_json(beside_caller(given), START, "Name a JSON file of messages or a state.")
        return Start(data, has_script, has_persona)
    return None if given is None else Start(given, has_script, has_persona)
