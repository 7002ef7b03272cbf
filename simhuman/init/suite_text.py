"""What was learned of an agent, as the text of a suite."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any

from simhuman.learn.learner import Lesson
from simhuman.reports.story import one_line

_SWITCH = "# Add `conversation` here once its persona's goal leads to each gate. It calls the agent's real model."


def suite_text(reference: str, lesson: Lesson, persona: str) -> str:
    body = "".join(f"    {line}\n" for line in (f"{_code(reference)},", *_settings(lesson)))
    used = [name for name in ("Gate", "QuestionAt", "ReviewAt") if f'{name}("' in body]
    names = [*sorted(["Fuzz", "Policy", "Scenario", "Suite", *used]), "approve", "reject"]
    return (
        f"from simhuman import {', '.join(names)}\n\n"
        'conversation = Scenario(\n    "a first conversation",\n'
        f"    persona={_code(f'../personas/{persona}')},\n"
        "    policy=Policy(default=[reject(), approve()]),\n)\n\n"
        f"suite = Suite(\n{body})\n"
    )


def _settings(lesson: Lesson) -> Iterator[str]:
    learned = lesson.learned
    gates = {name: gate.model_dump(exclude_defaults=True) for name, gate in learned.gated.items()}
    yield "# What has to be approved, whatever the agent's own configuration says."
    yield from _listing(
        "gated=[", [_call("Gate", name, **more) if more else _code(name) for name, more in gates.items()]
    )
    if lesson.unasked:
        yield from _comment(f"These run with nobody asked: {', '.join(lesson.unasked)}. Gate each that needs approval.")
    if learned.guarded:
        yield "# A search runs these up to their first contact with the outside."
        yield f"guarded={_code(learned.guarded)},"
    if dialects := [*learned.reviews.values(), *learned.questions.values()]:
        for place in (place for place, review in learned.reviews.items() if review.approve is None):
            values = f" Its code names {_code(lesson.untried[place])}." if lesson.untried[place] else ""
            yield from _comment(f"Give {place} its approve= value, and its reject= list.{values}")
        yield from _listing("dialects=[", list(map(_dialect, dialects)))
    for name in ("input", "config", "context", "reply", "ignore"):
        if (value := getattr(learned, name)) or (name == "context" and value is not None):
            is_for_now = name == "ignore" and value != ["no-reply"]
            yield f"{name}={_code(value)}," + "  # take these out as you settle the points below" * is_for_now
    yield _SWITCH
    if not lesson.unsettled:
        yield 'scenarios=[Fuzz(outside="block")],'
        return
    yield from ("scenarios=[", "    Fuzz(", '        outside="block",')
    yield "        # The search cannot pass until you settle each of these, and delete it."
    points = [_code(text.partition("\n")[0].removesuffix(" If it is one:")) for text in lesson.unsettled]
    yield from (f"        {line}" for line in ("unsettled=[", *(f"    {point}," for point in points), "],"))
    yield from ("    )", "],")


def _dialect(dialect: Any) -> str:
    given = ((item.name, getattr(dialect, item.name), item.default) for item in fields(dialect))
    changed = {
        name: value for name, value, default in given if default is not MISSING and _code(value) != _code(default)
    }
    return _call(type(dialect).__name__, dialect.place, **changed)


def _call(function: str, first: str, **named: Any) -> str:
    return f"{function}({', '.join([_code(first), *(f'{name}={_code(value)}' for name, value in named.items())])})"


def _code(value: Any) -> str:
    """JSON data as Python source."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_code(key)}: {_code(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_code, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(one_line(text), 110)]


def _listing(opening: str, items: list[str]) -> list[str]:
    if len(line := f"{opening}{', '.join(items)}],") <= 110:
        return [line]
    return [opening, *(f"    {item}," for item in items), "],"]
