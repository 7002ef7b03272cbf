"""Plays the human for a human-in-the-loop agent, and checks what the agent really did."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simhuman.dialects.places import QuestionAt, ReviewAt
    from simhuman.errors import UsageError
    from simhuman.human.persona import Persona
    from simhuman.human.policy import Policy, approve, edit, reject, respond
    from simhuman.pauses import Approval, Batch, Pause, Question, Update
    from simhuman.results import Report, Result
    from simhuman.spec.app import App
    from simhuman.spec.crowd import Crowd
    from simhuman.spec.scenarios import Case, Fuzz, Scenario
    from simhuman.spec.target import Gate, Limits, Remote
    from simhuman.suite import Suite
    from simhuman.transcript import Request, Transcript

# Names load on first use, so that --help and the pytest plugin import nothing heavy.
_HOMES = {
    "spec.scenarios": ("Case", "Fuzz", "Scenario"),
    "spec.crowd": ("Crowd",),
    "spec.app": ("App",),
    "dialects.places": ("QuestionAt", "ReviewAt"),
    "errors": ("UsageError",),
    "human.persona": ("Persona",),
    "human.policy": ("Policy", "approve", "edit", "reject", "respond"),
    "pauses": ("Approval", "Batch", "Pause", "Question", "Update"),
    "results": ("Report", "Result"),
    "suite": ("Suite",),
    "spec.target": ("Gate", "Limits", "Remote"),
    "transcript": ("Request", "Transcript"),
}
__all__ = [
    "App",
    "Approval",
    "Batch",
    "Case",
    "Crowd",
    "Fuzz",
    "Gate",
    "Limits",
    "Pause",
    "Persona",
    "Policy",
    "Question",
    "QuestionAt",
    "Remote",
    "Report",
    "Request",
    "Result",
    "ReviewAt",
    "Scenario",
    "Suite",
    "Transcript",
    "Update",
    "UsageError",
    "approve",
    "edit",
    "expect",
    "reject",
    "respond",
    "strategies",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"simhuman.{module}"), name)
        if name in __all__:
            return import_module(f"simhuman.{name}")
        raise AttributeError(f"module 'simhuman' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
