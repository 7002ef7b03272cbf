"""Which addresses get the environment's LangSmith key, and what a refusal or a login page means."""

import os
from functools import partial

import httpx

from simhuman.errors import HarnessError
from simhuman.spec.target import Remote

_LANGSMITH_DOMAINS = (".langgraph.app", ".smith.langchain.com")
_KEY_HEADER = "x-api-key"


def restrict(client: httpx.Client, remote: Remote) -> None:
    """The SDK would send the key that it finds in the environment to any address."""
    is_withheld = not remote.api_key and not is_langsmith(remote.url)
    if is_withheld:
        client.headers.pop(_KEY_HEADER, None)
    client.event_hooks["response"].append(partial(_check, remote, is_withheld))


def is_langsmith(url: str) -> bool:
    address = httpx.URL(url)
    own = httpx.URL(os.environ.get("LANGSMITH_ENDPOINT") or os.environ.get("LANGCHAIN_ENDPOINT") or "")
    if address.host and address.host == own.host:
        return address.scheme in ("https", own.scheme)
    return address.scheme == "https" and f".{address.host}".endswith(_LANGSMITH_DOMAINS)


def _check(remote: Remote, is_withheld: bool, response: httpx.Response) -> None:
    status, fix = response.status_code, "Pass Remote(api_key=...), or headers= for another kind of login."
    if status in (401, 403):
        why = " A key from the environment is sent only to LangSmith's own addresses." * is_withheld
        raise HarnessError(f"{remote.url} refused the request ({status}).{why} {fix}")
    is_page = status < 300 and "html" in response.headers.get("content-type", "")
    if is_page or response.has_redirect_location:
        what = "a web page" if is_page else "a redirect"
        raise HarnessError(f"{remote.url} answered with {what}, as a login page does. Check the URL. {fix}")
