"""What becomes of a call of a model, in any framework: it is refused, answered by a stand-in, or heard."""

import importlib
import importlib.util
import inspect
import json
import platform
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from http.client import HTTPConnection
from typing import Any, TypeVar
from urllib.parse import urlsplit

from simhuman._util.json_data import jsonable, texts_in
from simhuman._util.made_up import PLACEHOLDER_PREFIX
from simhuman._util.redaction import remember_secret
from simhuman._util.settings import missing_key_message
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
from simhuman.record import CANCELLED, HarnessFault, Stopped, Unobservable
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed, Touch, module_of, network_touch
from simhuman.runtime.ledger import Ledger
from simhuman.runtime.scope import Place, Remarks, Scope, at, locate
from simhuman.transcript import ModelOutput, ToolCall, Transcript

T = TypeVar("T")
_CLIENT_LIBRARY = re.compile(
    r"(openai|anthropic|google\.(?:genai|generativeai|ai|cloud\.aiplatform\w*)|vertexai|cohere|mistralai|groq|ollama"
    r"|together|fireworks|cerebras|litellm|voyageai|xai_sdk|azure\.ai\.inference|huggingface_hub\.inference)(?:\.|$)"
)
_AWS_MODEL_SERVICE = re.compile(r"bedrock|sagemaker-runtime")
_PROVIDER_PATH = re.compile(
    r"(?:/(?:chat/)?completions|/v1/(?:responses|messages|embeddings)|/responses|/embeddings|/api/(?:chat|generate|embed)"
    r"|/v[12]/(?:chat|embed)|:(?:stream)?generateContent|:(?:batchE|e)mbedContents?|:(?:stream)?rawPredict"
    r"|/model/[^/]+/(?:converse|invoke)[\w-]*)/?$",
    re.IGNORECASE,
)
_VERDICT_PATH = re.compile(r"/(?:moderations|decisions|count_tokens|input_tokens)$")
_MODEL_KEYS = {"model", "messages", "previous_response_id"}
_PROMPT_KEYS = {"prompt", "input", "inputs", "inputText", "texts", "content", "contents", "instances", "requests"}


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
        if name in request.hosted and name not in of_servers and "mcp" not in name.lower():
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
        scope.models.callers.append(next(reversed(node_path()), None))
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


@dataclass(frozen=True)
class _Request:
    method: str
    url: str
    body: Any = None

    @property
    def address(self) -> tuple[str | None, int]:
        parts = urlsplit(self.url)
        return parts.hostname, parts.port or (80 if parts.scheme == "http" else 443)


def install() -> None:
    """Hook HTTP clients that providers' libraries are built on."""
    platform.platform()  # they ask for this, which starts `uname` the first time
    patching.replace(HTTPConnection, "request", partial(_checked, _of_connection))
    patching.replace(HTTPConnection, "putrequest", partial(_checked, _of_bare_connection))
    if importlib.util.find_spec("urllib3"):
        pool = importlib.import_module("urllib3").HTTPConnectionPool
        patching.replace(pool, "urlopen", partial(_checked, _of_connection))
    for package in ("httpx", "httpx2"):
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            for client in (module.Client, module.AsyncClient):
                patching.replace(client, "send", partial(_checked, _of_httpx))
    if "aiohttp" in sys.modules:
        patching.replace(sys.modules["aiohttp"].ClientSession, "_request", partial(_checked, _of_aiohttp))


def _of_connection(connection: Any, method: str, url: str, body: Any = None, *_: Any, **__: Any) -> _Request:
    host = f"[{connection.host}]" if ":" in connection.host else connection.host
    return _Request(method, url if "://" in url else f"//{host}:{connection.port or ''}{url}", body)


def _of_bare_connection(connection: Any, method: str, url: str, *_: Any, **__: Any) -> _Request | None:
    """A client that has shown its body to another hook comes here too."""
    is_judged = module_of(sys._getframe(2)).startswith(("http.client", "urllib3", "botocore"))
    return None if is_judged else _of_connection(connection, method, url)


def _of_httpx(client: Any, request: Any, **_: Any) -> _Request | None:
    if re.search("ASGI|WSGI|TestClient", type(client._transport_for_url(request.url)).__name__):
        return None  # an application in this process, whose route may be named like a provider's
    return _Request(request.method, str(request.url), getattr(request, "_content", None))


def _of_aiohttp(session: Any, method: str, str_or_url: Any, **options: Any) -> _Request:
    return _Request(method, str(str_or_url), options.get("json") or options.get("data"))


def _checked(read: Callable[..., _Request | None], send: Callable[..., Any]) -> Callable[..., Any]:
    def surroundings(request: _Request | None) -> AbstractContextManager[None]:
        where = locate()
        if where.scope is None or request is None:
            return nullcontext()
        if where.guard is not None and where.guard.is_real and not where.guard.is_full and where.invocation:
            hooks.report(network_touch("sends to", request.address, Allowed()))  # its connection may be open already
        if where.scope.models.stand_in is not None:
            _check(request, where, where.scope)
        elif where.guard is not None and _only_asks_a_model(request):
            return at(replace(where, guard=None))
        return nullcontext()

    @wraps(send)
    def checked(*args: Any, **kwargs: Any) -> Any:
        with surroundings(read(*args, **kwargs)):
            return send(*args, **kwargs)

    @wraps(send)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        with surroundings(read(*args, **kwargs)):
            return await send(*args, **kwargs)

    return checked_async if inspect.iscoroutinefunction(send) else checked


def _only_asks_a_model(request: _Request) -> bool:
    """This has to be certain, since a service that sends texts has a path such as /v1/messages too."""
    path = urlsplit(request.url).path
    if _VERDICT_PATH.search(path):
        return _client_library() in ("openai", "anthropic", "google.genai")
    if request.method.upper() != "POST" or not _PROVIDER_PATH.search(path):
        return False
    with suppress(ValueError):
        body = json.loads(request.body) if isinstance(request.body, str | bytes) else request.body
        if isinstance(body, dict) and "model" in body:
            return True
    return _client_library() is not None or ":" in path


def _check(request: _Request, where: Place, scope: Scope) -> None:
    method, path = request.method.upper(), urlsplit(request.url).path
    if method == "GET" and not scope.tools.nodes:
        return  # a client may look up its model while the agent is built
    library = _client_library()
    if library is None and not (method == "POST" and _is_a_model_request(request, scope)):
        return
    if where.guard is not None and where.guard.covers_nodes and where.invocation and scope.fuzzing:
        hooks.report(Touch(f"calls a model's provider at {path}"))  # only that tool is stopped
    how = f"through {library}" if library else "itself"
    is_a_count = re.search(r"count.?tokens|input_tokens|tokenize", path, re.IGNORECASE)
    form = "count" if is_a_count else "library" if library else "plain"
    why = remark("model-bypassed", form, layer=scope.tools.known.model_layer, method=method, path=path, how=how)
    raise scope.life.abort(Unobservable(why))


def _client_library() -> str | None:
    """The provider's library that the calling code is inside of. Amazon's serves other things too."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if found := _CLIENT_LIBRARY.match(module := module_of(frame)):
            return found[1]
        if module.endswith("botocore.client") and frame.f_code.co_name == "_make_api_call":
            service = frame.f_locals["self"].meta.service_model.service_name
            return service if _AWS_MODEL_SERVICE.match(service) else None
    return None


def _is_a_model_request(request: _Request, scope: Scope) -> bool:
    """For plain HTTP. A body that is empty or cannot be read may be one."""
    path = urlsplit(request.url).path
    if not _PROVIDER_PATH.search(path) or scope.allowed.has_address(request.address):
        return False
    try:
        body = json.loads(request.body or "{}") if isinstance(request.body, str | bytes) else request.body
    except ValueError:
        return not request.body.isascii()  # it may be compressed, where a form is plain text
    if not body or not isinstance(body, dict | list):
        return True
    is_common_path = path.rstrip("/").endswith("/responses")
    return isinstance(body, dict) and bool(
        body.keys() & (_MODEL_KEYS if is_common_path else _MODEL_KEYS | _PROMPT_KEYS)
    )
