"""An incident as the text of a suite."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from simhuman._util.redaction import redactor
from simhuman.human.policy import Ruling
from simhuman.init.incident import Incident, Noted, OtherAnswer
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
_APPROVE_GATED = '''
def approve_gated(request):
    """For the decisions that the export does not show. What is gated is stubbed, so a yes is safe."""
    return approve() if request.gated else reject()

'''
_LONGEST_NOTE = 300


def incident_text(name: str, reference: str | None, incident: Incident, lesson: Lesson | None) -> str:
    """Secrets are hidden in the data, since hiding one in source could take a closing quote with it."""
    rulings = {ruling.kind for decisions in incident.decisions.values() for ruling, _ in decisions}
    rulings |= {"approve", "reject"} if incident.unseen else set()
    rulings |= {ruling.kind for other in incident.others for rule in other.rules.values() for ruling in rule}
    dialects = [*lesson.learned.reviews.values(), *lesson.learned.questions.values()] if lesson else []
    classes = {"Scenario", "Suite", *(type(dialect).__name__ for dialect in dialects)}
    classes |= {name for name, is_used in [("Policy", rulings), ("Gate", any(incident.gates.values()))] if is_used}
    lines = [
        f"from simhuman import {', '.join([*sorted(classes), *sorted(rulings)])}",
        "",
        *([_RECORDED] if any(map(_has_several_results, incident.stubs.values())) else []),
        *([_APPROVE_GATED] if incident.unseen else []),
        *(line for gap in incident.gaps for line in comment(brief(gap))),
        *block("scenario = Scenario(", [f"{code(redactor()(name))},", *_conversation(incident)], ")"),
        "",
        *_other_answers(name, incident),
        *block("suite = Suite(", list(_settings(reference, incident, lesson)), ")"),
    ]
    return "\n".join(lines) + "\n"


def brief(note: str) -> str:
    return textwrap.shorten(redactor()(note), _LONGEST_NOTE, placeholder=" ...")


def ruling_code(ruling: Ruling) -> str:
    message, changes = redactor()(ruling.message), redactor()(ruling.changes)
    return call(ruling.kind, *([] if message is None else [message]), **changes)


def _other_answers(name: str, incident: Incident) -> Iterator[str]:
    if incident.others:
        yield "# A wrong guess could hide the fault, so these give the other answer."
        scenarios = (block("Scenario(", list(_other_answer(name, item, incident)), "),") for item in incident.others)
        yield from (*block("other_answers = [", [line for lines in scenarios for line in lines], "]"), "")


def _other_answer(name: str, other: OtherAnswer, incident: Incident) -> Iterator[str]:
    yield f"{_hidden(f'{name}: {other.name}')},"
    yield "say=scenario.say,"
    if incident.answers:
        yield "answers=scenario.answers,"
    yield from _policy({tool: [(ruling, None) for ruling in rule] for tool, rule in other.rules.items()}, incident)


def _policy(decisions: dict[str, list[Noted]], incident: Incident) -> list[str]:
    if not decisions:
        return ["policy=Policy(default=approve_gated),"] if incident.unseen else []
    lines = [line for tool, items in decisions.items() for line in _noted(f"{_hidden(tool)}: [", items, ruling_code)]
    return block("policy=Policy({", lines, "}, default=approve_gated)," if incident.unseen else "}),")


def _conversation(incident: Incident) -> Iterator[str]:
    yield from listing("say=[", list(map(_hidden, incident.say)))
    if incident.answers:
        yield from _noted("answers=[", incident.answers, _hidden)
    yield from _policy(incident.decisions, incident)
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
    yield "scenarios=[scenario, *other_answers]," if incident.others else "scenarios=[scenario],"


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
