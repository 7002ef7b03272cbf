"""What was learned of an agent, as the text of a suite."""

from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any

from simhuman.init.source import call, code, comment, listing
from simhuman.learn.learner import Lesson

_SWITCH = "# Add `conversation` here once {}. It calls the agent's real model."


def suite_text(reference: str, lesson: Lesson, persona: str) -> str:
    body = "".join(f"    {line}\n" for line in (f"{code(reference)},", *_settings(lesson)))
    used = [name for name in ("Gate", "QuestionAt", "ReviewAt") if f'{name}("' in body]
    if lesson.learned.gated:
        names = [*sorted(["Fuzz", "Policy", "Scenario", "Suite", *used]), "approve", "reject"]
        last = "policy=Policy(default=[reject(), approve()]),"
    else:
        names = [*sorted(["Fuzz", "Scenario", "Suite", *used]), "expect"]
        last = 'expect=[expect.asked()],  # add expect.answer_reached("part of a question") for each answer'
    return (
        f"from simhuman import {', '.join(names)}\n\n"
        'conversation = Scenario(\n    "a first conversation",\n'
        f"    persona={code(f'../personas/{persona}')},\n"
        f"    {last}\n)\n\n"
        f"suite = Suite(\n{body})\n"
    )


def gate_lines(gates: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield "# What has to be approved, whatever the agent's own configuration says."
    yield from listing("gated=[", [call("Gate", name, **more) if more else code(name) for name, more in gates.items()])


def talking_lines(lesson: Lesson) -> Iterator[str]:
    """The arguments of a suite that say how to talk to the agent."""
    learned = lesson.learned
    if dialects := [*learned.reviews.values(), *learned.questions.values()]:
        for place in (place for place, review in learned.reviews.items() if review.approve is None):
            values = f" Its code names {code(lesson.untried[place])}." if lesson.untried[place] else ""
            yield from comment(f"Give {place} its approve= value, and its reject= list.{values}")
        yield from listing("dialects=[", list(map(_dialect, dialects)))
    for name in ("input", "config", "context", "reply"):
        if (value := getattr(learned, name)) or (name == "context" and value is not None):
            yield f"{name}={code(value)},"


def _settings(lesson: Lesson) -> Iterator[str]:
    learned = lesson.learned
    yield from gate_lines({name: gate.model_dump(exclude_defaults=True) for name, gate in learned.gated.items()})
    if lesson.unasked:
        yield from comment(f"These run with nobody asked: {', '.join(lesson.unasked)}. Gate each that needs approval.")
    yield from talking_lines(lesson)
    if learned.ignore:
        is_for_now = learned.ignore != ["no-reply"]
        yield f"ignore={code(learned.ignore)}," + "  # take these out as you settle the points below" * is_for_now
    yield _SWITCH.format("its persona's goal leads to each gate" if learned.gated else "you have edited its persona")
    if not lesson.unsettled:
        yield "scenarios=[Fuzz()],"
        return
    yield from ("scenarios=[", "    Fuzz(")
    yield "        # The search cannot pass until you settle each of these, and delete it."
    points = [code(text.partition("\n")[0].removesuffix(" If it is one:")) for text in lesson.unsettled]
    yield from (f"        {line}" for line in ("unsettled=[", *(f"    {point}," for point in points), "],"))
    yield from ("    )", "],")


def _dialect(dialect: Any) -> str:
    given = ((item.name, getattr(dialect, item.name), item.default) for item in fields(dialect))
    changed = {name: value for name, value, default in given if default is not MISSING and code(value) != code(default)}
    return call(type(dialect).__name__, dialect.place, **changed)
