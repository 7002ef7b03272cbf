"""Writes data as Python source."""

import json
import keyword
import math
import textwrap
from typing import Any

from simhuman.reports.story import one_line

_WIDTH = 110


def code(value: Any) -> str:
    """JSON data as Python source."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{code(key)}: {code(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(code, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def call(function: str, /, *given: Any, **named: Any) -> str:
    are_words = all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in named)
    keywords = [f"{name}={code(value)}" for name, value in named.items()] if are_words else [f"**{code(named)}"]
    return f"{function}({', '.join([*map(code, given), *keywords])})"


def comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(one_line(text), _WIDTH)]


def listing(opening: str, items: list[str]) -> list[str]:
    if len(line := f"{opening}{', '.join(items)}],") <= _WIDTH:
        return [line]
    return block(opening, [f"{item}," for item in items], "],")


def block(opening: str, lines: list[str], closing: str) -> list[str]:
    return [opening, *(f"    {line}" for line in lines), closing]
