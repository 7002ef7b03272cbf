"""A conversation with a deployed graph, on a thread of its own that is deleted afterwards."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import httpx
from langchain_core.messages import AIMessage
from langgraph.types import Command, Interrupt

from simhuman._util.json_data import jsonable
from simhuman._util.phrases import ID
from simhuman._util.redaction import remember_secret
from simhuman.adapters.langchain.messages import as_message, message_of, reply_of
from simhuman.adapters.langgraph.checkpoints import GraphStart, read_start
from simhuman.adapters.langgraph.dialects import pending_calls
from simhuman.adapters.langgraph.loading import misfit_message
from simhuman.adapters.langgraph.session import INTERRUPT, GraphSession
from simhuman.dialects.payloads import has_keys
from simhuman.errors import HarnessError, UsageError
from simhuman.findings import Remark, remark
from simhuman.human.llm.models import named_in
from simhuman.pauses import Pause, Update
from simhuman.protocol.adapter import Session, Source, Step
from simhuman.protocol.model import ModelRequest
from simhuman.runtime import model_calls
from simhuman.runtime.arguments import is_injected
from simhuman.runtime.scope import Scope
from simhuman.spec.target import Remote, Target
from simhuman.transcript import Args, Run

_LANGSMITH_DOMAINS = (".langgraph.app", ".smith.langchain.com")
_KEY_HEADER = "x-api-key"
T = TypeVar("T")
_OUTAGE = re.compile(r"(?:OpenAI|Anthropic|Google|Model)\w*(?:API|Timeout|Connection)Error|ServerError")
"""A server may show no more of an error than its class."""


def is_langsmith(url: str) -> bool:
    address = httpx.URL(url)
    own = httpx.URL(os.environ.get("LANGSMITH_ENDPOINT") or os.environ.get("LANGCHAIN_ENDPOINT") or "")
    if address.host and address.host == own.host:
        return address.scheme in ("https", own.scheme)
    return address.scheme == "https" and f".{address.host}".endswith(_LANGSMITH_DOMAINS)


def _check_response(url: str, is_withheld: bool, response: httpx.Response) -> None:
    status, fix = response.status_code, "Pass Remote(api_key=...), or headers= for another kind of login."
    if status in (401, 403):
        why = " A key from the environment is sent only to LangSmith's own addresses." if is_withheld else ""
        raise HarnessError(f"{url} refused the request ({status}).{why} {fix}")
    is_page = status < 300 and "html" in response.headers.get("content-type", "")
    if is_page or response.has_redirect_location:
        what = "a web page" if is_page else "a redirect"
        raise HarnessError(f"{url} answered with {what}, as a login page does. Check the URL. {fix}")


class EventReader:
    """Records the model calls and the runs of tools that a server's event stream shows."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._prompts: dict[str, list[Any]] = {}
        self._running: dict[str, Run] = {}
        self._pausing: set[str] = set()
        self.begin()

    def begin(self) -> None:
        """A stream starts. It `has_ended` once the graph's own run has, whether at a pause or not."""
        self._root: str | None = None
        self.has_ended = False

    def saw(self, event: dict[str, Any]) -> None:
        data, metadata, run_id = event.get("data") or {}, event.get("metadata") or {}, event.get("run_id", "")
        match event.get("event"):
            case "on_chain_start" if self._root is None:
                self._root = run_id
            case "on_chain_end" if run_id == self._root:
                self.has_ended = True
            case "on_chat_model_start":
                self._prompts[run_id] = next(iter((data.get("input") or {}).get("messages", ())), [])
            case "on_chat_model_end":
                self._model_replied(self._prompts.pop(run_id, []), as_message(data.get("output")))
            case "on_tool_start":
                self._running[run_id] = self._tool_started(event["name"], data.get("input"), metadata)
            case "on_tool_end" if run_id in self._running:
                output: Any = data.get("output")
                is_a_message = has_keys(output, "tool_call_id", "content")
                self._running.pop(run_id).result = output["content"] if is_a_message else output
            case "on_tool_error" if "validation error" in str(data.get("error")) and run_id in self._running:
                run = self._running.pop(run_id)
                self._retract(run, remark("deployed-call-invalid", tool=run.tool))

    def end(self, is_paused: bool) -> None:
        """A tool that started and never ended, in a run that paused, is one that the pause came out of."""
        for run in self._running.values() if is_paused else ():
            self._retract(run, remark("deployed-gate-inside-tool", tool=run.tool))
            self._pausing.add(run.tool)
        self._running.clear()

    def _retract(self, run: Run, doubt: Remark) -> None:
        """Take back a run that seems to have done nothing. That is a guess, so a gated tool gets the doubt."""
        self._scope.ledger.retract(run)
        if run.tool in self._scope.target.gates:
            self._scope.remarks.say(doubt)
            self._scope.remarks.unwatched.add(run.tool)

    def _model_replied(self, prompt: list[Any], reply: Any) -> None:
        if isinstance(reply, AIMessage):
            self._scope.tools.names.update(call["name"] for call in reply.tool_calls)
            messages = [message_of(message) for message in map(as_message, prompt) if message is not None]
            model_calls.record(self._scope, ModelRequest("agent", messages), reply_of(reply))

    def _tool_started(self, tool: str, given: Any, metadata: dict[str, Any]) -> Run:
        args: Args = given if isinstance(given, dict) else {"input": given}
        args = {name: value for name, value in args.items() if name != "runtime" and not is_injected(value)}
        run = Run(tool=tool, args=args, outcome="live", node=metadata.get("langgraph_node"))
        gate = self._scope.target.gates.get(tool)
        self._scope.tools.names.add(tool)
        if gate is not None and tool in self._pausing:
            run.standing = "unobserved"
            self._scope.ledger.record(run)
            return run
        if gate is not None and gate.applies(args):
            run.standing = "unapproved"

        def covers(approved: Args, whole: bool) -> bool:
            return approved == args if whole else all(approved[key] == args[key] for key in approved.keys() & args)

        self._scope.ledger.admit(run, covers, held=tool not in self._pausing)
        return run


class RemoteCrash(Exception):
    """The deployed graph raised."""


class Deployment(Source[Scope]):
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
        # The SDK would send the key that it finds in the environment to any address.
        is_withheld = not remote.api_key and not is_langsmith(remote.url)
        if is_withheld:
            self.client.http.client.headers.pop(_KEY_HEADER, None)
        self.client.http.client.event_hooks["response"].append(partial(_check_response, remote.url, is_withheld))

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
        self._events = EventReader(scope)
        self._threads: list[str] = []
        self._saved: Mapping[str, Any] = {}
        self._checkpoints: dict[str, Any] = {}

    def _open(self, start: GraphStart | None) -> None:
        self.scope.remarks.say(remark("deployed-graph"))
        self.scope.tools.names.update(self.scope.target.gates, self.scope.target.safe)  # a server lists no tools
        if start is None or not start.may_be_paused:
            self.new_thread()

    def _begin_at_pause(self, start: GraphStart) -> Step | None:
        if start.checkpoint is None:
            raise UsageError(
                "A deployed graph cannot start at the pause of an export. Name the thread on that server: "
                'start={"configurable": {"thread_id": ...}}.'
            )
        coordinates = start.checkpoint["configurable"]
        copy: Any = self._call(lambda: self._client.threads.copy(coordinates["thread_id"]))
        self._threads.append(copy["thread_id"])
        root = next(self._states())
        if coordinates.get("checkpoint_id") not in (None, root["checkpoint"]["checkpoint_id"]):
            raise UsageError("A deployed thread can be forked only at its latest checkpoint. Leave out checkpoint_id.")
        self._take_state(root["values"])
        waiting = [item for task in root["tasks"] for item in task["interrupts"]]
        return self._rest_at(list(map(_interrupt, waiting))) if root["next"] else None

    def close(self) -> None:
        super().close()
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
        transcript, remarks = self.scope.ledger.transcript, self.scope.remarks
        served = {run.request_id for run in transcript.runs}
        for tool in (item.tool for item in transcript.decisions if item.is_yes and item.request_id not in served):
            if not step.pauses and tool in self.scope.target.gates and tool not in remarks.unwatched:
                remarks.say(remark("deployed-run-not-seen", tool=tool))
                remarks.unwatched.add(tool)
        return step

    def _load(self, values: Mapping[str, Any]) -> None:
        self._saved = values  # a new thread has no graph yet, so they go in with the first input

    def _default_input(self, text: str) -> Any:
        if not self.scope.ledger.transcript.replies:
            schema = self._call(self._input_schema)
            if (keys := list((schema or {}).get("properties", ()))) and "messages" not in keys:
                raise UsageError(misfit_message(keys))
        return {"messages": [{"role": "user", "content": text}]}

    def _input_schema(self) -> Mapping[str, Any] | None:
        """A run takes a graph's name or an assistant's id, and a schema is found only by an id."""
        assistants, ids = self._client.assistants, [self._graph]
        if not ID.fullmatch(self._graph):
            ids = [found["assistant_id"] for found in assistants.search(graph_id=self._graph, limit=1)]
        return assistants.get_schemas(ids[0])["input_schema"] if ids else None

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

        self._events.begin()
        self._call(read)
        if not self._events.has_ended:
            raise HarnessError(
                "The deployed graph's stream ended before its run did, so what the agent did is not known. Check the "
                "server's log, and the time-outs of any proxy before it."
            )
        self._events.end(self._is_paused)

    def _saw_part(self, mode: str, data: Any) -> None:
        self.scope.life.note_progress()
        if mode in ("error", "events") and data is None:
            return  # the stream was cut after the name of this part
        if mode == "error":
            text = f"{data.get('error')}: {data.get('message')}"
            if named_in(text) is not None or _OUTAGE.match(text):
                raise HarnessError(f"The deployed agent's model is not available ({text}). Check its key and quota.")
            raise RemoteCrash(text)
        if mode == "events":
            self._events.saw(data)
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
