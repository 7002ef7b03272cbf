"""HTTP requests to a model's provider that go around the framework: let through in a scenario, stopped in a search."""

import importlib
import importlib.util
import inspect
import json
import platform
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from simhuman.endings import Unobservable
from simhuman.findings import remark
from simhuman.record import Touch
from simhuman.runtime import patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed, module_of, network_touch
from simhuman.runtime.place import Place, at, locate
from simhuman.runtime.scope import Scope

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
    if method == "GET" and not scope.nodes.by_runner:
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
