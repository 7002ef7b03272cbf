"""`simhuman from-thread`: writes a suite that replays an exported thread. It never overwrites a file."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shlex import quote

from simhuman._util.files import PROJECT, THREAD, read_json
from simhuman.adapters.listing import read_thread
from simhuman.errors import UsageError
from simhuman.init.incident import Incident, incident_of
from simhuman.init.incident_text import NO_AGENT, brief, incident_text, ruling_code
from simhuman.init.layout import Layout, layout_of
from simhuman.init.scaffold import importable_agent, lesson_of, refuse_existing, write_new
from simhuman.learn.learner import Lesson

_PROJECT_FILE = "langgraph.json"


def write_from_thread(file: Path, agent: str | None, gated: list[str], out: Path | None) -> list[str]:
    """Returns the lines to print."""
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
        yield f"Further scenarios try the other answer: {', '.join(other.name for other in incident.others)}."
    yield f"Gated: {', '.join(incident.gates) or 'nothing'}."
    if stubbed := [name for name in incident.stubs if name not in incident.gates]:
        yield f"Stubbed, and not gated: {', '.join(stubbed)}. To check that one is approved, name it in --gated."
    if incident.live:
        yield f"These ask or hand work on, and really run: {', '.join(incident.live)}."


def _doubts(incident: Incident, lesson: Lesson | None) -> Iterator[str]:
    yield from incident.gaps
    for items in (incident.answers, *incident.decisions.values()):
        yield from (note for _, note in items if note)
    if lesson is not None:
        nodes = (name for name in lesson.unasked if name.startswith('node "'))
        yield from (f"The {node} reaches outside the process with no tool, and will really do so." for node in nodes)
        yield from (text.partition(" Until then,")[0] for text in lesson.unsettled)
        yield from lesson.errors[:1]
