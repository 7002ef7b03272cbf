"""A conversation with a deployed graph, on a thread of its own that is deleted afterwards."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import httpx
from langgraph.types import Command, Interrupt

from simhuman._util import provider_faults
from simhuman._util.json_data import jsonable
from simhuman._util.redaction import remember_secret
from simhuman.adapters.langgraph import inputs, remote_access
from simhuman.adapters.langgraph.dialects.breakpoints import pending_calls
from simhuman.adapters.langgraph.remote_evidence import WEAKER, EventEvidence
from simhuman.adapters.langgraph.session import INTERRUPT, GraphSession
from simhuman.adapters.langgraph.start import read_start
from simhuman.errors import HarnessError, UsageError
from simhuman.intercept.scope import Scope
from simhuman.pauses import Pause, Update
from simhuman.protocol.session import Session, Step
from simhuman.spec.start import Start
from simhuman.spec.target import Remote, Target

T = TypeVar("T")

_OUTAGE = re.compile(r"(?:OpenAI|Anthropic|Google|Model)\w*(?:API|Timeout|Connection)Error|ServerError")
"""A server may show no more of an error than its class."""


class RemoteCrash(Exception):
    """The deployed graph raised."""


class Deployment:
    """A client for a suite's deployed graph. Building one checks that the suite knows what it is asking for."""

    is_local = can_restart = False
    check_start = staticmethod(read_start)

    def __init__(self, remote: Remote, target: Target) -> None:
        if unsafe := [name for name, gate in target.gates.items() if not gate.live]:
            raise UsageError(
                f'Nothing can be stubbed or blocked in a deployed graph, so "{unsafe[0]}" would really run. If that is '
                f'safe at {remote.url}, say so for each gate: Gate("{unsafe[0]}", live=True).'
            )
        if target.stubs or target.store or any(gate.effect or gate.stub is not None for gate in target.gates.values()):
            raise UsageError(
                "stubs=, stub=, effect= and store= cannot reach a deployed graph. Remove them, or run it locally."
            )
        try:
            from langgraph_sdk import get_sync_client
        except ImportError as error:
            raise UsageError('Remote needs the "remote" extra. Install simhuman[remote].') from error
        for secret in filter(None, [remote.api_key, *(remote.headers or {}).values()]):
            remember_secret(secret)
        key: dict[str, Any] = {"api_key": remote.api_key} if remote.api_key else {}
        self.remote, self.client = remote, get_sync_client(url=remote.url, headers=remote.headers, **key)
        remote_access.restrict(self.client.http.client, remote)

    def close(self) -> None:
        self.client.http.client.close()

    def open(self, scope: Scope, *, is_async: bool, beside: Session | None = None) -> Session:
        return RemoteSession(self, scope)

    def call(self, request: Callable[[], T]) -> T:
        """A fault of the server or the network is not the agent's."""
        try:
            return request()
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            raise HarnessError(
                f'The graph "{self.remote.graph}" at {self.remote.url} could not be used: {error}. '
                "Check that the server is up, and the URL, the graph's name and the API key."
            ) from error


class RemoteSession(GraphSession):
    is_async = False

    def __init__(self, deployment: Deployment, scope: Scope) -> None:
        super().__init__(scope)
        self._graph, self._client, self._call = deployment.remote.graph, deployment.client, deployment.call
        self._evidence = EventEvidence(scope)
        self._threads: list[str] = []
        self._saved: Mapping[str, Any] = {}
        self._checkpoints: dict[str, Any] = {}

    def start(self, saved: Start | None) -> Step | None:
        start = None if saved is None else read_start(saved)
        if start is not None and start.next:
            raise UsageError(
                "A deployed graph cannot start at the pause of an export. Name the thread on that server: "
                'start={"configurable": {"thread_id": ...}}.'
            )
        self.scope.remarks.note(WEAKER)
        self.scope.tools.names.update(self.scope.target.gates, self.scope.target.safe)  # a server lists no tools
        if start is not None and start.checkpoint is not None:
            coordinates = start.checkpoint["configurable"]
            copy: Any = self._call(lambda: self._client.threads.copy(coordinates["thread_id"]))
            self._threads.append(copy["thread_id"])
            root = next(self._states())
            if coordinates.get("checkpoint_id") not in (None, root["checkpoint"]["checkpoint_id"]):
                raise UsageError(
                    "A deployed thread can be forked only at its latest checkpoint. Leave out checkpoint_id."
                )
            self._take_up(root["values"])
            waiting = [item for task in root["tasks"] for item in task["interrupts"]]
            return self._rest_at(list(map(_interrupt, waiting))) if root["next"] else None
        self.new_thread()
        return None if start is None else self._begin_from(start)

    def close(self) -> None:
        for thread in self._threads:
            with suppress(httpx.HTTPError, HarnessError):
                self._client.threads.delete(thread)

    def restart(self) -> None:
        raise HarnessError("A deployed graph cannot be restarted from here.")

    def new_thread(self) -> None:
        self._threads.append(self._call(self._client.threads.create)["thread_id"])
        self._replies.state = None

    def _rest(self) -> Step:
        step = super()._rest()
        transcript = self.scope.ledger.transcript
        served = {run.request_id for run in transcript.runs}
        for decision in transcript.decisions if not step.pauses else ():
            if decision.is_yes and decision.tool in self.scope.target.gates and decision.request_id not in served:
                message = f'"{decision.tool}" was approved, but the event stream shows no run of it. Test it locally.'
                self.scope.remarks.doubts.setdefault(decision.tool, message)
        return step

    def _load(self, values: Mapping[str, Any]) -> None:
        self._saved = values  # a new thread has no graph yet, so they go in with the first input

    def _default_input(self, text: str) -> Any:
        if not self.scope.ledger.transcript.replies:
            assistants = self._client.assistants
            found = self._call(lambda: assistants.search(graph_id=self._graph, limit=1))
            schema = found and self._call(lambda: assistants.get_schemas(found[0]["assistant_id"]))["input_schema"]
            if (keys := list((schema or {}).get("properties", ()))) and "messages" not in keys:
                raise UsageError(inputs.misfit_message(keys))
        return {"messages": [{"role": "user", "content": text}]}

    def _stream(self, graph_input: Any) -> None:
        if self._saved:
            history = [*self._saved.get("messages", ()), *graph_input.get("messages", ())]
            graph_input, self._saved = {**self._saved, **graph_input, **({"messages": history} if history else {})}, {}
        if isinstance(graph_input, Command):
            request: dict[str, Any] = {"command": {"resume": jsonable(graph_input.resume)}}
        else:
            request = {"input": jsonable(graph_input)}
        request |= {"config": jsonable(self._base_config()), "context": jsonable(self.scope.new_context())}
        request |= {"on_disconnect": "cancel", "stream_mode": ["updates", "values", "events"]}

        def read() -> None:
            for part in self._client.runs.stream(self._threads[-1], self._graph, **request):
                self._saw_part(part.event, part.data)

        self._evidence.begin()
        self._call(read)
        if not self._evidence.has_ended:
            raise HarnessError(
                "The deployed graph's stream ended before its run did, so what the agent did is not known. Check the "
                "server's log, and the time-outs of any proxy before it."
            )
        self._evidence.rest(self._is_paused)

    def _saw_part(self, mode: str, data: Any) -> None:
        self.scope.life.show()
        if mode in ("error", "events") and data is None:
            return  # the stream was cut after the name of this part
        if mode == "error":
            text = f"{data.get('error')}: {data.get('message')}"
            if provider_faults.named_in(text) is not None or _OUTAGE.match(text):
                raise HarnessError(f"The deployed agent's model is not available ({text}). Check its key and quota.")
            raise RemoteCrash(text)
        if mode == "events":
            self._evidence.saw(data)
        elif mode in ("updates", "values"):
            is_pause = isinstance(data, dict) and INTERRUPT in data
            self._saw(mode, {INTERRUPT: list(map(_interrupt, data[INTERRUPT]))} if is_pause else data)

    def _states(self) -> Iterator[Any]:
        """The thread's state, and then those of its paused subgraphs."""
        level: list[Any] = [self._call(lambda: self._client.threads.get_state(self._threads[-1], subgraphs=True))]
        while level:
            yield from level
            inner = (task.get("state") or {} for state in level for task in state["tasks"])
            level = [state for state in inner if state.get("next")]

    def _breakpoints(self) -> list[Pause]:
        *_, state = self._states()
        if not state["next"] or self._interrupts:
            return []
        self._checkpoints["breakpoint"] = state["checkpoint"]
        place, calls = (state["next"][0], state["values"]), pending_calls(state["values"])
        return [Pause(None, id="breakpoint", breakpoint=True, calls=calls, locate=lambda: place)]

    def _locate(self, interrupt_id: str) -> tuple[str, Any]:
        node, values = "", dict[str, Any]()
        for state in self._states():
            for task in state["tasks"]:
                if any(interrupt["id"] == interrupt_id for interrupt in task["interrupts"]):
                    node, self._checkpoints[interrupt_id] = task["name"], state["checkpoint"]
                    values = values | state["values"] if isinstance(state["values"], dict) else values
        return node, values

    def _update(self, pause: Pause, update: Update) -> None:
        if not pause.breakpoint:
            self._locate(pause.id)
        checkpoint, values = self._checkpoints.get(pause.id), jsonable(update.values)
        update_state = partial(self._client.threads.update_state, self._threads[-1], values)
        self._call(lambda: update_state(as_node=update.as_node, checkpoint=checkpoint))


def _interrupt(data: dict[str, Any]) -> Interrupt:
    schema = {"response_schema": data["response_schema"]} if data.get("response_schema") else {}
    return Interrupt(data["value"], data["id"], **schema)
