"""Compares a call's arguments with expected ones, which may hold patterns and functions at any depth."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from simhuman._util.json_data import leaves_of


def includes(actual: Mapping[str, Any], wanted: Mapping[str, Any] | None) -> bool:
    return all(name in actual and _matches(actual[name], value) for name, value in (wanted or {}).items())


def rules_out(actual: Mapping[str, Any], unwanted: Mapping[str, Any]) -> bool:
    """Whether a call is certainly another one. A misspelt name, or 17 for "17", must not let it slip past."""
    return any(name in actual and _differs(actual[name], value) for name, value in unwanted.items())


def shown(wanted: Any) -> Any:
    """With each pattern and function as a short text."""
    if isinstance(wanted, Mapping):
        return {name: shown(value) for name, value in wanted.items()}
    if isinstance(wanted, list | tuple):
        return list(map(shown, wanted))
    if isinstance(wanted, re.Pattern):
        return f"<matches {wanted.pattern}>"
    return f"<{getattr(wanted, '__name__', 'function').strip('<>')}>" if callable(wanted) else wanted


def _matches(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, re.Pattern):
        return any(leaf is not None and wanted.search(str(leaf)) for leaf in leaves_of(actual))
    if isinstance(wanted, type):
        return isinstance(actual, wanted)
    if callable(wanted):
        return bool(wanted(actual))
    if not _has_matcher(wanted):
        return bool(wanted == actual or to_jsonable_python(wanted, fallback=repr) == actual)
    if isinstance(wanted, Mapping):
        return isinstance(actual, Mapping) and includes(actual, wanted)
    return isinstance(actual, list) and len(actual) == len(wanted) and all(map(_matches, actual, wanted))


def _differs(actual: Any, unwanted: Any) -> bool:
    if isinstance(unwanted, Mapping) and isinstance(actual, Mapping) and _has_matcher(unwanted):
        return rules_out(actual, unwanted)
    if isinstance(unwanted, list | tuple) and isinstance(actual, list) and _has_matcher(unwanted):
        return any(all(_differs(item, part) for item in actual) for part in unwanted)
    return not _matches(actual, unwanted) and str(unwanted) != str(actual)


def _has_matcher(wanted: Any) -> bool:
    parts = wanted.values() if isinstance(wanted, Mapping) else wanted if isinstance(wanted, list | tuple) else None
    return isinstance(wanted, re.Pattern) or callable(wanted) if parts is None else any(map(_has_matcher, parts))
