"""What local and deployed graphs share: turning a stream into steps, and answers into resume commands."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from simhuman.adapters.langchain.messages import message_of
from simhuman.adapters.langgraph.checkpoints import GraphStart, read_start
from simhuman.adapters.langgraph.dialects import pending_calls
from simhuman.adapters.langgraph.replies import Replies
from simhuman.endings import HarnessFault
from simhuman.errors import HarnessError
from simhuman.findings import remark
from simhuman.pauses import Origin, Pause, Update
from simhuman.protocol.adapter import Session, Step
from simhuman.protocol.model import Message
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.pauses import came_to_rest
from simhuman.runtime.place import Place, at
from simhuman.runtime.scope import Scope
from simhuman.spec.target import Start
from simhuman.transcript import ModelOutput, UserMessage

INTERRUPT = "__interrupt__"


class GraphSession(Session):
    """One conversation with a LangGraph graph."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.steps = scope.target.limits.steps
        self._replies = Replies(scope)
        self._pauses: dict[str, Pause] = {}
        self._interrupts: dict[str, Interrupt] = {}
        self._is_paused = self._has_run = self._began_at_rest = False
        self._last_node: str | None = None

    @property
    def state(self) -> Any:
        return self._replies.state

    def start(self, saved: Start | None) -> Step | None:
        start = None if saved is None else read_start(saved)
        self._open(start)
        if start is None:
            return None
        step = self._begin_at_pause(start) if start.may_be_paused else self._begin_from(start)
        self._began_at_rest = not self._has_run and not (step and step.pauses)
        return step

    def close(self) -> None:
        # Only now is it certain that the user will say nothing.
        if self._began_at_rest and not self.scope.ledger.transcript.of(UserMessage):
            self.scope.remarks.say(remark("no-turn-played"))

    def send(self, text: str) -> Step:
        self._replies.start_turn()
        with at(Place(self.scope, "persona")):  # input= is the suite's code, and not the agent's
            graph_input = self.scope.input_for(text, self._default_input)
        self._check_input(graph_input)
        return self._advance(graph_input)

    def resume(self, values: Mapping[str, Any]) -> Step:
        answers = {}
        for pause_id, value in values.items():
            pause = self._pauses.get(pause_id)
            if pause is not None and isinstance(value, Update):
                self._apply(pause, value)
            elif pause is None or not pause.breakpoint:
                answers[pause_id] = value
        return self._advance(Command(resume=answers) if answers else None)

    @abstractmethod
    def _open(self, start: GraphStart | None) -> None:
        """Get the agent and a thread ready."""

    @abstractmethod
    def _begin_at_pause(self, start: GraphStart) -> Step | None:
        """Go on from a checkpoint, or from saved values that are paused."""

    @abstractmethod
    def _load(self, values: Mapping[str, Any]) -> None:
        """Make saved values the state that the first turn finds."""

    @abstractmethod
    def _default_input(self, text: str) -> Any: ...

    @abstractmethod
    def _stream(self, graph_input: Any) -> None:
        """Run the graph until it pauses or ends, and hand each part of its updates and values streams to `_saw`."""

    @abstractmethod
    def _breakpoints(self) -> list[Pause]: ...

    @abstractmethod
    def _locate(self, interrupt_id: str) -> tuple[str, Any]: ...

    @abstractmethod
    def _update(self, pause: Pause, update: Update) -> None: ...

    def _check_input(self, graph_input: Any) -> None:
        """Refuse an input that the graph would silently drop."""

    def _base_config(self) -> dict[str, Any]:
        """The suite's config. Keys that a RunnableConfig does not have, such as user_id, are configurable ones."""
        given = self.scope.target.config
        own = {name: value for name, value in given.items() if name in RunnableConfig.__annotations__}
        loose = {name: value for name, value in given.items() if name not in own}
        return {"recursion_limit": self.steps, **own, "configurable": {**loose, **given.get("configurable", {})}}

    def _begin_from(self, start: GraphStart) -> Step | None:
        """Load saved values, and run on them if it is the agent's turn."""
        values = copy.deepcopy(dict(start.values or {}))
        messages = values.get("messages", [])
        if start.is_input:
            said = [message.text for message in messages if message.type == "human"]
            self.scope.ledger.record(UserMessage(text=said[-1] if said else "(the saved state)"))
            return self._advance(values)
        self._load(values)
        self._take_state(values)
        question = self._replies.question(messages[-1].text) if messages else None
        return None if question is None else Step(question=question)

    def _take_state(self, state: Any) -> None:
        """Go on from a saved state. Its text is not new, and its pending calls count as proposed."""
        self._replies.state = state
        self._replies.start_turn()
        if calls := pending_calls(state):
            self.scope.ledger.record(ModelOutput(calls=calls))

    def _rest_at(self, interrupts: list[Interrupt]) -> Step:
        self._interrupts, self._is_paused = {interrupt.id: interrupt for interrupt in interrupts}, True
        return self._rest()

    def _saw(self, mode: str, chunk: Any) -> None:
        self.scope.life.note_progress()
        if self.scope.life.status != "live":
            raise self.scope.life.abort(HarnessFault("The conversation has ended."))
        if isinstance(chunk, dict) and INTERRUPT in chunk:
            self._is_paused = True
            self._interrupts.update((interrupt.id, interrupt) for interrupt in chunk[INTERRUPT])
        else:
            self._replies.saw(mode, chunk)
            if mode == "updates" and isinstance(chunk, dict):
                self._last_node = next((name for name in chunk if not name.startswith("__")), self._last_node)

    def _advance(self, graph_input: Any) -> Step:
        self._interrupts, self._is_paused, self._has_run = {}, False, True
        self._stream(graph_input)
        return self._rest()

    def _rest(self) -> Step:
        came_to_rest(self.scope, self._interrupts)
        pauses = [self._pause(interrupt) for interrupt in self._interrupts.values()]
        graphs = self.scope.tools.inventory.reach.graphs
        has_breakpoints = any(graph.interrupt_before_nodes or graph.interrupt_after_nodes for graph in graphs)
        if self._is_paused and (has_breakpoints or not pauses):
            pauses += self._breakpoints()
        # Parallel pauses arrive in the order in which their threads happened to finish.
        pauses.sort(key=self._order)
        self._pauses = {pause.id: pause for pause in pauses}
        if pauses:
            return Step(pauses, self._replies.preface())
        if not self._replies.is_findable and "no-reply" not in self.scope.target.ignore:
            self.scope.remarks.say(remark("reply-not-found", keys=list(self.state)))
        reply = self._replies.reply().strip()
        question = self._replies.question(reply)
        return Step([], reply or (question.text if question else ""), question, self._last_node, self._history())

    def _history(self) -> list[Message]:
        held = self.state.get("messages") if isinstance(self.state, Mapping) else None
        items = held if isinstance(held, list) else []
        has_an_error = any(isinstance(item, ToolMessage) and item.status == "error" for item in items)
        return [message_of(item) for item in items if isinstance(item, BaseMessage)] if has_an_error else []

    def _pause(self, interrupt: Interrupt) -> Pause:
        return Pause(
            interrupt.value,
            getattr(interrupt, "response_schema", None),
            id=interrupt.id,
            calls=self.scope.ledger.waiting_calls,
            inside=self.scope.pauses.calls.get(interrupt.id),
            gated=self.scope.target.gates.keys(),
            origin=self.scope.pauses.origins.get(interrupt.id, Origin()),
            model_texts=partial(texts_of_model, self.scope.ledger.transcript),
            locate=partial(self._locate, interrupt.id),
        )

    def _order(self, pause: Pause) -> tuple[int, str]:
        """By the model's order of the calls that the pauses are about, and then by their text."""
        if len(self._interrupts) < 2:
            return 0, ""
        text = repr(pause.value)
        models = (event for event in reversed(self.scope.ledger.transcript.events) if event.type == "model")
        calls = next((event.calls for event in models if event.calls), [])
        for index, call in enumerate(calls):
            if call == pause.inside or (repr(call.tool) in text and repr(call.args) in text):
                return index, text
        return len(calls), text

    def _apply(self, pause: Pause, update: Update) -> None:
        try:
            self._update(pause, update)
        except Exception as error:
            if type(error).__name__ != "InvalidUpdateError":
                raise  # the agent's own reducer or router
            raise HarnessError(f"The graph refused {update}: {error}. Fix the dialect's Update.") from error
