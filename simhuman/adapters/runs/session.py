"""Plays the application's own loop: it runs the agent, hands each waiting call to the human, and resumes."""

import asyncio
import builtins
import json
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, is_dataclass
from functools import partial, wraps
from ipaddress import ip_address
from typing import Any, ClassVar, get_origin
from urllib.parse import urlsplit

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from simhuman._util.json_data import inline, jsonable
from simhuman._util.user_code import is_own_code, signature_of
from simhuman.adapters.listing import Factory
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import asks_the_user, decision_in, meaning_of
from simhuman.dialects.questions import question_in_messages
from simhuman.endings import CutByCondition, HarnessFault, Stopped, Unobservable
from simhuman.errors import HarnessError, UsageError, describe, did_you_mean
from simhuman.findings import remark
from simhuman.inspection.inventory import Inventory
from simhuman.pauses import Dialect, Origin, Pause, Question
from simhuman.protocol.adapter import Adapter, Declared, ObjectRole, Session, Source, Step, WordKind
from simhuman.protocol.model import Message
from simhuman.runtime import nodes, patching, tool_calls
from simhuman.runtime.guard.contacts import Allowed
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.place import Place, agent_place, at
from simhuman.runtime.run_records import call_site
from simhuman.runtime.scope import Scope
from simhuman.runtime.watchdog import entered, run_on
from simhuman.spec.target import Start, Target
from simhuman.transcript import DecisionKind, UserMessage

Decisions = Mapping[str, tuple[DecisionKind, Any]]
_RUNS = frozenset({"run", "run_sync", "run_streamed", "run_stream", "run_stream_sync", "run_stream_events"})
_OWN_OBJECT = "If it holds more than plain data, build it in a module of yours, and pass --context module:name."


@dataclass
class RunEnd:
    """Where a run ended. `calls` has the payload of each call that waits, by an id, with the name of its agent."""

    history: Sequence[Message]
    agent: str
    output: Any = None
    calls: dict[str, tuple[dict[str, Any], str]] = field(default_factory=dict)
    question: Question | None = None


class RunSession(Session):
    """A subclass knows how its framework runs, resumes and saves. `agent` is the one that the suite names."""

    framework: ClassVar[str]
    agent_class: ClassVar[type]
    run_function: ClassVar[Callable[..., Any]]
    """The keys of config= are its keywords, except the `reserved` ones, which simhuman sets itself."""
    reserved: ClassVar[frozenset[str]]
    is_async = True
    state: Mapping[str, Any] = {}

    def __init__(self, source: "RunSource", scope: Scope, beside: "RunSession | None") -> None:
        self.scope, self.steps = scope, scope.target.limits.steps
        self.agent: Any = None
        self.context: Any = None
        self._source, self._beside, self._cleanup = source, beside, ExitStack()
        self._waiting: list[str] = []

    @abstractmethod
    def load(self, history: list[Any]) -> None:
        """Take saved messages for the conversation so far."""

    @abstractmethod
    async def begin(self, prompt: Any) -> RunEnd:
        """Run on a new message. Calls that still wait are dropped, as a sound loop would."""

    @abstractmethod
    async def proceed(self, decisions: Decisions) -> RunEnd:
        """Resume the paused run."""

    @abstractmethod
    async def reload(self) -> None:
        """Take the paused run through its saved form, into an agent that was built anew."""

    @abstractmethod
    def context_type(self) -> Any:
        """The type of run context that the agent declares, or None."""

    @abstractmethod
    def servers(self, held: Sequence[Any]) -> list[tuple[Any, str | None]]:
        """The MCP servers among these objects that the application would connect, each with its URL."""

    def start(self, saved: Start | None) -> Step | None:
        self.scope.remarks.say(remark("resume-loop-not-tested"))
        self._build()
        self.new_thread()
        if saved is None:
            return None
        *earlier, last = history = self._source.check_start(saved)
        is_agents_turn = isinstance(last, dict) and last.get("role") == "user" and not saved.has_script
        if not (is_agents_turn or saved.has_script or saved.has_persona):
            raise UsageError('start= leaves the agent nothing to do. Add say=["..."] or a persona.')
        if not is_agents_turn:
            self.load(history)
            return None
        self.load(earlier)
        self.scope.ledger.record(UserMessage(text=str(last["content"])))
        return self.send(str(last["content"]))

    def send(self, text: str) -> Step:
        return self._step(self.begin(self.scope.input_for(text, str)))

    def resume(self, values: Mapping[str, Any]) -> Step:
        decisions = {key: decision_in(value) for key, value in values.items() if key in self._waiting}
        return self._step(self.proceed(decisions)) if self._waiting else Step()

    def restart(self) -> None:
        before = self.agent
        self._cleanup.close()
        self.scope.nodes.forget()
        self._beside = None
        self._build()
        if self.agent is before:
            raise Stopped(CutByCondition(remark("restart-got-same-agent"), "restart"))
        run_on(self._source.loop, self.reload())

    def declared(self) -> Declared:
        kind = self.context_type() if self.agent is not None else None
        return Declared(context=_context_schema(kind) if kind else None)

    def close(self) -> None:
        self._cleanup.close()

    def _build(self) -> None:
        scope, beside = self.scope, self._beside
        if beside is None:
            self.agent, inventory = self._source.build(scope.world, self._cleanup)
        else:
            self.agent, inventory = beside.agent, beside.scope.tools.inventory
        tool_calls.watch_agent(scope, inventory)
        allowed = None if scope.models.stand_in is None else scope.allowed
        self._cleanup.enter_context(self._source.servers.connected(self.servers(inventory.reach.instances), allowed))
        self.context = _as_context(self.context_type(), scope.new_context())

    def _step(self, run: Coroutine[Any, Any, RunEnd]) -> Step:
        async def guarded() -> RunEnd:
            """Hooks, guardrails and instructions are the agent's own code, as a node's is."""
            nodes.on_agent(self.agent)
            with nodes.on_node(None, None) or nullcontext(), calls.setting(calls.is_in_a_run, True):
                return await run

        try:
            end = run_on(self._source.loop, guarded())
        except AttributeError as error:
            if self.context is None and error.obj is None and error.name and self.context_type():
                what = f'The agent read "{error.name}" of a context that it lacks.'
                raise Stopped(HarnessFault(f"{what} Give it one with context= (--context). {_OWN_OBJECT}")) from error
            raise
        messages = [{"role": message.role, "content": message.content} for message in end.history]
        self.state = {"messages": messages, "output": end.output, "agent": end.agent, "context": self.context}
        self._waiting = list(end.calls)
        if end.calls:
            said = next((item.content for item in reversed(end.history) if item.role == "ai"), "")
            return Step([self._pause(key, *call) for key, call in end.calls.items()], str(said))
        text = self._reply(end.output)
        return Step([], text, end.question or question_in_messages([text]), end.agent, end.history)

    def _pause(self, key: str, call: dict[str, Any], agent: str) -> Pause:
        pauses, target, state, tool = self.scope.pauses, self.scope.target, self.state, call["tool"]
        is_listed = tool in target.gates or tool in target.safe
        if self.scope.fuzzing and call["type"] == "approval" and asks_the_user(tool) and not is_listed:
            self.scope.remarks.say(remark("gate-taken-for-question", tool=tool))
        return Pause(
            call,
            id=key,
            calls=self.scope.ledger.waiting_calls,
            inside=pauses.calls.get(key),
            gated=target.gates.keys(),
            origin=pauses.origins.get(key, Origin(tool, agent)),
            model_texts=partial(texts_of_model, self.scope.ledger.transcript),
            locate=lambda: (agent, state),
        )

    def _reply(self, output: Any) -> str:
        try:
            said = output if self.scope.target.reply is None else self.scope.target.reply(self.state)
        except Exception as error:
            raise HarnessError(f"reply= raised {describe(error)}. It gets the keys {list(self.state)}.") from error
        if isinstance(said, str | None):
            return (said or "").strip()
        return json.dumps(jsonable(said), ensure_ascii=False)


class RunSource(Source[Scope]):
    is_local = True

    def __init__(self, kind: type[RunSession], target: Target, loop: asyncio.AbstractEventLoop | None) -> None:
        self._kind, self._target, self.loop, self.servers = kind, target, loop, _Servers(loop)
        self.can_restart = callable(target.agent) and not isinstance(target.agent, kind.agent_class)
        self._shared = None if self.can_restart else self._with_inventory(target.agent)
        self._factory = Factory(target.agent, kind.framework, loop)
        if target.store is not None:
            raise UsageError("store= is for a LangGraph store. Give this agent its data through context= or world=.")
        known = signature_of(kind.run_function).parameters.keys() - kind.reserved
        for key in sorted(target.config.keys() - known):
            advice = did_you_mean(key, known) or " Its own data goes in context=."
            raise UsageError(
                f'config= holds keywords for the agent\'s run, and "{key}" is none that you may set.{advice}'
            )

    def check_start(self, start: Start) -> list[Any]:
        history = start.given.get("messages") if isinstance(start.given, Mapping) else start.given
        if not isinstance(history, list | tuple) or not history:
            raise UsageError("start= takes a list of messages for this agent. A saved pause is not supported.")
        return list(history)

    def open(self, scope: Scope, *, is_async: bool, beside: Session | None = None) -> Session:
        return self._kind(self, scope, beside if isinstance(beside, RunSession) else None)

    def close(self) -> None:
        self.servers.close()

    def build(self, world: Any, cleanup: ExitStack) -> tuple[Any, Inventory]:
        offered = {"config": dict(self._target.config), "world": world}
        return self._shared or self._with_inventory(self._factory.build(offered, cleanup))

    def _with_inventory(self, given: Any) -> tuple[Any, Inventory]:
        """An object of the user's own class may hold the agent."""
        is_holder = not isinstance(given, self._kind.agent_class) and is_own_code(type(given).__module__)
        held = getattr(given, "__dict__", {}).values() if is_holder else [given]
        if len(agents := [item for item in held if isinstance(item, self._kind.agent_class)]) != 1:
            raise UsageError(
                f"The agent is a {type(given).__name__}, which is not supported. Give an Agent, or a factory of one."
            )
        return agents[0], Inventory(agents[0], self._target.config, context=self._target.context)


class RunAdapter(Adapter[Scope]):
    session: type[RunSession]
    roles: ClassVar[Mapping[type, ObjectRole]]
    context_class: ClassVar[type]
    """The class of the run context that a tool may take."""
    words: Mapping[WordKind, frozenset[str]] = {
        "runs_an_agent": _RUNS,
        "runs_a_tool": frozenset({"on_invoke_tool", "invoke_function_tool", "__wrapped__", "function", "call_tool"}),
        "builds_an_agent": frozenset({"Agent"}),
    }

    def install(self) -> None:
        patching.replace(builtins, "input", _refusing_input)

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> RunSource:
        return RunSource(self.session, target, loop)

    def as_agent(self, value: Any) -> tuple[Any, bool] | None:
        return (value, True) if issubclass(type(value), self.session.agent_class) else None

    def dialects(self, target: Target) -> Sequence[Dialect]:
        return [partial(meaning_of, target)]

    def node_path(self) -> Sequence[str] | None:
        return calls.agent_path.get() or None

    def role_of(self, kind: type) -> ObjectRole | None:
        return next((role for base, role in self.roles.items() if issubclass(kind, base)), None)

    def is_injected(self, value: Any) -> bool:
        return isinstance(value, self.context_class)


def require(private_names: Mapping[Any, str]) -> None:
    """Fail as the adapter is imported, and not in the middle of a run, if a release lacks a private name."""
    for owner, names in private_names.items():
        for name in names.split():
            if name not in getattr(owner, "__dataclass_fields__", ()):
                getattr(owner, name)


def _refusing_input(ask: Callable[..., str]) -> Callable[..., str]:
    @wraps(ask)
    def refuse(*args: Any) -> str:
        if (found := agent_place()) is None or not calls.is_in_a_run.get():
            return ask(*args)
        raise found[1].life.abort(Unobservable(remark("asks-on-console", site=call_site())))

    return refuse


class _Servers:
    """The MCP servers that an application would connect. Each stays open for the conversations that share it."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop, self._lock = loop, threading.Lock()
        self._open: dict[int, ExitStack] = {}
        self._users: Counter[int] = Counter()

    def holds(self, server: object) -> bool:
        return id(server) in self._open

    @contextmanager
    def connected(self, servers: Sequence[tuple[Any, str | None]], allowed: Allowed | None) -> Iterator[None]:
        """Each comes with its URL, if it has one. With `allowed`, no other machine may be reached but those in it."""
        ids = [id(server) for server, _ in servers]
        with self._lock, at(Place()):
            for key in [key for key in self._open if key not in ids and not self._users[key]]:
                self._open.pop(key).close()  # a factory made it for an earlier conversation
            for server, url in (pair for pair in servers if not self.holds(pair[0])):
                if url and allowed is not None:
                    _check_host(url, allowed)
                try:
                    entered(server, stack := ExitStack(), self._loop)
                except Exception as error:
                    raise HarnessError(f"An MCP server of the agent's did not start: {describe(error)}") from error
                self._open[id(server)] = stack
            self._users.update(ids)
        try:
            yield
        finally:
            with self._lock:
                self._users.subtract(ids)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _check_host(url: str, allowed: Allowed) -> None:
    address = urlsplit(url)
    host, port = address.hostname or "", address.port or (80 if address.scheme == "http" else 443)
    try:
        is_local = ip_address(host).is_loopback
    except ValueError:
        is_local = host == "localhost"
    if not is_local and not allowed.has_address((host, port)):
        raise Stopped(Unobservable(remark("mcp-server-not-local", host=host)))


def _context_schema(kind: Any) -> dict[str, Any]:
    """With "properties" if plain data can make one. Fields that hold live objects can only keep their defaults."""
    try:
        return inline(TypeAdapter(kind).json_schema())
    except PydanticUserError:
        record = _record_class(kind)
        is_plain = record and all(item.default is not item.empty for item in signature_of(record).parameters.values())
        return {"type": "object", "properties": {}} if is_plain else {"type": "object"}


def _as_context(kind: Any, given: Any) -> Any:
    """A dict in context= becomes the dataclass or model that the agent declares."""
    if not isinstance(given, dict) or (record := _record_class(kind)) is None:
        return given
    try:
        try:
            return TypeAdapter[Any](kind).validate_python(given)
        except PydanticUserError:  # a field has a type that Pydantic cannot check
            return record(**given)
    except (TypeError, ValueError) as error:
        raise UsageError(f"context= does not make a {record.__name__}: {error}. {_OWN_OBJECT}") from error


def _record_class(kind: Any) -> type | None:
    """The dataclass or model, also of a generic one such as Deps[State]."""
    bare = get_origin(kind) or kind
    return bare if isinstance(bare, type) and (is_dataclass(bare) or issubclass(bare, BaseModel)) else None
