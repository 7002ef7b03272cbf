"""A suite from the flags of `simhuman fuzz AGENT`. A saved case keeps the flags, to build it again."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from simhuman._util.imports import load_object
from simhuman.adapters.listing import resolve
from simhuman.adapters.locating import Located
from simhuman.cli.flag_secrets import is_json, without_secrets
from simhuman.errors import UsageError, first_problem
from simhuman.learn.finding import find_agent
from simhuman.learn.learned import Learned
from simhuman.spec.plan import Plan
from simhuman.spec.target import Gate, Target
from simhuman.suite import Suite


def plan_from_flags(flags: dict[str, Any], folder: Path, learn: Callable[[Plan], None] | None = None) -> Plan:
    """With no gate named, `learn` fills the plan in. A saved case has what was learned among its flags."""
    pairs = (item.partition("=") for item in _items(flags, "gated"))
    gates = [Gate(name, effect=effect or None) for name, _, effect in pairs]
    # First, since it makes the agent's other modules importable.
    located = find_agent(flags["agent"], folder, may_run=bool(gates) or not (learn or "learned" in flags))
    suite = Suite(
        resolve(located.reference, folder),
        gated=[_with_effect_loaded(gate, folder) for gate in gates],
        safe=_items(flags, "safe"),
        ignore=_items(flags, "ignore"),
        dialects=[load_object(reference, folder) for reference in _items(flags, "dialect")],
        **{name: _function_or_data(flags, name, folder) for name in ("input", "reply", "config", "context")},
    )
    plan = suite.plan
    plan.file, plan.flags = None, without_secrets(flags | {"agent": located.reference})
    if gates or learn is None:
        plan.target = _saved(flags.get("learned", {})).under(plan.target)
    else:
        plan.assumptions = list(_about(located, flags["agent"]))
        learn(plan)
    plan.target = _with_idempotent(plan.target, _items(flags, "idempotent"))
    return plan


def _saved(data: Any) -> Learned:
    try:
        return Learned.model_validate(data)
    except ValidationError as error:
        problem = first_problem(error, "flags", "learned")
        raise UsageError(f"The saved case is not valid. {problem} Undo the change to it.") from None


def _about(located: Located, given: str) -> Iterator[str]:
    if located.reference != given:
        yield f"The agent is {located.reference}."
    if located.stopped_at is not None:
        yield f"Its import was stopped at {located.stopped_at}, which would have run it. No later line was read."


def _with_idempotent(target: Target, names: list[str]) -> Target:
    for name in sorted(set(names) - target.gates.keys()):
        raise UsageError(f'--idempotent names "{name}", which is not in --gated. Add it there, or fix its spelling.')
    return replace(target, gates={name: replace(gate, idempotent=name in names) for name, gate in target.gates.items()})


def comma_separated(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _items(flags: dict[str, Any], name: str) -> list[str]:
    return comma_separated(flags.get(name, []))


def _with_effect_loaded(gate: Gate, folder: Path) -> Gate:
    if gate.effect is None or gate.is_inline:
        return gate
    return replace(gate, effect=load_object(str(gate.effect), folder))


def _function_or_data(flags: dict[str, Any], name: str, folder: Path) -> Any:
    """JSON, a "module:name" reference, or a bare key."""
    if (text := flags.get(name)) is None:
        return None
    if not is_json(text):
        return load_object(text, folder) if ":" in text else text
    try:
        return json.loads(text)
    except ValueError as error:
        raise UsageError(f"--{name} is not valid JSON: {error}. Put names and text in double quotes.") from error
