"""Answers that must fit a JSON Schema: filling one in from text, and showing the result."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simhuman._util.json_schema import Schema, branches, choices, inline, problem
from simhuman.errors import SimulatorError
from simhuman.human.wording import NUMBER_WORDS, closest_option, list_items, words
from simhuman.pauses import Question
from simhuman.transcript import Answer, AnswerSource

NO_VALUE: Any = object()
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


def render(value: Any) -> str:
    """A filled-in value as a person would read it."""
    if isinstance(value, dict):
        return "; ".join(f"{name}: {render(item)}" for name, item in value.items()) or "(nothing)"
    if isinstance(value, list):
        return ", ".join(render(item) for item in value) or "(nothing)"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "(nothing)" if value is None else str(value)


def form_answer(question: Question, value: Any, source: AnswerSource) -> Answer:
    """The answer for a valid value, tied to the question's options where it is among them."""

    def option_for(item: Any) -> str | None:
        spellings = (str(item), render(item), json.dumps(item))
        return next((spelling for spelling in spellings if spelling in question.options), None)

    if isinstance(value, list):
        chosen = [option for item in value if (option := option_for(item)) is not None]
        return Answer(text=render(value), chosen=chosen, value=value, source=source)
    option = option_for(value)
    return Answer(text=render(value) if option is None else option, option=option, value=value, source=source)


def value_from(text: str, schema: Schema) -> Any:
    """The valid value that a text stands for, or NO_VALUE."""
    readings = (value for branch in branches(inline(schema)) for value in _readings(text, branch))
    return next((value for value in readings if problem(value, schema) is None), NO_VALUE)


def has_fields(schema: Schema) -> bool:
    return _fields_branch(inline(schema)) is not None


def fill(question: Question, answer: Callable[[Question], Answer]) -> Answer:
    """Fills in the question's schema by asking for one field at a time."""
    sources: list[AnswerSource] = []

    def value_of(schema: Schema, path: tuple[str, ...], required: bool) -> Any:
        if branch := _fields_branch(schema):
            return fields_of(branch, path, required)
        replies = [answer(wording) for wording in _wordings(question, schema, path)]
        known = next((reply for reply in replies if reply.source != "unknown"), None)
        if known is not None and (value := value_from(known.text, schema)) is not NO_VALUE:
            sources.append(known.source)
            return value
        if known is None and not required:
            return NO_VALUE
        if known is None:
            for fallback in (schema.get("default", NO_VALUE), None, replies[0].text):
                if fallback is not NO_VALUE and problem(fallback, schema) is None:
                    sources.append("unknown")
                    return fallback
        raise SimulatorError(_cannot_fill(question, schema, path, known))

    def fields_of(branch: Schema, path: tuple[str, ...], required: bool) -> Any:
        properties = {name: field if isinstance(field, dict) else {} for name, field in branch["properties"].items()}
        needed = branch.get("required", ())
        filled = {
            name: value
            for name, field in properties.items()
            if (value := value_of(field, (*path, name), required and name in needed)) is not NO_VALUE
        }
        return filled if required or (filled and set(needed) <= set(filled)) else NO_VALUE

    value = value_of(inline(question.schema), (), required=True)
    if reason := problem(value, question.schema):
        raise SimulatorError(
            f'The offline persona\'s facts do not fit the form of "{question.text}": {reason}. '
            "Add or change a fact, or set --model."
        )
    source: AnswerSource = "unknown" if "unknown" in sources or not sources else max(sources, key="fact".__eq__)
    return form_answer(question, value, source)


def _fields_branch(schema: Schema) -> Schema | None:
    return next((branch for branch in branches(schema) if branch.get("properties")), None)


def _wordings(question: Question, schema: Schema, path: Sequence[str]) -> list[Question]:
    """Ways to ask for a field, the most exact first."""
    items = next((branch["items"] for branch in branches(schema) if isinstance(branch.get("items"), dict)), None)
    options = [render(choice) for choice in choices(schema if items is None else items) if choice is not None]
    texts = [question.text]
    if path:
        name = " ".join(words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(path))))
        only_field = len(path) == 1 and len((_fields_branch(inline(question.schema)) or {})["properties"]) == 1
        texts = [name, schema.get("description", ""), question.text if only_field else ""]
    offered = options or (() if path else question.options)
    return [Question(text, offered, multiple=items is not None) for text in texts if text] or [Question("", offered)]


def _readings(text: str, branch: Schema) -> Iterator[Any]:
    listed = {render(choice): choice for choice in choices(branch)}
    kind = branch.get("type")
    said = words(text)
    if listed:
        if (closest := closest_option(text, list(listed))) is not None:
            yield listed[closest]
    elif kind == "boolean":
        yield from (_TRUTH[word] for word in said[:1] if word in _TRUTH)
    elif kind in ("integer", "number"):
        numbers = re.findall(r"-?\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))
        numbers = numbers or [NUMBER_WORDS[word] for word in said if word in NUMBER_WORDS]
        if len(numbers) == 1:
            yield float(numbers[0]) if "." in numbers[0] else int(numbers[0])
    elif kind in ("array", "object"):
        try:
            yield json.loads(text)
        except ValueError:
            items = branch.get("items")
            values = [value_from(item, items if isinstance(items, dict) else {}) for item in list_items(text)]
            if NO_VALUE not in values:
                yield values
    else:
        yield text


def _cannot_fill(question: Question, schema: Schema, path: Sequence[str], known: Answer | None) -> str:
    subject = f'the field "{".".join(path)}" of "{question.text}"' if path else f'"{question.text}"'
    shape = json.dumps({key: value for key, value in schema.items() if key != "title"}, ensure_ascii=False)
    if known is not None:
        return f'The persona\'s "{known.text}" does not fit {subject}, which takes {shape}. Change that fact or answer.'
    fix = f'Add a fact named "{" ".join(path)}"' if path else "Add a fact or a fixed answer for it"
    return f"The offline persona has no fact for {subject}, which takes {shape}. {fix}, or set --model."
