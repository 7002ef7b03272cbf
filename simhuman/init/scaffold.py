"""`simhuman init`: writes a first suite and persona. It never overwrites a file."""

import re
from dataclasses import replace
from pathlib import Path

from simhuman._util.files import shipped
from simhuman._util.redaction import redactor
from simhuman.errors import UsageError
from simhuman.init.persona_text import persona_text
from simhuman.init.suite_text import suite_text
from simhuman.learn.assumptions import assumptions
from simhuman.learn.finding import find_agent
from simhuman.learn.learner import Lesson, learn
from simhuman.spec.scenarios import Fuzz
from simhuman.suite import Suite

_DEMO_PERSONAS = ("cooperative", "free_text", "terse")


def write_demo(folder: Path) -> list[Path]:
    names = ["suites/clarify.py", *(f"suites/demo_agents/{name}.py" for name in ("__init__", "rule_model", "travel"))]
    names += [f"personas/{name}.yaml" for name in _DEMO_PERSONAS]
    sources = {Path(name): shipped(Path(name).parts[0]).parent / name for name in names}
    return write_new({folder / name: source.read_text(encoding="utf-8") for name, source in sources.items()})


def write_for(agent: str, folder: Path) -> tuple[list[Path], list[str]]:
    """The files that were written, the suite first, and what the owner should look at in it."""
    agent = importable_agent(agent, folder)
    source, _, attribute = agent.rpartition(":")
    is_generic = not source or attribute in ("graph", "agent", "app", "builder", "workflow")
    stem = Path(source or agent).stem.rpartition(".")[2] if is_generic and ".json:" not in agent else attribute
    name = "agent" if agent.endswith(".json") else re.sub(r"\W+", "_", stem)
    suite, persona = folder / "suites" / f"{name}_suite.py", folder / "personas" / f"{name}_user.yaml"
    refuse_existing({suite: None})
    lesson = lesson_of(agent, folder)
    is_relative_file = (folder / (source or agent)).is_file() and not Path(agent).is_absolute()
    files = {suite: suite_text(f"../{agent}" if is_relative_file else agent, lesson, persona.name)}
    questions = [item for item in lesson.questions if item.text not in lesson.written_by_stand_ins]
    files |= {} if persona.exists() else {persona: persona_text(questions)}
    hidden = {path: redactor()(text) for path, text in files.items()}
    return write_new(hidden), ["\n".join(assumptions(lesson)), *lesson.unsettled, *lesson.errors[:1]]


def importable_agent(agent: str, folder: Path) -> str:
    located = find_agent(agent, folder)
    if located.stopped_at is not None:
        fix = 'A suite imports all of it, so put that code under `if __name__ == "__main__":` first.'
        raise UsageError(f"{located.stopped_at} runs the agent or reads input on import, and was stopped. {fix}")
    return located.reference


def lesson_of(agent: str, folder: Path) -> Lesson:
    return learn(replace(Suite(agent).plan.target, folder=folder), Fuzz(outside="block"), seed=0)


def refuse_existing(files: dict[Path, str | None]) -> None:
    for path, text in files.items():
        if path.is_symlink() or (
            path.exists() and (text is None or not path.is_file() or path.read_bytes() != text.encode())
        ):
            raise UsageError(f"{path} exists already, and simhuman never overwrites. Move it away, or write elsewhere.")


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
