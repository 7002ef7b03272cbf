"""Writes Python source: plain data, and the suite for an agent that was learned."""

import ast
import json
import keyword
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import simhuman
from simhuman.learn.learner import Lesson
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


def block(opening: str, lines: Iterable[str], closing: str) -> list[str]:
    return [opening, *(f"    {line}" for line in lines), closing]


def simhuman_import(source: str) -> str:
    """The line that imports what some source uses of simhuman."""
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    return f"from simhuman import {', '.join(sorted(names.intersection(simhuman.__all__)))}"


def agent_argument(reference: str, folder: Path) -> str:
    """The agent, as a suite in `suites/` names it."""
    file = Path(reference.rpartition(":")[0] or reference)
    is_relative_file = not file.is_absolute() and (folder / file).is_file()
    return code(f"../{reference}" if is_relative_file else reference)


def first_suite(agent: str, lesson: Lesson, persona: str, unknown: Sequence[str] = ()) -> str:
    """A search, and a scenario that the owner has yet to switch on. `unknown` are open points about an application."""
    if lesson.learned.gated:
        checked = "policy=Policy(default=[reject(), approve()]),"
        ready = "its persona's goal leads to each gate"
    else:
        checked = 'expect=[expect.asked()],  # add expect.answer_reached("part of a question") for each answer'
        ready = "you have edited its persona"
    arguments = ['"a first conversation",', f"persona={code(f'../personas/{persona}')},", checked]
    settings = [f"# Add `conversation` here once {ready}. It calls the agent's real model.", *_search_lines(lesson)]
    if unknown:
        settings.append("# Nothing is tested until you settle each of these in the functions above, and delete it.")
        settings += _unsettled(unknown)
    return scenario_and_suite(arguments, learned_suite(agent, lesson, settings))


def scenario_and_suite(arguments: Iterable[str], suite: str) -> str:
    """A scenario that is called `conversation`, and then a suite."""
    return "\n".join([*block("conversation = Scenario(", arguments, ")"), "", f"suite = {suite}", ""])


def learned_suite(agent: str, lesson: Lesson, settings: Iterable[str]) -> str:
    """A `Suite(...)` with all that was learned, and further `settings`."""
    learned = lesson.learned
    gates = {name: gate.model_dump(exclude_defaults=True) for name, gate in learned.gated.items()}
    lines = [f"{agent},", *gate_lines(gates)]
    if lesson.unasked:
        lines += comment(f"These run with nobody asked: {', '.join(lesson.unasked)}. Gate each that needs approval.")
    lines += talking_lines(lesson)
    if learned.ignore:
        reminder = "" if learned.ignore == ["no-reply"] else "  # take these out as you settle the points below"
        lines.append(f"ignore={code(learned.ignore)},{reminder}")
    return "\n".join(block("Suite(", [*lines, *settings], ")"))


def gate_lines(gates: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield "# What has to be approved, whatever the agent's own configuration says."
    yield from listing("gated=[", [call("Gate", name, **more) if more else code(name) for name, more in gates.items()])


def talking_lines(lesson: Lesson) -> Iterator[str]:
    """The arguments of a suite that say how to talk to the agent."""
    learned = lesson.learned
    for place, review in learned.reviews.items():
        if review.approve is None:
            values = f" Its code names {code(lesson.untried[place])}." if lesson.untried[place] else ""
            yield from comment(f"Give {place} its approve= value, and its reject= list.{values}")
    if dialects := [*learned.reviews.values(), *learned.questions.values()]:
        yield from listing("dialects=[", list(map(_dialect, dialects)))
    for name in ("input", "config", "context", "reply", "stubs"):
        if (value := getattr(learned, name)) or (name == "context" and value is not None):
            yield f"{name}={code(value)},"


def _dialect(dialect: Any) -> str:
    given = ((item.name, getattr(dialect, item.name), item.default) for item in fields(dialect))
    changed = {name: value for name, value, default in given if default is not MISSING and code(value) != code(default)}
    return call(type(dialect).__name__, dialect.place, **changed)


def _search_lines(lesson: Lesson) -> list[str]:
    if not lesson.unsettled:
        return ["scenarios=[Fuzz()],"]
    points = [str(item).partition("\n")[0].removesuffix(" If it is one:") for item in lesson.unsettled]
    arguments = ["# The search cannot pass until you settle each of these, and delete it.", *_unsettled(points)]
    return block("scenarios=[", block("Fuzz(", arguments, ")"), "],")


def _unsettled(points: Iterable[str]) -> list[str]:
    return block("unsettled=[", [f"{code(point)}," for point in points], "],")
