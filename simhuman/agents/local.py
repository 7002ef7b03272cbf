"""A conversation with a graph in this process, on a checkpointer and a store of its own."""

import copy
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, cast

import langgraph.types
from langchain_core.runnables import RunnableConfig
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from simhuman.agents import forking, inputs, source, storage, witness
from simhuman.agents.dialects.breakpoints import MessagesUpdate, pending_calls
from simhuman.agents.inventory import Inventory
from simhuman.agents.protocol import Step, Stopped
from simhuman.agents.reach import Reach, reach
from simhuman.agents.scope import Scope
from simhuman.agents.session import GraphSession
from simhuman.agents.snapshots import Frame, is_at_breakpoint, paused_frames
from simhuman.agents.source import Graph
from simhuman.agents.watchdog import run_on, shared_loop
from simhuman.errors import HarnessError, UsageError, describe, did_you_mean
from simhuman.pauses import Pause, Update
from simhuman.start import Start

if TYPE_CHECKING:
    from simhuman.agents.agent import Agent


class LocalSession(GraphSession):
    """`is_async` forces the graph's async API. Otherwise that is used only where the graph has no sync one."""

    def __init__(self, agent: "Agent", scope: Scope, *, is_async: bool) -> None:
        super().__init__(scope, agent.long_lived)
        self.is_async = is_async
        self._agent = agent
        self._cleanup = ExitStack()
        self._frames: dict[str, Frame] = {}
        self._graph: Graph
        self._config: RunnableConfig
        self._context = copy.copy(scope.target.context)

    def open(self, start: Start | None) -> Step | None:
        self.new_thread()
        if isinstance(self._agent.source, Pregel) and self.scope.target.store is None:
            self._build()  # none of the user's code runs, so this needs no thread
        else:
            self._guarded(self._build)
        if start is None:
            return None
        return self._begin_from(start) if start.checkpoint is None else self._begin_at_checkpoint(start)

    def close(self) -> None:
        if self.scope.status == "live" and vars(self._cleanup)["_exit_callbacks"]:
            with suppress(Stopped):
                self._guarded(self._cleanup.close)
        elif self.scope.status == "abandoned" and self.is_async:
            shared_loop.replace_if_blocked()

    def new_thread(self) -> None:
        self._config = cast(RunnableConfig, self._base_config())
        self._config["configurable"]["thread_id"] = str(uuid.uuid4())
        self._replies.state = None

    def _build(self) -> None:
        scope, agent, saver, store = self.scope, self._agent, InMemorySaver(), self._make_store()
        storage.adopt(scope, saver, saver)
        storage.adopt(scope, store, store)
        if isinstance(agent.source, Pregel):
            graph, inventory = agent.source, agent.inventory
        else:
            offered = {"config": self._config, "checkpointer": saver, "store": store}
            graph = source.build(agent.source, offered, self._cleanup, agent.loop)
            inventory = Inventory(graph, scope.target.config, scope.target.context)
        witness.watch_agent(scope, inventory)
        agent.met(inventory)
        storage.adopt(scope, vars(graph)["store"], store)
        self._graph, self._own_saver = copy.copy(graph), vars(graph)["checkpointer"]
        vars(self._graph).update(checkpointer=saver, store=store, cache=graph.cache and InMemoryCache())
        self.is_async = self.is_async or inventory.is_async_only
        own_limit = (graph.config or {}).get("recursion_limit", self.steps)
        self.steps = self._config["recursion_limit"] = scope.target.config.get(
            "recursion_limit", min(own_limit, self.steps)
        )

    def _begin_at_checkpoint(self, start: Start) -> Step | None:
        saved, holder = cast(RunnableConfig, start.checkpoint), start.saver or self._own_saver
        saver, thread = vars(self._graph)["checkpointer"], self._config["configurable"]["thread_id"]
        is_forked = isinstance(holder, BaseCheckpointSaver) and forking.fork(holder, saved, saver, thread)
        if not is_forked and start.snapshot is None:
            raise UsageError(
                f'start= names the thread "{saved["configurable"]["thread_id"]}", which the agent\'s checkpointer '
                "does not hold. Say where it is: start=(checkpointer, config)."
            )
        if not is_forked:  # a snapshot still has the root graph's values and the nodes that were next
            forking.seed(saver, thread, start.snapshot.values, start.snapshot.next)
        snapshot = self._graph.get_state(self._config)
        self._take_up(snapshot.values)
        if snapshot.interrupts or (start.snapshot is not None and start.snapshot.interrupts):
            return self._advance(None)  # the paused nodes start again and ask afresh, since their answers are gone
        frames = self._paused_frames()
        if snapshot.next and not any(is_at_breakpoint(frame, frames) for frame in frames):
            raise UsageError(
                f'start= is a checkpoint in mid-turn, before "{snapshot.next[0]}". Use one that is paused.'
            )
        return self._rest_at([]) if snapshot.next else None

    def _load(self, values: Mapping[str, Any]) -> None:
        if unknown := sorted(values.keys() - self._graph.channels.keys()):
            advice = did_you_mean(unknown[0], self._graph.channels) or " Remove it."
            raise UsageError(f'start= has the key "{unknown[0]}", which the graph\'s state does not have.{advice}')
        forking.seed(vars(self._graph)["checkpointer"], self._config["configurable"]["thread_id"], values)

    def _make_store(self) -> BaseStore:
        try:
            store = (self.scope.target.store or InMemoryStore)()
        except Exception as error:
            raise HarnessError(f"store= raised {describe(error)}. It is called with no arguments.") from error
        if not isinstance(store, BaseStore):
            raise UsageError(f"store= returned a {type(store).__name__}. Return a store, such as InMemoryStore().")
        return store

    def _default_input(self, text: str) -> Any:
        return inputs.default_input(self._graph, text)

    def _stream(self, graph_input: Any) -> None:
        # Only the last checkpoint of each run is ever read, and writing just that one saves a quarter of the time.
        options: dict[str, Any] = {"stream_mode": ["updates", "values"], "durability": "exit", "context": self._context}

        async def stream_async() -> None:
            async for mode, chunk in self._graph.astream(graph_input, self._config, **options):
                self._saw(mode, chunk)

        try:
            if self.is_async:
                run_on(self._agent.loop, stream_async())
            else:
                for mode, chunk in self._graph.stream(graph_input, self._config, **options):
                    self._saw(mode, chunk)
        except Exception as error:
            if (missing := self._missing_input_key(error)) is not None:
                raise HarnessError(inputs.misfit_message(inputs.input_keys(self._graph), missing)) from error
            raise

    def _missing_input_key(self, error: Exception) -> str | None:
        """The input key whose absence made the agent fail before it did anything else."""
        if self.scope.target.input is not None or len(self.scope.ledger.transcript.events) > 1:
            return None
        if type(error).__name__ == "ValidationError":
            absent = [item["loc"][0] for item in error.errors() if item["type"] == "missing"]  # type: ignore[attr-defined]
        else:
            absent = list(error.args) if isinstance(error, KeyError) else []
        return next((key for key in inputs.input_keys(self._graph) if key in absent and key != "messages"), None)

    def _paused_frames(self) -> list[Frame]:
        return paused_frames(self._graph, self._config, self.scope.inventory.reach.graphs)

    def _breakpoints(self) -> list[Pause]:
        frames = self._paused_frames()
        waiting = [frame for frame in frames if is_at_breakpoint(frame, frames)]
        if not waiting and not self._interrupts and frames[-1].snapshot.next:
            raise HarnessError(
                f'The agent waits at a static breakpoint somewhere inside "{frames[-1].snapshot.next[0]}", in a graph '
                "that is built on the fly and cannot be inspected. Compile that graph once, outside the node or tool."
            )
        self._frames = {f"breakpoint-{number}": frame for number, frame in enumerate(waiting)}
        return [self._breakpoint(pause_id, frame) for pause_id, frame in self._frames.items()]

    def _breakpoint(self, pause_id: str, frame: Frame) -> Pause:
        calls = pending_calls(frame.snapshot.values)
        runners = [node for node in frame.snapshot.next if calls and self._runs_tools(frame.graph, node)]
        place = ([*runners, *frame.snapshot.next][0], frame.state)
        return Pause(None, id=pause_id, breakpoint=True, calls=calls if runners else (), locate=lambda: place)

    def _runs_tools(self, graph: Graph, node: str) -> bool:
        """A node that reaches no tool, in a graph that has a ToolNode elsewhere, is there for something else."""
        tool_nodes = [name for name, other in graph.nodes.items() if hasattr(other.bound, "tools_by_name")]
        return not tool_nodes or node in tool_nodes or bool(_node_reach(graph, node).tools)

    def _frame_of(self, pause_id: str) -> tuple[Frame, str]:
        if pause_id in self._frames:
            return self._frames[pause_id], self._frames[pause_id].snapshot.next[0]
        frames = self._paused_frames()
        for frame in frames:
            for task in frame.snapshot.tasks:
                if any(interrupt.id == pause_id for interrupt in task.interrupts):
                    return frame, task.name
        return frames[-1], next(iter(frames[-1].snapshot.next), "")

    def _locate(self, interrupt_id: str) -> tuple[str, Any]:
        frame, node = self._frame_of(interrupt_id)
        return node, frame.state

    def _gates_near(self, pause: Pause) -> list[str]:
        frame, node = self._frame_of(pause.id)
        found = _node_reach(frame.graph, node)
        names = {tool.name for tool in found.tools}
        return [
            name for name in self.scope.target.gates if name in names or self.scope.effects.get(name) in found.functions
        ]

    def _update(self, pause: Pause, update: Update) -> None:
        frame, _ = self._frame_of(pause.id)
        values = _fit(update, frame) if isinstance(update, MessagesUpdate) else update.values
        if self.is_async:
            run_on(self._agent.loop, frame.owner.aupdate_state(frame.config, values, as_node=update.as_node))
        else:
            frame.owner.update_state(frame.config, values, as_node=update.as_node)


def _node_reach(graph: Graph, node: str) -> Reach:
    return reach([getattr(graph.nodes.get(node), "bound", None)], whole=False)


def _fit(update: MessagesUpdate, frame: Frame) -> Mapping[str, Any]:
    """The update in the form that the state's reducer needs: `add_messages`, an appending one, or none."""
    [(key, changed)] = update.values.items()
    reducer = getattr(frame.graph.channels[key], "operator", None) or getattr(
        frame.graph.channels[key], "reducer", None
    )
    if reducer is None:
        return {key: update.whole}
    if update.as_node is not None or getattr(reducer, "__name__", "") not in ("add", "concat", "iadd", "<lambda>"):
        return {key: changed}
    if not hasattr(langgraph.types, "Overwrite"):
        raise HarnessError(f'"{key}" only appends, so a pending call cannot be edited. Upgrade LangGraph.')
    return {key: langgraph.types.Overwrite(update.whole)}
