"""Questions with no contract: a bare string, {"question", "options"} and its spellings, or a list of those."""

from collections.abc import Callable
from typing import Any

from simhuman.dialects.payloads import as_data, first_of
from simhuman.pauses import Batch, Pause, Question
from simhuman.transcript import format_call

QUESTION_KEYS = ("question", "prompt", "clarification", "clarifying_question", "ask")
TEXT_KEYS = ("message", "text", "content", "title")
_OPTION_KEYS = ("options", "choices", "suggestions", "suggested_answers", "answers")
_LABEL_KEYS = ("label", "text", "title", "name", "value", "id", "description")
_MULTIPLE_KEYS = ("multiple", "multi_select", "multiSelect", "allow_multiple")
_GATE_KEYS = frozenset({"tool", "tool_name", "tool_call", "tool_calls", "action", "args", "arguments", "tool_args"})


def plain(pause: Pause) -> Question | Batch | None:
    value = pause.value
    several = value.get("questions") if isinstance(value, dict) else value
    calls = [*filter(None, [pause.inside]), *pause.calls]
    # A blank says nothing of what it means, unless it is what the model gave to be asked.
    is_given = any(value == argument for call in calls for argument in call.args.values())
    if isinstance(value, str) and not value.strip():
        is_given = is_given or value in pause.model_texts()
    if not isinstance(several, list):
        return Question(value) if isinstance(value, str) and is_given else question_in(value)
    if not several and not is_given and not isinstance(value, dict):
        return None
    found = (Question(item) if isinstance(item, str) else question_in(item) for item in several)
    items = [question for question in found if question is not None]
    return Batch(items) if len(items) == len(several) else None


def question_in(value: Any) -> Question | None:
    """The question that a value spells out. One that also carries a tool call may be a gate, so it is left alone."""
    value = as_data(value)
    if isinstance(value, str):
        return Question(value) if value.strip() else None
    if not isinstance(value, dict) or not _GATE_KEYS.isdisjoint(value):
        return None
    options, text = options_in(value), first_of(value, QUESTION_KEYS)
    if text is None and (options or value.keys() <= {*TEXT_KEYS, *_OPTION_KEYS, "type"}):
        text = first_of(value, TEXT_KEYS)
    if text is None and value.keys() <= {"query", *_OPTION_KEYS, "type"}:
        text = value.get("query")  # beside anything else, it is more likely a database's than the user's
    if not isinstance(text, str):
        return None
    multiple = bool(first_of(value, _MULTIPLE_KEYS)) or value.get("type") == "multi_select"

    def encode(answer: Any) -> Any:
        return [options.get(item, item) for item in answer] if multiple else options.get(answer, answer)

    return Question(text, list(options), encode=encode, multiple=multiple)


def options_in(value: dict[str, Any]) -> dict[str, Any]:
    """Each option's label, with the value to send for it."""
    listed = first_of(value, _OPTION_KEYS)
    if isinstance(listed, dict):
        return {str(label): key for key, label in listed.items()}
    options = {}
    for option in listed if isinstance(listed, list) else ():
        label = first_of(option, _LABEL_KEYS) if isinstance(option, dict) else option
        shown = str(option if label is None else label)
        sent = first_of(option, ("value",)) if isinstance(option, dict) else option
        # A resume value of None is no answer at all.
        options[shown] = next(item for item in (sent, label, option, shown) if item is not None)
    return options


def question_of_call(name: str, args: Any, description: str | None, encode: Callable[[str], Any]) -> Question:
    """The question behind a review that can only be answered, such as one of an `ask_user` call."""
    if (asked := question_in(args)) is not None:
        return Question(asked.text, asked.options, encode=encode)
    texts = [item for item in (args or {}).values() if isinstance(item, str)]
    text = texts[0] if len(texts) == 1 else description or format_call(name, args)
    return Question(text, list(options_in(args or {})), encode=encode)
