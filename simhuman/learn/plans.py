"""Fills in a plan that names no gate."""

from simhuman._util.redaction import redactor
from simhuman.learn.assumptions import assumptions
from simhuman.learn.learner import learn
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Fuzz


def fill_in(plan: Plan, entry: Fuzz, seed: int) -> None:
    """What was learned goes among the flags, so that a saved case replays without learning again."""
    lesson = learn(plan.target, entry, seed)
    saved = redactor(held={})(lesson.learned.model_dump(mode="json", exclude_defaults=True))
    plan.target, plan.flags = lesson.learned.under(plan.target), (plan.flags or {}) | {"learned": saved}
    plan.assumptions, entry.unsettled = [*plan.assumptions, *assumptions(lesson)], lesson.unsettled
    plan.unasked = [*lesson.unasked, *plan.target.safe]
