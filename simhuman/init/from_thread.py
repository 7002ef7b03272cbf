"""`simhuman from-thread`: writes a suite that replays an exported thread. It never overwrites a file."""

import os
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

from simhuman._util.files import PROJECT, THREAD, read_json
from simhuman._util.redaction import redactor
from simhuman.adapters.listing import read_thread
from simhuman.errors import UsageError
from simhuman.human.policy import Ruling
from simhuman.init.incident import Incident, Layout, Noted, Rules, incident_of, layout_of
from simhuman.init.scaffold import importable_agent, lesson_of, refuse_existing, write_new
from simhuman.init.source import block, call, code, comment, gate_lines, listing, talking_lines
from simhuman.learn.learner import Lesson
from simhuman.protocol.adapter import PastCall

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
_PROJECT_FILE = "langgraph.json"


def write_from_thread(file: Path, agent: str | None, gated: list[str], out: Path | None) -> list[str]:
    """Write the suite, and return the lines to print."""
    thread = read_thread(read_json(file, THREAD, "Save the export with json.dump()."), str(file))
    out = out or Path("suites", re.sub(r"\W+", "_", file.stem) + "_thread.py")
    if out.suffix != ".py":
        raise UsageError(f"--out is {out}, but a suite is a Python file. End its name with .py.")
    refuse_existing({out: None})
    if agent is not None and "://" in agent:
        raise UsageError("Nothing can be stubbed in a deployed graph. Give --agent its source file.")
    if agent := agent or _in_project(thread.graph):
        agent = importable_agent(agent, Path())
    lesson = lesson_of(agent, Path()) if agent else None
    incident = incident_of(thread, lesson, layout_of(agent) if agent else Layout(), gated)
    write_new({out: incident_text(file.stem, _seen_from(out, agent) if agent else None, incident, lesson)})
    summary = [f"wrote {out.as_posix()}", "", *map(brief, _inferred(incident, agent))]
    if doubts := list(dict.fromkeys(map(brief, _doubts(incident, lesson)))):
        summary += ["", "Not known:", *(f"- {doubt}" for doubt in doubts)]
    again = f"{NO_AGENT}\nNext: simhuman from-thread {quote(file.as_posix())} --agent FILE.py:GRAPH"
    return [*summary, "", f"Next: simhuman run {quote(out.as_posix())}" if agent else again]


def _in_project(graph: str | None) -> str | None:
    with suppress(UsageError, LookupError, TypeError):
        if graph in read_json(Path(_PROJECT_FILE), PROJECT)["graphs"]:
            return f"{_PROJECT_FILE}:{graph}"
    return None


def _seen_from(suite: Path, agent: str) -> str:
    source, colon, name = agent.rpartition(":")
    source, name = (source, colon + name) if colon else (agent, "")
    if Path(source).is_absolute() or not Path(source).is_file():
        return agent
    return Path(os.path.relpath(source, suite.resolve().parent)).as_posix() + name


def _inferred(incident: Incident, agent: str | None) -> Iterator[str]:
    if agent:
        yield f"The agent is {agent}."
    yield f"Messages: {len(incident.say)}. Answers: {len(incident.answers)}."
    for tool, decisions in incident.decisions.items():
        yield f"Decisions on {tool}: {', '.join(ruling_code(ruling) for ruling, _ in decisions)}."
    if incident.others:
        yield f"Further scenarios try the other answer: {', '.join(incident.others)}."
    yield f"Gated: {', '.join(incident.gates) or 'nothing'}."
    if stubbed := [name for name in incident.stubs if name not in incident.gates]:
        yield f"Stubbed, and not gated: {', '.join(stubbed)}. To check that one is approved, name it in --gated."
    if incident.live:
        yield _really_run(incident)


def _really_run(incident: Incident) -> str:
    return f"These ask or hand work on, and really run: {', '.join(incident.live)}."


def _doubts(incident: Incident, lesson: Lesson | None) -> Iterator[str]:
    yield from incident.gaps
    for items in (incident.answers, *incident.decisions.values()):
        yield from (note for _, note in items if note)
    if lesson is not None:
        nodes = (name for name in lesson.unasked if name.startswith('node "'))
        yield from (f"The {node} reaches outside the process with no tool, and will really do so." for node in nodes)
        yield from (str(item).partition(" Until then,")[0] for item in lesson.unsettled)
        yield from lesson.errors[:1]


def incident_text(name: str, reference: str | None, incident: Incident, lesson: Lesson | None) -> str:
    """The suite's source. Secrets are hidden in its data, since hiding one in source could take a closing quote."""
    lines = [
        f"from simhuman import {', '.join(_names_to_import(incident, lesson))}",
        "",
        *([_RECORDED] if any(map(_has_several_results, incident.stubs.values())) else []),
        *([_APPROVE_GATED] if incident.unseen else []),
        *(line for gap in incident.gaps for line in comment(brief(gap))),
        *block("scenario = Scenario(", [f"{_safe_code(name)},", *_conversation(incident)], ")"),
        "",
        *_other_answers(name, incident),
        *block("suite = Suite(", list(_settings(reference, incident, lesson)), ")"),
    ]
    return "\n".join(lines) + "\n"


def _names_to_import(incident: Incident, lesson: Lesson | None) -> list[str]:
    policies = [incident.decisions, *incident.others.values()]
    rulings = {ruling.kind for rules in policies for decisions in rules.values() for ruling, _ in decisions}
    if incident.unseen:
        rulings |= {"approve", "reject"}
    is_used = {"Policy": rulings, "Gate": any(incident.gates.values()), "Persona": incident.wants is not None}
    dialects = [*lesson.learned.reviews.values(), *lesson.learned.questions.values()] if lesson else []
    classes = {"Scenario", "Suite", *(type(dialect).__name__ for dialect in dialects)}
    classes |= {name for name in is_used if is_used[name]}
    return [*sorted(classes), *sorted(rulings)]


def brief(note: str) -> str:
    return textwrap.shorten(redactor()(note), _LONGEST_NOTE, placeholder=" ...")


def ruling_code(ruling: Ruling) -> str:
    message, changes = redactor()(ruling.message), redactor()(ruling.changes)
    return call(ruling.kind, *([] if message is None else [message]), **changes)


def _other_answers(name: str, incident: Incident) -> list[str]:
    if not incident.others:
        return []
    same = ["say=scenario.say,", "answers=scenario.answers,"] if incident.answers else ["say=scenario.say,"]
    scenarios = []
    for other, rules in incident.others.items():
        scenarios += block("Scenario(", [f"{_safe_code(f'{name}: {other}')},", *same, *_policy(rules, incident)], "),")
    note = "# A wrong guess could hide the fault, so these give the other answer."
    return [note, *block("other_answers = [", scenarios, "]"), ""]


def _policy(decisions: Rules, incident: Incident) -> list[str]:
    if not decisions:
        return ["policy=Policy(default=approve_gated),"] if incident.unseen else []
    lines = [line for tool, items in decisions.items() for line in _noted(f"{_safe_code(tool)}: [", items, ruling_code)]
    return block("policy=Policy({", lines, "}, default=approve_gated)," if incident.unseen else "}),")


def _conversation(incident: Incident) -> Iterator[str]:
    yield from listing("say=[", list(map(_safe_code, incident.say)))
    if incident.answers:
        yield from _noted("answers=[", incident.answers, _safe_code)
    yield from _policy(incident.decisions, incident)
    if incident.wants is not None:
        wants = listing("wants=[", list(map(_safe_code, incident.wants)))
        note = "# The calls that got a yes. If the thread did the wrong thing, write the right calls here."
        yield from block("persona=Persona(", ['name="User",', 'goal="As in the thread.",', note, *wants], "),")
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
        yield from comment(brief(_really_run(incident)))
    if lesson is not None:
        yield from map(redactor(), talking_lines(lesson))
        if lesson.learned.ignore == ["no-reply"]:  # any other check that is left out could be the incident's
            yield 'ignore=["no-reply"],'
    yield "scenarios=[scenario, *other_answers]," if incident.others else "scenarios=[scenario],"


def _stub(name: str, calls: list[PastCall]) -> list[str]:
    if not calls:
        return [f'{_safe_code(name)}: "Done.",  # the thread has no result of it']
    if not _has_several_results(calls):
        return [f"{_safe_code(name)}: {_result(calls[0])},"]
    pairs = [f"({_safe_code(item.args)}, {_result(item)})," for item in calls]
    return block(f"{_safe_code(name)}: recorded(", pairs, "),")


def _has_several_results(calls: list[PastCall]) -> bool:
    return any(item.result != calls[0].result for item in calls)


def _result(past: PastCall) -> str:
    return f"({', '.join(map(_safe_code, past.result))})" if isinstance(past.result, tuple) else _safe_code(past.result)


def _noted(opening: str, items: list[Noted], as_code: Callable[[Any], str]) -> list[str]:
    if not any(note for _, note in items):
        return listing(opening, [as_code(value) for value, _ in items])
    lines = [line for value, note in items for line in (*comment(brief(note or "")), f"{as_code(value)},")]
    return block(opening, lines, "],")


def _safe_code(value: Any) -> str:
    """A value as source, with its secrets hidden."""
    return code(redactor()(value))
