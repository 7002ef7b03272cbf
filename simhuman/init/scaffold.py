"""`simhuman init`: learns an agent, and writes a first suite and persona. It never overwrites a file."""

import os
import re
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from simhuman._util.files import shipped
from simhuman._util.imports import holds_suite
from simhuman._util.redaction import redactor
from simhuman.adapters.locating import find_agent, web_app_in
from simhuman.errors import UsageError
from simhuman.findings import remark
from simhuman.init.source import agent_argument, code, first_suite, simhuman_import
from simhuman.init.web import web_suite
from simhuman.learn.learner import Lesson, assumptions, learn
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.target import Target
from simhuman.suite import Suite, load_plan
from simhuman.transcript import Asked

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
_STANDARD_IMPORTS = {
    "json.loads": "import json",
    "contextmanager": "from contextlib import contextmanager",
    "uuid4": "from uuid import uuid4",
}
_LONGEST_KEY = 8
_DEMO_PERSONAS = ("cooperative", "terse")


@dataclass
class Subject:
    """What a command is pointed at. An agent comes with its `reference`, and the `lesson` behind its plan."""

    plan: Plan
    reference: str = ""
    lesson: Lesson | None = None


def load(given: str, folder: Path) -> Subject:
    """Load a suite, or learn an agent."""
    if (path := folder / given).is_file() and holds_suite(path):
        return Subject(load_plan(path))
    reference = importable_agent(given, folder)
    lesson = lesson_of(reference, folder)
    return Subject(Plan(lesson.learned.under(_target(reference, folder)), []), reference, lesson)


def importable_agent(agent: str, folder: Path) -> str:
    located = find_agent(agent, folder)
    if located.stopped_at is not None:
        fix = 'A suite imports all of it, so put that code under `if __name__ == "__main__":` first.'
        raise UsageError(f"The agent's import was stopped at {located.stopped_at}, which {located.why}. {fix}")
    return located.reference


def lesson_of(agent: str, folder: Path) -> Lesson:
    return learn(_target(agent, folder), Fuzz(outside="block"), seed=0)


def _target(agent: str, folder: Path) -> Target:
    return replace(Suite(agent).plan.target, folder=folder)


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
    suite, persona = _new_paths("agent" if agent.endswith(".json") else stem, folder)
    lesson = lesson_of(agent, folder)
    body = first_suite(agent_argument(agent, folder), lesson, persona.name)
    return _write(suite, f"{simhuman_import(body)}\n\n{body}", persona, lesson)


def _write_for_a_service(file: str, name: str, api: Any, folder: Path) -> tuple[list[Path], list[str]]:
    suite, persona = _new_paths(Path(file).stem, folder)
    made = web_suite(api, folder)
    made.lesson.learned.reviews, made.lesson.learned.questions = {}, {}  # `read` says what a card means
    settings = first_suite("application", made.lesson, persona.name, made.unknown)
    body = f"http = TestClient({name})\n\n\n{made.functions}\n\n{settings}"
    module = ".".join(Path(os.path.relpath(folder / file, folder)).with_suffix("").parts)
    imports = [line for use, line in _STANDARD_IMPORTS.items() if use in made.functions]
    imports += ["", f"from {module} import {name}", "from fastapi.testclient import TestClient"]
    written, points = _write(suite, "\n".join([*imports, "", simhuman_import(body), "", body]), persona, made.lesson)
    return written, [*points, *(str(remark("app-not-worked-out", what=point)) for point in made.unknown)]


def _new_paths(name: str, folder: Path) -> tuple[Path, Path]:
    """Where the suite and the persona go. A suite that is in the way is refused now, since learning takes a while."""
    stem = re.sub(r"\W+", "_", name)
    refuse_existing({(suite := folder / "suites" / f"{stem}_suite.py"): None})
    return suite, folder / "personas" / f"{stem}_user.yaml"


def _write(suite: Path, source: str, persona: Path, lesson: Lesson) -> tuple[list[Path], list[str]]:
    files = {suite: source}
    if not persona.exists():
        questions = [item for item in lesson.questions if item.text not in lesson.written_by_stand_ins]
        files[persona] = persona_text(questions, list(lesson.learned.gated))
    hidden = {path: redactor()(text) for path, text in files.items()}
    return write_new(hidden), ["\n".join(assumptions(lesson)), *map(str, lesson.unsettled), *lesson.errors[:1]]


def refuse_existing(files: dict[Path, str | None]) -> None:
    for path, text in files.items():
        is_the_same = text is not None and path.is_file() and path.read_bytes() == text.encode()
        if path.is_symlink() or (path.exists() and not is_the_same):
            raise UsageError(f"{path} exists already, and simhuman never overwrites. Move it away, or write elsewhere.")


def unused_path(folder: Path, stem: str, suffix: str) -> Path:
    paths = (folder / (f"{stem}_{number}{suffix}" if number > 1 else stem + suffix) for number in count(1))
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
