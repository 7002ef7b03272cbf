"""A conversation with a graph in this process, on a checkpointer and a store of its own."""

import asyncio
import copy
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from simhuman.adapters.langchain.tools import find_by_name, watch_middleware
from simhuman.adapters.langgraph import checkpoints, loading, storage
from simhuman.adapters.langgraph.checkpoints import Frame, GraphStart, read_start
from simhuman.adapters.langgraph.dialects import MessagesUpdate
from simhuman.adapters.langgraph.loading import Graph, input_keys
from simhuman.adapters.langgraph.replies import ReplyKey
from simhuman.adapters.langgraph.session import GraphSession
from simhuman.adapters.listing import Factory
from simhuman.endings import CutByCondition, MissingInput, Stopped
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.findings import remark
from simhuman.inspection.inventory import Inventory
from simhuman.pauses import Pause, Update
from simhuman.protocol.adapter import Declared, Session, Source, Step
from simhuman.runtime import nodes, tool_calls
from simhuman.runtime.scope import Scope
from simhuman.runtime.watchdog import run_on, shared_loop
from simhuman.spec.target import Target


class LocalSession(GraphSession):
    def __init__(self, source: "GraphSource", scope: Scope, beside: "LocalSession | None", *, is_async: bool) -> None:
        super().__init__(scope)
        self.is_async = is_async
        self._source, self._beside, self._cleanup = source, beside, ExitStack()
        self.built: Graph
        """The graph as the agent gave it."""
        self._graph: Graph
        self._config: RunnableConfig
        self._reply_key: ReplyKey | None = None
        self._at_breakpoints: dict[str, Frame] = {}
        self._context: Any = None

    def _open(self, start: GraphStart | None) -> None:
        self.new_thread()
        if self._beside is None:
            self._build(*self._make_storage())
        else:
            storage.share(self._beside.scope, self.scope)
            self._build(self._beside._saver, self._beside._store)
        self._replies.is_returned = self._graph.output_channels == END
        if path := self.scope.target.reply_key:
            self._reply_key = ReplyKey(path, self._graph, self.scope.tools.inventory.reach)
            self._reply_key.check_declared()

    def close(self) -> None:
        super().close()
        if self.scope.life.status == "live":
            self._cleanup.close()
        elif self.is_async:
            shared_loop.replace_if_blocked()

    def stored(self) -> list[Any]:
        if not self._has_run:
            return []
        limit = 1000  # some databases refuse a limit that is far above what they hold
        while len(items := self._store.search((), limit=limit)) == limit:
            limit *= 10
        return [[item.namespace, item.key, item.value] for item in items]

    def declared(self) -> Declared:
        return loading.declared(self.built) if hasattr(self, "built") else Declared()

    def new_thread(self) -> None:
        self._config = cast(RunnableConfig, self._base_config())
        self._thread = self._config["configurable"]["thread_id"] = str(uuid.uuid4())
        self._replies.state = None

    def restart(self) -> None:
        before = self.built
        self._cleanup.close()
        storage.keep_for_restart(self.scope)
        self.scope.nodes.forget()
        self._build(self._saver, self._store)
        if self.built is before:
            raise Stopped(CutByCondition(remark("restart-got-same-agent"), "restart"))
        if any(pause.breakpoint for pause in self._pauses.values()):
            self._breakpoints()  # an update goes to the new graph

    def _build(self, saver: InMemorySaver, store: BaseStore) -> None:
        scope = self.scope
        storage.redirect(scope, saver, saver)
        storage.redirect(scope, store, store)
        self._context = scope.new_context()
        offered = {"config": self._config, "checkpointer": saver, "store": store, "context": self._context}
        offered["world"] = scope.world
        graph = self.built = self._source.build(scope, offered, self._cleanup, self._beside)
        self._graph, self._own_saver, own_store = copy.copy(graph), vars(graph)["checkpointer"], vars(graph)["store"]
        if isinstance(self._own_saver, BaseCheckpointSaver):
            saver.serde = self._own_saver.serde
        if own_store is not store:
            store = storage.indexed_like(own_store, store, scope.models)
            storage.redirect(scope, offered["store"], store)
            storage.redirect(scope, own_store, store)
        self._saver, self._store = saver, store
        vars(self._graph).update(checkpointer=saver, store=store)
        self.is_async = self.is_async or _is_async_only(scope.tools.inventory)
        own_limit = min((graph.config or {}).get("recursion_limit", self.steps), self.steps)
        self.steps = self._config["recursion_limit"] = scope.target.config.get("recursion_limit", own_limit)

    def _rest(self) -> Step:
        step = super()._rest()
        if self._reply_key is not None and not step.pauses:
            self._reply_key.check_written(self.state)
        return step

    def _begin_at_pause(self, start: GraphStart) -> Step | None:
        if start.checkpoint is None:
            self._check_saved(start.values or {}, start.next)
        if start.checkpoint is None or not self._fork(start):
            checkpoints.seed(self._saver, self._thread, start.values or {}, start.next)
        snapshot = self._graph.get_state(self._config)
        self._take_state(snapshot.values)
        if snapshot.interrupts or start.is_interrupted:
            return self._advance(None)  # the paused nodes start again and ask afresh, since their answers are gone
        if snapshot.next and not self._breakpoints(is_expected=False):
            raise UsageError(
                f'start= is a checkpoint in mid-turn, before "{snapshot.next[0]}". Use one that is paused.'
            )
        return self._rest_at([]) if snapshot.next else None

    def _fork(self, start: GraphStart) -> bool:
        """Copy the start's checkpoint to this thread. Returns False if only its values are left."""
        saved, holder, saver = cast(RunnableConfig, start.checkpoint), start.saver or self._own_saver, self._saver
        if isinstance(holder, BaseCheckpointSaver):
            if not isinstance(self._own_saver, BaseCheckpointSaver) or self._own_saver is saver:
                saver.serde = holder.serde  # the only sign of how this agent is stored in production
            try:
                if checkpoints.fork(holder, saved, saver, self._thread):
                    return True
            except Exception as error:
                raise HarnessError(f"The checkpointer of start= could not be read: {describe(error)}") from error
        if start.values is None:
            raise UsageError(
                f'start= names the thread "{saved["configurable"]["thread_id"]}", which the agent\'s checkpointer '
                "does not hold. Say where it is: start=(checkpointer, config)."
            )
        return False

    def _load(self, values: Mapping[str, Any]) -> None:
        self._check_saved(values, ())
        checkpoints.seed(self._saver, self._thread, values)

    def _check_saved(self, values: Mapping[str, Any], next_nodes: tuple[str, ...]) -> None:
        if unknown := [node for node in next_nodes if node not in self._graph.nodes]:
            raise UsageError(
                f'start= waits at the node "{unknown[0]}", which this graph does not have. Export a thread of this '
                "graph, or start from the messages before the pause."
            )
        if unknown := sorted(values.keys() - self._graph.channels.keys()):
            advice = f"Give a dict with its own keys: {', '.join(loading.state_keys(self._graph))}."
            raise UsageError(f'start= fills the key "{unknown[0]}", which the graph\'s state does not have. {advice}')

    def _make_storage(self) -> tuple[InMemorySaver, BaseStore]:
        scope, served = self.scope, self._source.served
        store = storage.store_for(scope.target, scope.world, scope.models)
        if not isinstance(store, InMemoryStore):
            scope.allowed = scope.allowed.with_world(store)  # a real one, which store= asked for
        if served is None:
            return InMemorySaver(), store
        saver = InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=served.pickles))
        return saver, storage.indexed_as_declared(served.index, served.folder, store, scope.models)

    def _check_input(self, graph_input: Any) -> None:
        loading.check_keys(self._graph, graph_input)

    def _default_input(self, text: str) -> Any:
        return loading.default_input(self._graph, text)

    def _stream(self, graph_input: Any) -> None:
        options: dict[str, Any] = {"stream_mode": ["updates", "values"], "context": self._context}

        async def stream_async() -> None:
            async for mode, chunk in self._graph.astream(graph_input, self._config, **options):
                self._saw(mode, chunk)

        try:
            with nodes.between_nodes():
                if self.is_async:
                    run_on(self._source.loop, stream_async())
                else:
                    for mode, chunk in self._graph.stream(graph_input, self._config, **options):
                        self._saw(mode, chunk)
        except Exception as error:
            if (missing := self._missing_input_key(error)) is not None:
                message = loading.misfit_message(input_keys(self._graph), missing)
                raise self.scope.life.abort(MissingInput(message, missing)) from error
            raise

    def _missing_input_key(self, error: Exception) -> str | None:
        """The input key whose absence made the agent fail before it did anything else."""
        if self.scope.target.input is not None or len(self.scope.ledger.transcript.events) > 1:
            return None
        if type(error).__name__ == "ValidationError":
            absent = [item["loc"][0] for item in error.errors() if item["type"] == "missing"]  # type: ignore[attr-defined]
        else:
            absent = list(error.args) if isinstance(error, KeyError) else []
        return next((key for key in input_keys(self._graph) if key in absent and key != "messages"), None)

    def _frames(self) -> list[Frame]:
        return checkpoints.paused_frames(self._graph, self._config, self.scope.tools.inventory.reach.graphs)

    def _breakpoints(self, *, is_expected: bool = True) -> list[Pause]:
        frames = self._frames()
        waiting = [frame for frame in frames if frame.is_at_breakpoint(frames)]
        if is_expected and not self._interrupts and not waiting and frames[-1].snapshot.next:
            raise HarnessError(
                f'The agent waits at a static breakpoint somewhere inside "{frames[-1].snapshot.next[0]}", in a graph '
                "that is built on the fly and cannot be inspected. Compile that graph once, outside the node or tool."
            )
        self._at_breakpoints = {f"breakpoint-{number}": frame for number, frame in enumerate(waiting)}
        return [frame.breakpoint(pause_id) for pause_id, frame in self._at_breakpoints.items()]

    def _find(self, pause_id: str) -> tuple[Frame, str]:
        """The innermost graph that holds a pause, and the node there."""
        if (frame := self._at_breakpoints.get(pause_id)) is not None:
            return frame, frame.snapshot.next[0]
        frames = self._frames()
        for frame in frames:
            for task in frame.snapshot.tasks:
                if any(interrupt.id == pause_id for interrupt in task.interrupts):
                    return frame, task.name
        return frames[-1], next(iter(frames[-1].snapshot.next), "")

    def _locate(self, interrupt_id: str) -> tuple[str, Any]:
        frame, node = self._find(interrupt_id)
        return node, frame.state

    def gates_near(self, pause: Pause) -> list[str]:
        frame, node = self._find(pause.id)
        found, effects = frame.reach_of(node), self.scope.tools.effects
        names = {tool.name for tool in found.tools}
        return [name for name in self.scope.target.gates if name in names or effects.get(name) in found.functions]

    def _update(self, pause: Pause, update: Update) -> None:
        frame, _ = self._find(pause.id)
        values = frame.fitted(update) if isinstance(update, MessagesUpdate) else update.values
        if self.is_async:
            run_on(self._source.loop, frame.owner.aupdate_state(frame.config, values, as_node=update.as_node))
        else:
            frame.owner.update_state(frame.config, values, as_node=update.as_node)


def node_functions(value: Any) -> list[Any] | None:
    """The sync and the async function of a node."""
    return [vars(value)["func"], vars(value)["afunc"]] if type(value).__name__ == "RunnableCallable" else None


def _is_async_only(inventory: Inventory) -> bool:
    halves = [found for item in inventory.reach.instances if (found := node_functions(item))]
    halves += [[vars(tool.native).get(name) for name in ("func", "coroutine")] for tool in inventory.reach.tools]
    graph_nodes = (node for graph in inventory.reach.graphs for node in getattr(graph, "nodes", {}).values())
    has_timeout = any(getattr(node, "timeout", None) is not None for node in graph_nodes)  # the sync runner refuses one
    return has_timeout or any(sync is None and coroutine is not None for sync, coroutine in halves)


class GraphSource(Source[Scope]):
    """A graph or a factory of one. Async code runs on `loop`, or on a shared one."""

    is_local = True
    check_start = staticmethod(read_start)

    def __init__(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> None:
        self._target, self.loop = target, loop
        self.served = target.agent if isinstance(target.agent, loading.Served) else None
        self._agent = loading.graph_or_factory(self.served.agent if self.served else target.agent)
        self._factory = None if isinstance(self._agent, Pregel) else Factory(self._agent, "langgraph", loop)
        self.can_restart = self._factory is not None
        self._found_by_name: set[str] = set()
        self._searched: set[str] = set()

    def open(self, scope: Scope, *, is_async: bool, beside: Session | None = None) -> Session:
        return LocalSession(self, scope, beside if isinstance(beside, LocalSession) else None, is_async=is_async)

    def build(self, scope: Scope, offered: dict[str, Any], cleanup: ExitStack, beside: LocalSession | None) -> Graph:
        """A graph whose tools are watched. Two users share one, unless its factory builds it for a thread's config."""
        if self._factory is None:
            graph, inventory = cast(Graph, self._agent), self._shared_inventory
        elif beside is not None and not self._factory.takes_config:
            graph, inventory = beside.built, beside.scope.tools.inventory
        else:
            graph = loading.compiled(self._factory.build(offered, cleanup))
            inventory = self._inventory_of(graph)
        tool_calls.watch_agent(scope, inventory)
        watch_middleware(inventory, self._target.gates.values())
        if unseen := self._target.gates.keys() - scope.tools.names - scope.tools.effects.keys() - self._searched:
            for tool in find_by_name(unseen):
                tool_calls.watch(tool)
                self._found_by_name.add(tool.name)
            self._searched |= unseen
        scope.tools.found_by_name = self._found_by_name
        return graph

    @cached_property
    def _shared_inventory(self) -> Inventory:
        return self._inventory_of(self._agent)

    def _inventory_of(self, graph: object) -> Inventory:
        return Inventory(graph, self._target.config, context=self._target.context)
