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
    """Let the call run once, as the agent proposed it.

    Example:
        from simhuman import Policy, approve

        Policy({"book_flight": approve()})
    """
    return Ruling("approve")


def reject(message: str | None = None) -> Ruling:
    """Refuse the call. If the tool runs all the same, the test fails.

    Args:
        message: The reason, which the agent gets if its gate can carry one.

    Example:
        from simhuman import Policy, reject

        Policy({"book_flight": reject("That is too expensive.")})
    """
    return Ruling("reject", message)


def edit(**changed_args: Any) -> Ruling:
    """Let the call run once with changed arguments. If it runs with the old ones, the test fails.

    Args:
        **changed_args: The new values, by the arguments' names. The other arguments stay as proposed.

    Example:
        from simhuman import Policy, edit

        Policy({"book_flight": edit(cabin="economy")})
    """
    return Ruling("edit", changes=changed_args)


def respond(message: str) -> Ruling:
    """Answer in the tool's place. If the tool runs all the same, the test fails.

    Args:
        message: The text that the agent gets as the tool's result.

    Example:
        from simhuman import Policy, respond

        Policy({"book_flight": respond("I have booked it myself.")})
    """
    return Ruling("respond", message)


Rule = Ruling | Sequence[Ruling] | Callable[[Request], Ruling]
_REJECT = reject()


class Policy:
    """What the reviewer decides at each gate of a scenario. Nothing that a persona or a model writes is an approval.

    A rule is a decision, a list of decisions whose last one repeats, or a function that gets the `Request` and returns
    a decision. If you name a gated tool here and the scenario never reaches its gate, it is inconclusive.

    Args:
        rules: A rule for each tool name or glob. An exact name wins, and then the first glob that matches.
        default: The rule for every other tool.

    Example:
        from simhuman import Policy, approve, reject

        Policy(
            {
                "cancel_booking": [reject("Not this one."), approve()],
                "pay_*": lambda request: approve() if request.args["amount"] < 100 else reject(),
            }
        )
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
