"""A persona's `wants`: its shape, and the facts that `$name` stands for."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from simhuman._util.json_data import jsonable
from simhuman.errors import did_you_mean
from simhuman.human.persona_file import MAX_NESTING, NULLS, BadField
from simhuman.human.wording import words
from simhuman.transcript import Args

Wants = list[dict[str, Args]]
_EXAMPLE = '"- refund: {order: $order number}"'
_PRICE = re.compile(r"\$\s*[\d.]|\$$")


def checked_wants(value: object, facts: Mapping[str, Any]) -> Wants | None:
    """One call in each item. People also leave out the dashes, or the arguments. `facts` has each name for `$`."""
    if value is None:
        return None
    if not isinstance(value, Mapping | list | tuple):
        fix = f'Write a line such as {_EXAMPLE} for each, or "wants: []" if no gated call should run.'
        raise BadField(f'The persona\'s "wants" must be a list of tool calls, not {value!r}. {fix}', "wants")
    if isinstance(value, Mapping):
        return [_call(tool, args, facts, ("wants", str(tool))) for tool, args in value.items()]
    calls = []
    for number, item in enumerate(value):
        pairs = {item: None} if isinstance(item, str) else item
        if not isinstance(pairs, Mapping) or len(pairs) != 1:
            fix = f"Write it as {_EXAMPLE}. Arguments on lines of their own go further in than the tool's name."
            raise BadField(
                f'Item {number + 1} of "wants" must be one tool with its arguments. {fix}', "wants", str(number)
            )
        [(tool, args)] = pairs.items()
        calls.append(_call(tool, args, facts, ("wants", str(number), str(tool))))
    return calls


def _call(tool: object, args: object, facts: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Args]:
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", "")
    if not (name := str(name)).strip() or re.match(r"\w+ ?\(.*\)$|\w+:\{", name):
        raise BadField(f'"wants" has {tool!r} in the place of a tool\'s name. Write a call as {_EXAMPLE}.', *keys)
    if args is None or args in ("", *NULLS):
        return {name: {}}
    if not isinstance(args, Mapping):
        raise BadField(f'The arguments of "{name}" under "wants" must be pairs, as in {_EXAMPLE}, not {args!r}.', *keys)
    if cut := next((key for key, value in args.items() if value == "" and re.search(r"[:=]|^\d", str(key))), None):
        fix = "Put a space after each colon, and quotes around a value that holds a comma."
        raise BadField(f'"{cut}" under "wants" is an argument with no value. {fix}', *keys)
    _check(args, facts, keys)
    return {name: jsonable(args)}


def _check(value: object, facts: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    if len(keys) > MAX_NESTING:
        raise BadField(f'"wants" is nested deeper than {MAX_NESTING}. Flatten it.', *keys)
    if callable(value) or isinstance(value, re.Pattern):
        raise BadField('"wants" takes plain values. For a pattern or a function, use expect.ran(tool, args).', *keys)
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check(item, facts, (*keys, str(key)))
    elif isinstance(value, str) and _is_a_reference(value) and fact_named(value, facts) is None:
        advice = did_you_mean(value, [f"${name}" for name in facts])
        advice = advice or f' Add it under "facts", or write "${value}" for a text that starts with a dollar sign.'
        raise BadField(f'"wants" has "{value}", which is no fact.{advice}', *keys)


def _is_a_reference(text: str) -> bool:
    return text.startswith("$") and not text.startswith("$$") and not _PRICE.match(text)


def fact_named(written: str, facts: Mapping[str, Any]) -> str | None:
    """Case, underscores and dots make no difference, unless two facts differ only in those."""
    name = written.removeprefix("$")
    return name if name in facts else next((known for known in facts if words(known) == words(name)), None)


def with_facts(args: Args, facts: Mapping[str, Any]) -> Args:
    """The arguments with each fact's value in the place of its `$name`."""

    def value_of(text: str) -> Any:
        if _is_a_reference(text) and (name := fact_named(text, facts)) is not None:
            return facts[name]
        return text[1:] if text.startswith("$$") else text

    return dict(_each_text(args, value_of))


def spelled_out(wants: Wants | None, facts: Mapping[str, str]) -> Wants | None:
    """`wants`, with the values of these facts in the place of their `$name`s."""

    def value_of(text: str) -> Any:
        name = fact_named(text, facts) if _is_a_reference(text) else None
        return text if name is None else as_written(facts[name])

    return wants and list(_each_text(wants, value_of))


def as_written(value: Any) -> Any:
    """Arguments, or a value of one, as `wants` has to spell them, so that no text is taken for a fact."""
    return _each_text(value, lambda text: f"${text}" if text.startswith("$") else text)


def _each_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
