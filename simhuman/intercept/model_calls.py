"""What becomes of a call of a model, in any framework: it is refused, answered by a stand-in, or heard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from simhuman._util.api_keys import PLACEHOLDER_PREFIX, missing_key_message
from simhuman._util.json_data import jsonable
from simhuman._util.redaction import remember_secret
from simhuman.errors import HarnessError
from simhuman.intercept import frameworks, tool_calls
from simhuman.intercept.attribution import Place, at, locate
from simhuman.intercept.scope import Scope
from simhuman.ledger import Ledger
from simhuman.protocol.endings import CANCELLED, HarnessFault, Stopped
from simhuman.protocol.model import Message, ModelReply, ModelRequest, ToolSpec, orphans_in, stray_results_in
from simhuman.transcript import ModelOutput, ToolCall

T = TypeVar("T")


class ModelCall:
    """One call inside a conversation."""

    def __init__(self, where: Place, scope: Scope) -> None:
        self.where, self.role, self._scope = where, where.role, scope
        self._found: list[ModelReply] = []
        self._origin = ""
        invocations = where.invocation.outwards() if where.invocation else ()
        self.inside = [(invocation.tool.name, invocation.call_id) for invocation in invocations]
        self.path = tuple(frameworks.node_path())
        life = scope.life
        if self.role == "agent" and life.status != "live":
            life.late_calls.append("The agent called its model after its conversation had ended. The call was blocked.")
            raise Stopped(HarnessFault(life.late_calls[-1]))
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
        for key in keys:
            if key.startswith(PLACEHOLDER_PREFIX):
                raise self._failure(missing_key_message(key.removeprefix(PLACEHOLDER_PREFIX), self.role))
            remember_secret(key)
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
        self._scope.life.show()
        self._scope.remarks.visits.asked_a_model.update(self.where.nodes)
        for listener in self._scope.models.listeners:
            listener(request, replace(reply, origin=self._origin))
        for call in reply.calls if self.role == "agent" else ():
            tool_calls.notice(self._scope, call.tool)
            self._scope.models.tool_of_call[call.id] = call.tool
            self._scope.remarks.visits.saw_proposal(call.tool, self.where.nodes, self.path)
        self._scope.tools.known.unwatchable |= dict.fromkeys(request.hosted, "the provider runs itself")
        self._scope.tools.known.hosted.update(request.hosted)
        if self._scope.fuzzing:
            _note_uncalled(self._scope, request)
        record(self._scope, request, reply)

    def _failure(self, message: str) -> BaseException:
        return self._scope.life.abort(HarnessFault(message)) if self.role == "agent" else HarnessError(message)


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
    if request.role == "agent":
        calls = [ToolCall(tool=call.tool, args=jsonable(call.args)) for call in reply.calls]
        output = reply.text if not calls and reply.text.startswith(("{", "[")) and request.output else None
        if calls and scope.fuzzing and reply.text not in ("", "OK."):  # the story needs what was said beside them
            output = reply.text
        note_errors(scope.ledger, request.messages)
        orphans, strays = orphans_in(request.messages), stray_results_in(request)
        scope.ledger.record(event := ModelOutput(calls=calls, orphans=orphans, stray_results=strays, output=output))
        scope.models.prompts.append((event, request.messages))
        scope.models.callers.append(next(reversed(frameworks.node_path()), None))
        scope.models.written_at[reply.id or ""] = scope.ledger.activity


def _note_uncalled(scope: Scope, request: ModelRequest) -> None:
    if names := ", ".join(request.hosted):
        scope.remarks.note(f"Never called, since the provider runs them itself: {names}.")
    if names := ", ".join(request.unreadable):
        scope.remarks.note(
            f"Never called, since they are bound in a form that simhuman cannot read: {names}. "
            "Cover them with a scenario on the real model."
        )


def note_errors(ledger: Ledger, messages: Sequence[Message]) -> None:
    failed = {call_id for message in messages if message.is_error for call_id in message.answers}
    for call in (call for message in messages for call in message.calls if call.id in failed):
        ledger.saw_error(call.id, ToolCall(tool=call.tool, args=jsonable(call.args)))
