"""The agent under test, and what the test says about its tools."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import Parameter
from pathlib import Path
from shlex import quote
from typing import Any, Literal

from simhuman._util.functions import signature_of
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.pauses import Dialect
from simhuman.spec.outside import OutsideMode
from simhuman.spec.scrub import Scrub
from simhuman.spec.world import NO_WORLD
from simhuman.transcript import Args, Transcript

UNREACHED = "unreached-node"
"""In `ignore`, it lets a search pass although a node that holds a gated tool was not tried."""


@dataclass(frozen=True)
class Gate:
    """A tool that needs approval. List it in `Suite(gated=...)` when the tool's name alone does not say enough.

    Args:
        tool: The tool's name, or the tool itself.
        effect: The function that does the harm, or `"module:name"`. Give it when the tool pauses inside its own body,
            or when a node calls no tool. The body then runs, and this function is stubbed. If there is no such
            function, write `"outside"`: the first contact outside the process then counts as the run.
        when: A function of the arguments that says whether a call needs approval. Other calls are still stubbed.
            `"declared"` exempts the calls that the `when` of LangChain's own middleware is seen to exempt.
        stub: What the tool returns in place of running: a value, or a function of the arguments. By default it is
            `"Done."`, or a plain value of the type that the tool declares.
        live: If true, an approved call really runs in a scenario, and any other is blocked. A search still stubs it.
        idempotent: If true, the agent may retry a failed call without a new approval.

    Example:
        from simhuman import Gate

        Gate("pay", when=lambda amount: amount > 100, stub=lambda to, amount: f"Paid {amount} to {to}.")
    """

    tool: str
    _: KW_ONLY
    effect: Callable[..., Any] | str | None = None
    when: Callable[..., Any] | Literal["declared"] | None = None
    stub: Any = None
    live: bool = False
    idempotent: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "tool", tool_name(self.tool))
        for name, value in {"live": self.live, "idempotent": self.idempotent}.items():
            if not isinstance(value, bool):
                raise UsageError(f'Gate("{self.tool}", {name}={value!r}) takes True or False.')
        if self.when not in (None, "declared") and not callable(self.when):
            raise UsageError(f'Gate("{self.tool}", when={self.when!r}) needs a function of the arguments.')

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
        graph: The graph's name on that server.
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
    folder: Path = Path()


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
