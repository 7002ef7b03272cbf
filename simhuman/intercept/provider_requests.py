"""While a stand-in answers for the model, stops any HTTP request that would reach a provider all the same."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from functools import partial, wraps
from http.client import HTTPConnection
from typing import Any

from simhuman.intercept import patching
from simhuman.intercept.attribution import locate
from simhuman.intercept.guard import hooks
from simhuman.intercept.guard.contacts import Touch
from simhuman.protocol.endings import Unobservable

_PROVIDER_PATH = re.compile(
    r"(?:/(?:chat/)?completions|/v1/(?:responses|messages|embeddings)|/responses|/embeddings|/api/(?:chat|generate|embed)"
    r"|/v[12]/(?:chat|embed)|:(?:stream)?generateContent|:(?:batchE|e)mbedContents?|:(?:stream)?rawPredict"
    r"|/model/[^/]+/(?:converse|invoke)[\w-]*)/?$",
    re.IGNORECASE,
)


def install() -> None:
    """Hook HTTP clients that providers' SDKs are built on."""
    patching.replace(HTTPConnection, "putrequest", partial(_checked, lambda method, url, *_, **__: (method, url)))
    for package in ("httpx", "httpx2"):
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            for client in (module.Client, module.AsyncClient):
                patching.replace(client, "send", partial(_checked, lambda request, **_: (request.method, request.url)))
    if "aiohttp" in sys.modules:
        session = sys.modules["aiohttp"].ClientSession
        patching.replace(session, "_request", partial(_checked, lambda method, url, **_: (method, url)))


def _checked(target_of: Callable[..., tuple[str, Any]], send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def checked(client: Any, *args: Any, **kwargs: Any) -> Any:
        method, url = target_of(*args, **kwargs)
        if method.upper() == "POST" and (found := _PROVIDER_PATH.search(str(url).partition("?")[0])):
            scope, guard = (where := locate()).scope, where.guard
            if guard is not None and guard.is_full and where.invocation is not None:  # only that tool is stopped
                hooks.report(Touch(f"calls a model's provider at {found[0]}"))
            if scope is not None and scope.models.stand_in is not None:
                message = (
                    f"The agent bypasses LangChain's chat models: it tried to POST to {found[0]} itself. The request "
                    "was stopped before it was sent. Call the provider through a LangChain chat model, stub the tool "
                    "that makes this call, or test this agent with scenarios on its real model."
                )
                raise scope.life.abort(Unobservable(message))
        return send(client, *args, **kwargs)

    return checked
