"""Plays the application's own loop: it runs the agent, hands each waiting call to the human, and resumes."""

import asyncio
import builtins
import json
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, is_dataclass
from functools import partial, wraps
from ipaddress import ip_address
from typing import Any, ClassVar, get_origin
from urllib.parse import urlsplit

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from simhuman._util.json_data import inline, jsonable
from simhuman._util.user_code import is_own_code, signature_of
from simhuman.adapters.listing import call_factory, check_built
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import decision_in, meaning_of
from simhuman.dialects.questions import question_in_messages
from simhuman.errors import HarnessError, UsageError, describe, did_you_mean
from simhuman.inspection.inventory import Inventory
from simhuman.pauses import Dialect, Origin, Pause, Question
from simhuman.protocol.adapter import Declared, Session, Step, WordKind
from simhuman.protocol.model import Message
from simhuman.record import CutByCondition, HarnessFault, Stopped, Unobservable
from simhuman.runtime import nodes, patching, tool_calls
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.run_records import call_site
from simhuman.runtime.scope import Place, Scope, agent_place, at
from simhuman.runtime.watchdog import entered, run_on
from simhuman.spec.target import Start, Target
from simhuman.transcript import DecisionKind, UserMessage

Decisions = Mapping[str, tuple[DecisionKind, Any]]
_OWN_LOOP = "simhuman played your application's resume loop, so a fault in your own loop was not seen."
_RUNS = frozenset({"run", "run_sync", "run_streamed", "run_stream", "run_stream_sync", "run_stream_events"})


def schema_of(kind: Any) -> dict[str, Any]:
    """With "properties" if plain data can make one. Fields that hold live objects can only keep their defaults."""
    try:
        return inline(TypeAdapter(kind).json_schema())
    except PydanticUserError:
        record = _record_class(kind)
        is_plain = record and all(item.default is not item.empty for item in signature_of(record).parameters.values())
        return {"type": "object", "properties": {}} if is_plain else {"type": "object"}


def made(kind: Any, given: Any) -> Any:
    if not isinstance(given, dict) or (record := _record_class(kind)) is None:
        return given
    try:
        try:
            return TypeAdapter[Any](kind).validate_python(given)
        except PydanticUserError:  # a field has a type that Pydantic cannot check
            return record(**given)
    except (TypeError, ValueError) as error:
        raise UsageError(f"context= does not make a {record.__name__}: {error}. Give such an object.") from error


def _record_class(kind: Any) -> type | None:
    """The dataclass or model, also of a generic one such as Deps[State]."""
    bare = get_origin(kind) or kind
    return bare if isinstance(bare, type) and (is_dataclass(bare) or issubclass(bare, BaseModel)) else None


class Servers:
    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop, self._lock = loop, threading.Lock()
        self._open: dict[int, ExitStack] = {}
        self._users: Counter[int] = Counter()

    def holds(self, server: object) -> bool:
        return id(server) in self._open

    @contextmanager
    def connected(self, servers: Sequence[tuple[Any, str | None]], scope: Scope) -> Iterator[None]:
        """Each comes with its URL, if it has one."""
        ids = [id(server) for server, _ in servers]
        with self._lock, at(Place()):
            for key in [key for key in self._open if key not in ids and not self._users[key]]:
                self._open.pop(key).close()  # a factory made it for an earlier conversation
            for server, url in (pair for pair in servers if not self.holds(pair[0])):
                _check_local(url, scope)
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


def _check_local(url: str | None, scope: Scope) -> None:
    address = urlsplit(url or "//localhost")
    host, port = address.hostname or "", address.port or (80 if address.scheme == "http" else 443)
    is_local = host == "localhost" or (
        host[:1] in "0123456789:" and host[-1:].isdigit() and ip_address(host).is_loopback
    )
    if scope.models.stand_in is not None and not is_local and not scope.allowed.has_address((host, port)):
        what = f"The agent's MCP server at {host} is on another machine, and was not contacted."
        raise Stopped(Unobservable(f'{what} To let it list its tools, add allow=["{host}"] (--allow).'))


@dataclass
class Rest:
    """Where a run ended. `calls` has the payload of each call that waits, by an id, with the name of its agent."""

    history: Sequence[Message]
    agent: str
    output: Any = None
    calls: dict[str, tuple[dict[str, Any], str]] = field(default_factory=dict)
    question: Question | None = None


class RunSession(ABC):
    """A subclass knows how its framework runs, resumes and saves. `agent` is the one that the suite names."""

    framework: ClassVar[str]
    agent_class: ClassVar[type]
    run_function: ClassVar[Callable[..., Any]]
    """The keys of config= are its keywords, except those that simhuman `sets` itself."""
    sets: ClassVar[frozenset[str]]
    is_async = True

    def __init__(self, source: "RunSource", scope: Scope, beside: "RunSession | None") -> None:
        self.scope, self.steps, self.state = scope, scope.target.limits.steps, dict[str, Any]()
        self.agent: Any = None
        self.context: Any = None
        self._source, self._beside, self._cleanup = source, beside, ExitStack()
        self._waiting: list[str] = []

    @abstractmethod
    def new_thread(self) -> None: ...

    @abstractmethod
    def load(self, history: list[Any]) -> None:
        """Take saved messages for the conversation so far."""

    @abstractmethod
    async def begin(self, prompt: Any) -> Rest:
        """Run on a new message. Calls that still wait are dropped, as a sound loop would."""

    @abstractmethod
    async def proceed(self, decisions: Decisions) -> Rest: ...

    @abstractmethod
    async def reload(self) -> None:
        """Take the paused run through its saved form, into an agent that was built anew."""

    @abstractmethod
    def context_type(self) -> Any: ...

    @abstractmethod
    def servers(self, held: Sequence[Any]) -> list[tuple[Any, str | None]]:
        """The MCP servers among these objects that the application would connect, each with its URL."""

    def start(self, saved: Start | None) -> Step | None:
        self.scope.remarks.note(_OWN_LOOP)
        self._build()
        self.new_thread()
        if saved is None:
            return None
        *earlier, last = history = self._source.check_start(saved)
        is_agents_turn = isinstance(last, dict) and last.get("role") == "user" and not saved.has_script
        if not (is_agents_turn or saved.has_script or saved.has_persona):
            raise UsageError('start= leaves the agent nothing to do. Add say=["..."] or a persona.')
        self.load(earlier if is_agents_turn else history)
        if not is_agents_turn:
            return None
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
        self.scope.tools.nodes.clear()
        self.scope.tools.graphs.clear()
        self._beside = None
        self._build()
        if self.agent is before:
            why = "The agent is built only once. Give a factory that builds it anew each time that it is called."
            raise Stopped(CutByCondition(why, "restart"))
        run_on(self._source.loop, self.reload())

    def declared(self) -> Declared:
        kind = self.context_type() if self.agent is not None else None
        return Declared(context=schema_of(kind) if kind else None)

    def stored(self) -> list[Any]:
        return []

    def gates_near(self, pause: Pause) -> list[str]:
        return []

    def close(self) -> None:
        self._cleanup.close()

    def _build(self) -> None:
        scope, beside = self.scope, self._beside
        self.agent, inventory = (
            (beside.agent, beside.scope.tools.inventory) if beside else self._source.build(scope, self._cleanup)
        )
        tool_calls.watch_agent(scope, inventory)
        self._cleanup.enter_context(self._source.servers.connected(self.servers(inventory.reach.instances), scope))
        self.context = made(self.context_type(), scope.new_context())

    def _step(self, run: Coroutine[Any, Any, Rest]) -> Step:
        async def guarded() -> Rest:
            """Hooks, guardrails and instructions are the agent's own code, as a node's is."""
            nodes.on_agent(self.agent)
            with nodes.on_node(None, None) or ExitStack(), calls.setting(calls.is_in_a_run, True):
                return await run

        try:
            rest = run_on(self._source.loop, guarded())
        except AttributeError as error:
            if self.context is None and error.obj is None and error.name and self.context_type():
                fix = "Give it one with context= (--context)."
                raise Stopped(
                    HarnessFault(f'The agent read "{error.name}" of a context that it lacks. {fix}')
                ) from error
            raise
        messages = [{"role": message.role, "content": message.content} for message in rest.history]
        self.state = {"messages": messages, "output": rest.output, "agent": rest.agent, "context": self.context}
        self._waiting = list(rest.calls)
        if rest.calls:
            said = next((item.content for item in reversed(rest.history) if item.role == "ai"), "")
            return Step([self._pause(key, *call) for key, call in rest.calls.items()], str(said))
        text = self._reply(rest.output)
        return Step([], text, rest.question or question_in_messages([text]), rest.agent, rest.history)

    def _pause(self, key: str, call: dict[str, Any], agent: str) -> Pause:
        tools, state = self.scope.tools, self.state
        return Pause(
            call,
            id=key,
            calls=self.scope.ledger.waiting_calls,
            inside=tools.paused_in.get(key),
            gated=self.scope.target.gates.keys(),
            origin=tools.origins.get(key, Origin(call["tool"], agent)),
            model_texts=partial(texts_of_model, self.scope.ledger.transcript),
            locate=lambda: (agent, state),
        )

    def _reply(self, output: Any) -> str:
        try:
            said = output if self.scope.target.reply is None else self.scope.target.reply(self.state)
        except Exception as error:
            raise HarnessError(f"reply= raised {describe(error)}. It gets the keys {list(self.state)}.") from error
        return (
            said.strip()
            if isinstance(said, str)
            else ""
            if said is None
            else json.dumps(jsonable(said), ensure_ascii=False)
        )


class RunSource:
    is_local = True

    def __init__(self, kind: type[RunSession], target: Target, loop: asyncio.AbstractEventLoop | None) -> None:
        self._kind, self._target, self.loop, self.servers = kind, target, loop, Servers(loop)
        self.can_restart = callable(target.agent) and not isinstance(target.agent, kind.agent_class)
        self._shared = None if self.can_restart else self._with_inventory(target.agent)
        self._lacking_keys: set[str] = set()
        if target.store is not None:
            raise UsageError("store= is for a LangGraph store. Give this agent its data through context= or world=.")
        known = signature_of(kind.run_function).parameters.keys() - kind.sets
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

    def build(self, scope: Scope, cleanup: ExitStack) -> tuple[Any, Inventory]:
        if self._shared is not None:
            return self._shared
        offered = {"config": dict(self._target.config), "world": scope.world}
        built = call_factory(self._target.agent, offered, cleanup, self.loop, self._lacking_keys)
        check_built(self._target.agent, built, self._kind.framework)
        return self._with_inventory(built)

    def _with_inventory(self, given: Any) -> tuple[Any, Inventory]:
        is_holder = not isinstance(given, self._kind.agent_class) and is_own_code(type(given).__module__)
        held = getattr(given, "__dict__", {}).values() if is_holder else [given]
        if len(agents := [item for item in held if isinstance(item, self._kind.agent_class)]) != 1:
            raise UsageError(
                f"The agent is a {type(given).__name__}, which is not supported. Give an Agent, or a factory of one."
            )
        return agents[0], Inventory(agents[0], self._target.config, context=self._target.context)


class RunAdapter:
    session: type[RunSession]
    extensions: frozenset[str] = frozenset()
    words: Mapping[WordKind, frozenset[str]] = {
        "runs_an_agent": _RUNS,
        "runs_a_tool": frozenset({"on_invoke_tool", "invoke_function_tool", "__wrapped__", "function", "call_tool"}),
        "builds_an_agent": frozenset({"Agent"}),
        "hands_over": frozenset(),
        "updates_state": frozenset(),
        "uses_the_store": frozenset(),
    }

    def install(self) -> None:
        patching.replace(builtins, "input", _refusing)

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> RunSource:
        return RunSource(self.session, target, loop)

    def as_agent(self, value: Any) -> tuple[Any, bool] | None:
        return (value, True) if issubclass(type(value), self.session.agent_class) else None

    def dialects(self, target: Target) -> Sequence[Dialect]:
        return [partial(meaning_of, target)]

    def node_path(self) -> Sequence[str] | None:
        return calls.agent_path.get() or None

    def node_functions(self, value: Any) -> None:
        return None

    def is_handoff(self, result: Any) -> bool:
        return False

    def task_id(self) -> None:
        return None

    def is_bookkeeping(self, job: Any) -> bool:
        return False

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        return nullcontext()


def require(owner: Any, *names: str) -> None:
    """Fail as the adapter is imported, and not in the middle of a run, if a release lacks a private name."""
    for name in names:
        if name not in getattr(owner, "__dataclass_fields__", ()):
            getattr(owner, name)


def _refusing(ask: Callable[..., str]) -> Callable[..., str]:
    @wraps(ask)
    def refuse(*args: Any) -> str:
        if (found := agent_place()) is None or not calls.is_in_a_run.get():
            return ask(*args)
        message = (
            f"The agent asks on the console, with input() at {call_site()}. That is not supported: simhuman answers "
            "only the pauses that end a run. Test the agent without that handler, or put that tool in stubs."
        )
        raise found[1].life.abort(Unobservable(message))

    return refuse
