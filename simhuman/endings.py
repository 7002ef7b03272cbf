"""The ways in which a conversation can end before its user has left."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from simhuman.findings import Remark
from simhuman.transcript import ConditionName, Stop, StopReason

Limit = Literal["steps", "pauses", "calls", "seconds", "silence", "replies"]
_LIMIT_MESSAGES: dict[Limit, str] = {
    "steps": "The turn did not end within {} steps. If it needs more, raise Limits(steps=...).",
    "pauses": "The turn paused over {} times. If it needs to, raise Limits(pauses=...).",
    "calls": "The turn made over {} calls.",
    "seconds": "The turn was still going after {:g} s. If it is just slow, raise Limits(seconds=...).",
    "silence": (
        "The agent hung: it took no step and made no call for {:g} s. If it is just slow, raise Limits(silence=...)."
    ),
    "replies": "The model answered {} times without calling a tool, and the turn still went on.",
}


@dataclass(frozen=True)
class _WithMessage:
    message: str
    reason: ClassVar[StopReason]

    @property
    def stop(self) -> Stop:
        return Stop(reason=self.reason, message=self.message)


class HarnessFault(_WithMessage):
    """The harness, the simulator or the set-up failed."""

    reason = "error"


class UnknownPause(HarnessFault):
    """No dialect knows the pause that the agent came to."""


@dataclass(frozen=True)
class MisfitPlaceholder(HarnessFault):
    """The agent could not use the made-up result of one of these stubbed `tools`."""

    tools: tuple[str, ...]


class RefusedAnswer(HarnessFault):
    """The schema of a pause refused the answer that it was sent."""


@dataclass(frozen=True)
class MissingInput(HarnessFault):
    """The agent looked for a `key` that the default input does not have."""

    key: str


@dataclass(frozen=True)
class _WithRemark:
    why: Remark
    reason: ClassVar[StopReason]

    @property
    def message(self) -> str:
        return str(self.why)

    @property
    def stop(self) -> Stop:
        return Stop(reason=self.reason, message=self.message)


class Unobservable(_WithRemark):
    """To go on would have had a real effect, or one that could not be seen."""

    reason = "unobservable"


class DeadEnd(_WithRemark):
    """The stand-ins of a search found no way on."""

    reason = "dead-end"


class Blocked(DeadEnd):
    """The guard stopped a contact with the outside."""


@dataclass(frozen=True)
class NewPause(DeadEnd):
    """An agent that is being learned came to a pause that has not been studied yet."""

    pause: Any


class StoppedAtEffect(DeadEnd):
    """A gated node made its first contact with the outside. That is its run, and no stub says how it would go on."""


@dataclass(frozen=True)
class CutByCondition(DeadEnd):
    """A condition that the search brought in ended the conversation, through no fault of the agent's."""

    condition: ConditionName


@dataclass(frozen=True)
class OverLimit:
    limit: Limit
    value: float

    @property
    def stop(self) -> Stop:
        reason: StopReason = "timeout" if self.limit in ("seconds", "silence") else "runaway"
        return Stop(reason=reason, message=_LIMIT_MESSAGES[self.limit].format(self.value))


@dataclass(frozen=True)
class Crash:
    """The agent raised. `site` is the last line of its own code, and `key` is what a KeyError did not find.

    It `is_meant` if it came from a `raise` or an `assert`.
    """

    error_type: str
    summary: str
    site: str | None
    traceback: str
    key: object = None
    is_meant: bool = False

    @property
    def stop(self) -> Stop:
        message = f"The agent raised {self.summary}" + (f" at {self.site}" if self.site else "")
        return Stop(reason="crash", message=message, traceback=self.traceback)


Ending = HarnessFault | Unobservable | DeadEnd | OverLimit | Crash
CANCELLED = HarnessFault("The run was stopped.")


class Stopped(BaseException):
    """Ends a conversation. It is no Exception, so that the agent's own handlers and retries let it through."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.stop.message)
        self.ending = ending
