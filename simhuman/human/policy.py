"""The reviewer: deterministic decisions at approval gates. No model is involved."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from simhuman.errors import HarnessError, UsageError, describe
from simhuman.transcript import Args, DecisionKind, Request, format_call

_DECISIONS = "approve(), reject(message), edit(**changed_args) or respond(message)"


@dataclass(frozen=True)
class Ruling:
    """A decision that is not yet tied to a request.

    `rename` makes an edit name another tool, and a `variant` above 0 is one of the gate's further ways to say no.
    """

    kind: DecisionKind
    message: str | None = None
    changes: Args = field(default_factory=dict)
    rename: str | None = None
    variant: int = 0


def approve() -> Ruling:
    """Let the call run as proposed."""
    return Ruling("approve")


def reject(message: str | None = None) -> Ruling:
    """Refuse the call, with a reason for the agent if the gate carries one."""
    return Ruling("reject", message)


def edit(**changed_args: Any) -> Ruling:
    """Let the call run with these arguments changed and the others kept."""
    return Ruling("edit", changes=changed_args)


def respond(message: str) -> Ruling:
    """Answer in the tool's place. The tool must not run."""
    return Ruling("respond", message)


Rule = Ruling | Sequence[Ruling] | Callable[[Request], Ruling]
_REJECT = reject()


class Policy:
    """Maps tool names or globs to rules. An exact name wins, then the first glob that matches, then `default`.

    A rule is a decision, a list of decisions (the last repeats), or a function of the request.
    """

    def __init__(self, rules: Mapping[str, Rule] | None = None, default: Rule = _REJECT) -> None:
        if not isinstance(rules, Mapping | None):
            raise UsageError(f'Policy takes a dict such as {{"pay": approve()}}, or default=, not {rules!r}.')
        self.rules = dict(rules or {})
        self.default = default
        for pattern, rule in [*self.rules.items(), ("default", default)]:
            _validate(pattern, rule)

    @property
    def named_tools(self) -> list[str]:
        """The tools that the policy names. A glob names none."""
        return [pattern for pattern in self.rules if not set(pattern) & set("*?[")]

    def pattern_for(self, tool: str) -> str | None:
        """The key of the rule that covers a tool, or None when only the default does."""
        if tool in self.rules:
            return tool
        return next((pattern for pattern in self.rules if fnmatchcase(tool, pattern)), None)


class Reviewer:
    """Applies a policy within one conversation, so that each list of decisions starts from its top."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._uses: Counter[str | None] = Counter()

    def decide(self, request: Request, *, rides_along: bool) -> Ruling:
        """A safe call that `rides_along` at a breakpoint must not sink its batch just for having no rule."""
        pattern = self._policy.pattern_for(request.tool)
        if pattern is None and rides_along:
            return approve()
        rule = self._policy.default if pattern is None else self._policy.rules[pattern]
        if isinstance(rule, Ruling):
            return rule
        if callable(rule):
            return _call(rule, request)
        self._uses[pattern] += 1
        return rule[min(self._uses[pattern], len(rule)) - 1]


def _call(rule: Callable[[Request], Ruling], request: Request) -> Ruling:
    subject = f"The policy's function for {format_call(request.tool, request.args)}"
    try:
        ruling = rule(request.model_copy(deep=True))
    except Exception as error:
        raise HarnessError(f"{subject} raised {describe(error)}.") from error
    if not isinstance(ruling, Ruling):
        raise HarnessError(f"{subject} returned {ruling!r}. Return {_DECISIONS}.")
    return ruling


def _validate(pattern: object, rule: object) -> None:
    if not isinstance(pattern, str):
        raise UsageError(f"A Policy's keys are tool names or globs, not {pattern!r}.")
    if any(rule is factory for factory in (approve, reject, edit, respond)):
        raise UsageError(f'The Policy rule for "{pattern}" lacks its parentheses. Write {_DECISIONS}.')
    listed = isinstance(rule, list | tuple) and rule and all(isinstance(item, Ruling) for item in rule)
    if not (isinstance(rule, Ruling) or callable(rule) or listed):
        fix = f"Use {_DECISIONS}, a list of them, or a function."
        raise UsageError(f'The Policy rule for "{pattern}" is {rule!r}. {fix}')
