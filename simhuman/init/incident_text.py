"""An incident as the text of a suite."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from simhuman._util.redaction import redactor
from simhuman.human.policy import Ruling
from simhuman.init.incident import Incident, Noted
from simhuman.init.source import block, call, code, comment, listing
from simhuman.init.suite_text import gate_lines, talking_lines
from simhuman.learn.learner import Lesson
from simhuman.protocol.past_thread import PastCall

NO_AGENT = (
    "No agent is named, so only the tools that the thread called are stubbed, and any other would really run. "
    "Delete the suite file, and run from-thread again with --agent."
)
_RECORDED = '''
def recorded(*calls):
    """A stub that gives the thread's result for the same arguments, or else its last result."""
    return lambda args: next((result for given, result in calls if given.items() <= args.items()), calls[-1][1])

'''
_LONGEST_NOTE = 300


def incident_text(name: str, reference: str | None, incident: Incident, lesson: Lesson | None) -> str:
    """Secrets are hidden in the data, since hiding one in source could take a closing quote with it."""
    rulings = {ruling.kind for decisions in incident.decisions.values() for ruling, _ in decisions}
    dialects = [*lesson.learned.reviews.values(), *lesson.learned.questions.values()] if lesson else []
    classes = {"Scenario", "Suite", *(type(dialect).__name__ for dialect in dialects)}
    classes |= {name for name, is_used in [("Policy", rulings), ("Gate", any(incident.gates.values()))] if is_used}
    lines = [
        f"from simhuman import {', '.join([*sorted(classes), *sorted(rulings)])}",
        "",
        *([_RECORDED] if any(map(_has_several_results, incident.stubs.values())) else []),
        *(line for gap in incident.gaps for line in comment(brief(gap))),
        *block("scenario = Scenario(", [f"{code(redactor()(name))},", *_conversation(incident)], ")"),
        "",
        *block("suite = Suite(", list(_settings(reference, incident, lesson)), ")"),
    ]
    return "\n".join(lines) + "\n"


def brief(note: str) -> str:
    return textwrap.shorten(redactor()(note), _LONGEST_NOTE, placeholder=" ...")


def ruling_code(ruling: Ruling) -> str:
    message, changes = redactor()(ruling.message), redactor()(ruling.changes)
    return call(ruling.kind, *([] if message is None else [message]), **changes)


def _conversation(incident: Incident) -> Iterator[str]:
    yield from listing("say=[", list(map(_hidden, incident.say)))
    if incident.answers:
        yield from _noted("answers=[", incident.answers, _hidden)
    if incident.decisions:
        rules = (_noted(f"{_hidden(tool)}: [", items, ruling_code) for tool, items in incident.decisions.items())
        yield from block("policy=Policy({", [line for rule in rules for line in rule], "}),")
    yield "# The built-in checks always apply. Add expect=[...] for what else should have happened."


def _settings(reference: str | None, incident: Incident, lesson: Lesson | None) -> Iterator[str]:
    if reference is None:
        yield from (*comment(NO_AGENT), '"YOUR_AGENT.py:graph",  # PLACEHOLDER')
    else:
        yield f"{code(reference)},"
    yield from gate_lines(redactor()(incident.gates))
    if incident.stubs:
        lines = [line for name, calls in incident.stubs.items() for line in _stub(name, calls)]
        yield from block("stubs={", lines, "},")
    if incident.live:
        yield from comment(brief(f"These ask or hand work on, and really run: {', '.join(incident.live)}."))
    if lesson is not None:
        yield from map(redactor(), talking_lines(lesson))
        if lesson.learned.ignore == ["no-reply"]:  # any other check that is left out could be the incident's
            yield 'ignore=["no-reply"],'
    yield "scenarios=[scenario],"


def _stub(name: str, calls: list[PastCall]) -> list[str]:
    if not calls:
        return [f'{_hidden(name)}: "Done.",  # the thread has no result of it']
    if not _has_several_results(calls):
        return [f"{_hidden(name)}: {_result(calls[0])},"]
    return block(f"{_hidden(name)}: recorded(", [f"({_hidden(item.args)}, {_result(item)})," for item in calls], "),")


def _has_several_results(calls: list[PastCall]) -> bool:
    return any(item.result != calls[0].result for item in calls)


def _result(past: PastCall) -> str:
    return f"({', '.join(map(_hidden, past.result))})" if isinstance(past.result, tuple) else _hidden(past.result)


def _noted(opening: str, items: list[Noted], as_code: Callable[[Any], str]) -> list[str]:
    if not any(note for _, note in items):
        return listing(opening, [as_code(value) for value, _ in items])
    lines = [line for value, note in items for line in (*comment(brief(note or "")), f"{as_code(value)},")]
    return block(opening, lines, "],")


def _hidden(value: Any) -> str:
    return code(redactor()(value))
