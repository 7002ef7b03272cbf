"""Says which server a model is reached at, with no key or password."""

import os
import re

from simhuman._util.redaction import redactor

DOCUMENTED, PREFERRED = "OPENAI_BASE_URL", "OPENAI_API_BASE"


def address_of(model: object) -> str | None:
    """An OpenAI-compatible model's address, and the variable that set it."""
    url = str(getattr(getattr(model, "root_client", None), "base_url", ""))
    if not url:
        return None
    source = next((name for name in (PREFERRED, DOCUMENTED) if _from(name) == _bare(url)), None)
    return _shown(url) + (f", from {source}" if source else "")


def overruled_address() -> str | None:
    """LangChain reads a variable of its own before the one that the OpenAI client reads."""
    used, ignored = _from(PREFERRED), _from(DOCUMENTED)
    if not used or not ignored or used == ignored:
        return None
    return (
        f"The model is reached at {_shown(used)}, because {PREFERRED} wins over {DOCUMENTED}. "
        f"Unset {PREFERRED} to use {_shown(ignored)}."
    )


def _from(variable: str) -> str:
    return _bare(os.environ.get(variable, ""))


def _bare(url: str) -> str:
    """Not urlsplit, which takes part of a password for the path when it holds a slash."""
    return re.split(r"[?#]", re.sub(r"^(\w+://)?.*@", r"\1", url.strip()))[0].rstrip("/")


def _shown(url: str) -> str:
    return str(redactor()(_bare(url)))
