"""Loads the agent or the suite that a command is pointed at."""

from dataclasses import dataclass, replace
from pathlib import Path

from simhuman._util.imports import holds_suite
from simhuman.init.scaffold import importable_agent, lesson_of
from simhuman.learn.learner import Lesson
from simhuman.spec.plan import Plan
from simhuman.suite import Suite, load_plan


@dataclass
class Subject:
    """An agent comes with its `reference`, and with the `lesson` that its plan is made from."""

    plan: Plan
    reference: str = ""
    lesson: Lesson | None = None


def load(given: str, folder: Path) -> Subject:
    if (path := folder / given).is_file() and holds_suite(path):
        return Subject(load_plan(path))
    reference = importable_agent(given, folder)
    lesson = lesson_of(reference, folder)
    target = lesson.learned.under(replace(Suite(reference).plan.target, folder=folder))
    return Subject(Plan(target, []), reference, lesson)
