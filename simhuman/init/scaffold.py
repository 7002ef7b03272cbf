"""`simhuman init`: writes a first suite and persona. It never overwrites a file."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from simhuman._util.files import shipped
from simhuman._util.redaction import redactor
from simhuman.adapters.locating import find_agent, web_app_in
from simhuman.errors import UsageError
from simhuman.findings import remark
from simhuman.init.source import block, call, code, comment, listing
from simhuman.init.web import web_suite
from simhuman.learn.learner import Lesson, assumptions, learn
from simhuman.spec.scenarios import Fuzz
from simhuman.suite import Suite
from simhuman.transcript import Asked

_SWITCH = "# Add `conversation` here once {}. It calls the agent's real model."
_SETTLE = "# The search cannot pass until you settle each of these, and delete it."
_SETTLE_FUNCTIONS = "# Nothing is tested until you settle each of these in the functions above, and delete it."
_HEAD = """\
name: First user
goal: Ask for the main thing that this agent does.  # Replace this: it opens the conversation.
style: Short and plain.
facts:  # told only when asked for
"""
_WANTS = "# the calls that meet the goal. Add the arguments that matter, as in {argument: $name of a fact}."
_FILLER = re.compile(
    r"\b(?:what|which|whats|is|are|do|does|did|would|will|should|shall|can|could|please|you|your|i|we|me|us|the|a|an"
    r"|like|want|prefer|need|enter|give|tell|provide|choose|pick|select|use|to|of|for|be|it|s)\b"
)
_USUAL = {
    "e-?mail": "sam@example.com",
    r"date|\bday\b|\bwhen\b": "2030-01-15",
    r"\btime\b": "09:00",
    "phone": "+1 202 555 0100",
    "how many|how much|amount|budget|number|quantity|age": "2",
    "city|where|destination|location": "Lisbon",
    "name|who": "Sam",
}
_LONGEST_KEY = 8
_DEMO_PERSONAS = ("cooperative", "terse")


def write_demo(folder: Path) -> list[Path]:
    names = ["suites/clarify.py", *(f"suites/demo_agents/{name}.py" for name in ("__init__", "rule_model", "travel"))]
    names += [f"personas/{name}.yaml" for name in _DEMO_PERSONAS]
    sources = {Path(name): shipped(Path(name).parts[0]).parent / name for name in names}
    return write_new({folder / name: source.read_text(encoding="utf-8") for name, source in sources.items()})


def write_for(agent: str, folder: Path) -> tuple[list[Path], list[str]]:
    """The files that were written, the suite first, and what the owner should look at in it."""
    if (found := web_app_in(agent, folder)) is not None:
        return _write_for_a_service(agent, *found, folder)
    agent = importable_agent(agent, folder)
    source, _, attribute = agent.rpartition(":")
    is_generic = not source or attribute in ("graph", "agent", "app", "builder", "workflow")
    stem = Path(source or agent).stem.rpartition(".")[2] if is_generic and ".json:" not in agent else attribute
    name = "agent" if agent.endswith(".json") else re.sub(r"\W+", "_", stem)
    suite, persona = folder / "suites" / f"{name}_suite.py", folder / "personas" / f"{name}_user.yaml"
    refuse_existing({suite: None})
    lesson = lesson_of(agent, folder)
    return _written({suite: suite_text(_from_the_suites(agent, folder), lesson, persona.name)}, persona, lesson)


def _from_the_suites(agent: str, folder: Path) -> str:
    is_relative_file = (folder / (agent.rpartition(":")[0] or agent)).is_file() and not Path(agent).is_absolute()
    return f"../{agent}" if is_relative_file else agent


def _write_for_a_service(file: str, name: str, api: Any, folder: Path) -> tuple[list[Path], list[str]]:
    stem = re.sub(r"\W+", "_", Path(file).stem)
    suite, persona = folder / "suites" / f"{stem}_suite.py", folder / "personas" / f"{stem}_user.yaml"
    refuse_existing({suite: None})
    made = web_suite(api, folder)
    made.lesson.learned.reviews, made.lesson.learned.questions = {}, {}  # `read` says what a card means
    imports, _, rest = suite_text(None, made.lesson, persona.name, made.unknown).partition("\n\n")
    names = sorted(
        {*imports.split("import ")[1].split(", "), *re.findall(r"\b(App|Approval|Question)\(", made.functions)}
    )
    standard = {
        "json.loads": "import json",
        "": "from contextlib import contextmanager",
        "uuid4": "from uuid import uuid4",
    }
    module = ".".join(Path(os.path.relpath(folder / file, folder)).with_suffix("").parts)
    lines = [line for sign, line in standard.items() if sign in made.functions]
    lines += ["", f"from {module} import {name}", "from fastapi.testclient import TestClient", ""]
    lines += [
        f"from simhuman import {', '.join(names)}",
        "",
        f"http = TestClient({name})",
        "",
        "",
        made.functions,
        "",
        rest,
    ]
    written, points = _written({suite: "\n".join(lines)}, persona, made.lesson)
    return written, [*points, *(str(remark("app-not-worked-out", what=point)) for point in made.unknown)]


def _written(files: dict[Path, str], persona: Path, lesson: Lesson) -> tuple[list[Path], list[str]]:
    questions = [item for item in lesson.questions if item.text not in lesson.written_by_stand_ins]
    files |= {} if persona.exists() else {persona: persona_text(questions, list(lesson.learned.gated))}
    hidden = {path: redactor()(text) for path, text in files.items()}
    return write_new(hidden), ["\n".join(assumptions(lesson)), *map(str, lesson.unsettled), *lesson.errors[:1]]


def importable_agent(agent: str, folder: Path) -> str:
    located = find_agent(agent, folder)
    if located.stopped_at is not None:
        fix = 'A suite imports all of it, so put that code under `if __name__ == "__main__":` first.'
        raise UsageError(f"The agent's import was stopped at {located.stopped_at}, which {located.why}. {fix}")
    return located.reference


def lesson_of(agent: str, folder: Path) -> Lesson:
    return learn(replace(Suite(agent).plan.target, folder=folder), Fuzz(outside="block"), seed=0)


def refuse_existing(files: dict[Path, str | None]) -> None:
    for path, text in files.items():
        is_the_same = text is not None and path.is_file() and path.read_bytes() == text.encode()
        if path.is_symlink() or (path.exists() and not is_the_same):
            raise UsageError(f"{path} exists already, and simhuman never overwrites. Move it away, or write elsewhere.")


def unused_path(folder: Path, stem: str, suffix: str) -> Path:
    paths = (folder / (stem + f"_{number}" * (number > 1) + suffix) for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def write_new(files: dict[Path, str]) -> list[Path]:
    refuse_existing({**files})
    try:
        for path, text in files.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="\n") as file:
                    file.write(text)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}. Use another folder.") from error
    return list(files)


def suite_text(reference: str | None, lesson: Lesson, persona: str, unknown: Sequence[str] = ()) -> str:
    lines = [f"{code(reference) if reference else 'application'},", *_settings(lesson)]
    if unknown:
        lines += [_SETTLE_FUNCTIONS, *block("unsettled=[", [f"{code(point)}," for point in unknown], "],")]
    body = "".join(f"    {line}\n" for line in lines)
    used = _names_used_in(body)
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


def suite_with(scenario: str, rulings: Sequence[str], agent: str, lesson: Lesson, folder: Path) -> str:
    """A suite for the source of a `conversation`."""
    lines = [f"{code(_from_the_suites(agent, folder))},", *_agent_lines(lesson), "scenarios=[conversation],"]
    suite = "\n".join(block("suite = Suite(", lines, ")"))
    used = _names_used_in(suite)
    names = [*sorted(["Scenario", "Suite", *used]), *rulings]
    return f"from simhuman import {', '.join(names)}\n\n{scenario}\n\n{suite}\n"


def _names_used_in(settings: str) -> list[str]:
    return [name for name in ("Gate", "QuestionAt", "ReviewAt") if f'{name}("' in settings]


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
    for name in ("input", "config", "context", "reply", "stubs"):
        if (value := getattr(learned, name)) or (name == "context" and value is not None):
            yield f"{name}={code(value)},"


def _agent_lines(lesson: Lesson) -> Iterator[str]:
    learned = lesson.learned
    yield from gate_lines({name: gate.model_dump(exclude_defaults=True) for name, gate in learned.gated.items()})
    if lesson.unasked:
        yield from comment(f"These run with nobody asked: {', '.join(lesson.unasked)}. Gate each that needs approval.")
    yield from talking_lines(lesson)
    if learned.ignore:
        reminder = "" if learned.ignore == ["no-reply"] else "  # take these out as you settle the points below"
        yield f"ignore={code(learned.ignore)},{reminder}"


def _settings(lesson: Lesson) -> Iterator[str]:
    yield from _agent_lines(lesson)
    yield _SWITCH.format(
        "its persona's goal leads to each gate" if lesson.learned.gated else "you have edited its persona"
    )
    if not lesson.unsettled:
        yield "scenarios=[Fuzz()],"
        return
    points = [code(str(item).partition("\n")[0].removesuffix(" If it is one:")) for item in lesson.unsettled]
    arguments = [_SETTLE, *block("unsettled=[", [f"{point}," for point in points], "],")]
    yield from block("scenarios=[", block("Fuzz(", arguments, ")"), "],")


def _dialect(dialect: Any) -> str:
    given = ((item.name, getattr(dialect, item.name), item.default) for item in fields(dialect))
    changed = {name: value for name, value, default in given if default is not MISSING and code(value) != code(default)}
    return call(type(dialect).__name__, dialect.place, **changed)


def persona_text(questions: list[Asked], gated: list[str]) -> str:
    facts: dict[str, str] = {}
    for question in questions:
        asked = re.split(r"[?\n(]", question.text.lower())[0].rpartition(". ")[2]
        key = " ".join(re.findall(r"\w\w+", _FILLER.sub(" ", asked))[:_LONGEST_KEY])
        usual = next((value for sign, value in _USUAL.items() if re.search(sign, asked)), "anything is fine")
        if key:
            facts.setdefault(key, next(iter(question.options), usual))
    text = yaml.safe_dump(
        facts or {"name": "Sam", "email address": "sam@example.com"}, allow_unicode=True, sort_keys=False
    )
    return _HEAD + "".join(f"  {line}\n" for line in text.splitlines()) + _wants_text(gated)


def _wants_text(gated: list[str]) -> str:
    """Which of the gated tools the goal leads to is for the owner to say, so all but the first are commented out."""
    lines = [f"- {name if name.isidentifier() else code(name)}: {{}}" for name in gated]
    if not lines:
        return f"# wants:  {_WANTS}\n#   - tool_name: {{}}\n"
    return f"wants:  {_WANTS}\n  {lines[0]}\n" + "".join(f"  # {line}\n" for line in lines[1:])
