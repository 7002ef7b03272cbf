"""A suite from the flags of `simhuman fuzz AGENT`. A saved case keeps the flags, to build it again."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from simhuman._util.imports import load_object
from simhuman.adapters import adapter_for
from simhuman.cli.flag_secrets import is_json, without_secrets
from simhuman.errors import UsageError
from simhuman.spec.plan import Plan
from simhuman.spec.target import Gate
from simhuman.suite import Suite


def plan_from_flags(flags: dict[str, Any], folder: Path) -> Plan:
    pairs = (item.partition("=") for item in _items(flags, "gated"))
    idempotent = _items(flags, "idempotent")
    gates = [Gate(name, effect=effect or None, idempotent=name in idempotent) for name, _, effect in pairs]
    for name in sorted(set(idempotent) - {gate.tool for gate in gates}):
        raise UsageError(f'--idempotent names "{name}", which is not in --gated. Add it there, or fix its spelling.')
    if "://" in flags["agent"]:
        raise UsageError("A deployed graph cannot be fuzzed, since nothing can be stubbed there. Name its source file.")
    suite = Suite(
        # First, since it makes the agent's other modules importable.
        adapter_for(flags["agent"]).resolve(flags["agent"], folder),
        gated=[_with_effect_loaded(gate, folder) for gate in gates],
        safe=_items(flags, "safe"),
        ignore=_items(flags, "ignore"),
        dialects=[load_object(reference, folder) for reference in _items(flags, "dialect")],
        **{name: _function_or_data(flags, name, folder) for name in ("input", "reply", "config", "context")},
    )
    suite.plan.file, suite.plan.flags = None, without_secrets(flags)
    return suite.plan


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
