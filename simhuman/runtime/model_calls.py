"""What becomes of a call of a model, in any framework: it is refused, answered by a stand-in, or heard."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from simhuman._util.json_data import jsonable, texts_in
from simhuman._util.made_up import PLACEHOLDER_PREFIX
from simhuman._util.redaction import remember_secret
from simhuman._util.settings import missing_key_message
from simhuman.endings import CANCELLED, HarnessFault, Stopped, Unobservable
from simhuman.errors import HarnessError
from simhuman.findings import Remark, remark
from simhuman.inspection.walker import ask, node_path
from simhuman.protocol.model import (
    Message,
    ModelReply,
    ModelRequest,
    ToolSpec,
    orphans_in,
    stray_results_in,
)
from simhuman.runtime import tool_calls
from simhuman.runtime.ledger import Ledger
from simhuman.runtime.place import Place, at, locate
from simhuman.runtime.run_records import current_node
from simhuman.runtime.scope import Remarks, Scope
from simhuman.transcript import ModelOutput, ToolCall, Transcript

T = TypeVar("T")


class ModelCall:
    """One call inside a conversation."""

    def __init__(self, where: Place, scope: Scope) -> None:
        self.where, self.role, self._scope = where, where.role, scope
        self._found: list[ModelReply] = []
        self._origin, self.is_searching = "", scope.fuzzing
        self.inside = [(invocation.tool.name, invocation.call_id) for invocation in where.invocations]
        self.path = tuple(node_path())
        life = scope.life
        if self.role == "agent" and life.status != "live":
            life.late_calls.append(late := remark("late-call", "model"))
            raise Stopped(HarnessFault(str(late)))
        if self.role == "agent" and life.ending is not None:
            raise Stopped(life.ending)
        if life.cancelled.is_set():
            raise self._failure(CANCELLED.message)

    def is_answered_here(self, requests: Callable[[], Sequence[ModelRequest]], keys: Iterable[str]) -> bool:
        """If not, the call goes to the provider, who would be sent these `keys`."""
        models = self._scope.models
        if models.recorded is not None:
            found = list(map(models.recorded, requests()))
            self._found = list(filter(None, found)) if all(found) else []
        if models.stand_in is not None or self._found:
            return True
        for request in requests():
            if (why := next(_unsafe_runs(request, self._scope), None)) is not None:
                raise self._scope.life.abort(Unobservable(why))
        for key in keys:
            if key.startswith(PLACEHOLDER_PREFIX):
                raise self._failure(missing_key_message(key.removeprefix(PLACEHOLDER_PREFIX), self.role))
            remember_secret(key)
        if models.allow_call is not None and not models.allow_call():
            raise self._failure(CANCELLED.message)
        return False

    def held_tools(self, names: Sequence[str]) -> list[ToolSpec]:
        """Those of the agent's tools that have these names."""
        tools = (self._scope.tools.inventory.tools.get(name) for name in names)
        return [tool.spec for tool in tools if tool is not None and tool.spec is not None]

    def answer(self, request: ModelRequest, translate: Callable[[ModelReply, ModelRequest], T]) -> T:
        """The stand-in's reply, in the framework's own form."""
        stand_in = self._scope.models.stand_in
        try:
            reply = self._found.pop(0) if stand_in is None else stand_in(request)
            self._origin = reply.origin
            return _translated(reply, request, translate)
        except HarnessError as error:
            raise self._failure(str(error)) from error
        except Stopped as stopped:
            raise self._scope.life.abort(stopped.ending) from None

    @contextmanager
    def running(self, request: Callable[[], ModelRequest]) -> Iterator[None]:
        """Run the model's own code. A model that wraps another counts once."""
        try:
            with at(replace(self.where, in_model=True, guard=None)):
                yield
        except Exception as error:
            self._scope.models.failures.append(error)
            for listener in self._scope.models.listeners:
                listener(request(), error)
            raise

    def heard(self, request: ModelRequest, reply: ModelReply) -> None:
        self._scope.life.note_progress()
        self._scope.remarks.visits.asked_a_model.update(self.where.nodes)
        for listener in self._scope.models.listeners:
            listener(request, replace(reply, origin=self._origin))
        for call in reply.calls if self.role == "agent" else ():
            tool_calls.notice(self._scope, call.tool)
            self._scope.models.tool_of_call[call.id] = call.tool
            self._scope.remarks.visits.saw_proposal(call.tool, self.where.nodes, self.path)
        self._scope.tools.known.unwatchable |= dict.fromkeys(request.hosted, "the provider runs itself")
        self._scope.tools.known.hosted.update(request.hosted)
        self._scope.tools.known.has_hosted_server |= bool(request.servers)
        if self._scope.fuzzing:
            _note_uncalled(self._scope.remarks, request)
        record(self._scope, request, reply)

    def _failure(self, message: str) -> BaseException:
        return self._scope.life.abort(HarnessFault(message)) if self.role == "agent" else HarnessError(message)


def _unsafe_runs(request: ModelRequest, scope: Scope) -> Iterator[Remark]:
    """Nothing can be stubbed at the provider, so a request that lets it act unasked is not sent."""
    target = scope.target
    must_not_run = sorted({*target.gates, *target.stubs} - target.really_run)
    for server in request.servers:
        for name in must_not_run:
            is_elsewhere = name in scope.tools.names or name in scope.tools.effects or ":" in name
            if not is_elsewhere if server.unasked is None else name in server.unasked:
                yield remark("provider-runs-unasked", tool=name)
        is_listed = server.unasked is not None and set(server.unasked) <= target.really_run
        if not (is_listed or scope.allowed.has_name(server.label) or scope.outside == "report"):
            yield remark("provider-runs-unasked", server.kind, server=server.label)
    of_servers = {name for server in request.servers for name in server.listed or ()}
    for name in must_not_run:  # only an MCP server can ask first
        if name in request.hosted and name not in of_servers:
            yield remark("provider-runs-unasked", "built-in", tool=name)


def _translated(reply: ModelReply, request: ModelRequest, translate: Callable[[ModelReply, ModelRequest], T]) -> T:
    try:
        return translate(reply, request)
    except (ValueError, TypeError, KeyError) as error:
        if reply.native is None:
            raise
        raise HarnessError(f"The recording {reply.origin} has a damaged reply. Restore it, or record again.") from error


def begin() -> ModelCall | None:
    """None for a call that belongs to no conversation, or that another model makes."""
    where = locate()
    return None if where.scope is None or where.in_model else ModelCall(where, where.scope)


def record(scope: Scope, request: ModelRequest, reply: ModelReply) -> None:
    scope.models.tokens[request.role] += reply.tokens
    scope.models.calls[request.role] += 1
    if request.role == "agent":
        calls = [ToolCall(tool=call.tool, args=jsonable(call.args)) for call in reply.calls]
        is_data = reply.text.startswith(("{", "[")) and (request.output or scope.fuzzing)
        output = reply.text if is_data and not calls else None
        if calls and scope.fuzzing and reply.text not in ("", "OK."):  # the story needs what was said beside them
            output = reply.text
        note_errors(scope.ledger, request.messages)
        orphans, strays = orphans_in(request.messages), stray_results_in(request)
        scope.ledger.record(event := ModelOutput(calls=calls, orphans=orphans, stray_results=strays, output=output))
        written = filter(str.strip, [reply.text, *texts_of_model(Transcript([event]))])
        scope.models.texts.setdefault(ask(lambda adapter: adapter.task_id()), []).extend(written)
        scope.models.prompts.append((event, _sharing(request.messages, scope.models.prompts)))
        scope.models.callers.append(current_node())
        scope.models.written_at[reply.id or ""] = scope.ledger.activity


def _sharing(messages: Sequence[Message], prompts: Sequence[tuple[ModelOutput, Sequence[Message]]]) -> list[Message]:
    """A prompt that reuses the messages of the one before, so that a history is kept and read only once."""
    shared = list(messages)
    with suppress(ValueError):  # an array in a content block cannot be compared
        for index, (old, new) in enumerate(zip(prompts[-1][1] if prompts else (), messages, strict=False)):
            if old == new:
                shared[index] = old
    return shared


def _note_uncalled(remarks: Remarks, request: ModelRequest) -> None:
    if request.hosted:
        remarks.say(remark("provider-tools-uncalled", tools=", ".join(request.hosted)))
    if request.unreadable:
        remarks.say(remark("unreadable-tools-uncalled", tools=", ".join(request.unreadable)))


def note_errors(ledger: Ledger, messages: Sequence[Message]) -> None:
    failed = {call_id for message in messages if message.is_error for call_id in message.answers}
    for call in (call for message in messages for call in message.calls if call.id in failed) if failed else ():
        ledger.saw_error(call.id, ToolCall(tool=call.tool, args=jsonable(call.args)))


def texts_of_model(transcript: Transcript) -> set[str]:
    """Each text in the arguments and the structured outputs that the agent's model wrote."""
    texts: set[str] = set()
    for event in transcript.of(ModelOutput):
        texts.update(texts_in([call.args for call in event.calls]))
        with suppress(ValueError):
            texts.update(texts_in(json.loads(event.output or "null")))
    return texts
