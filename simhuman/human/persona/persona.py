"""Who the simulated user is, what they want and what they know."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from simhuman._util.files import shipped
from simhuman.errors import UsageError, did_you_mean
from simhuman.human.persona.plain_yaml import MAX_NESTING, data_of, read_yaml
from simhuman.human.wording import words

LIBRARY = shipped("personas")
_TRAITS = ("style", "prefers", "patience")


class BadField(UsageError):
    """A bad persona field. `keys` lead to it, so that a file can name its line."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class Persona(BaseModel):
    """A user for simhuman to play. Only name and goal are required."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(description="Names the persona in reports.")
    goal: str = Field(description="What the user wants. They open the conversation from it.")
    style: str = Field("", description="How the user writes and behaves. Only a language model can act it.")
    facts: dict[str, Any] = Field({}, description="What the user knows, and tells only when asked for it.")
    answers: dict[str, str] = Field({}, description="Fixed replies, used before any model: part of a question: reply.")
    prefers: Literal["options", "free_text"] = Field("options", description="Pick an offered option, or write.")
    patience: int | None = Field(None, description='Questions before the user answers "I give up". No limit if unset.')
    confirms: bool | None = Field(None, description="The answer to a go-ahead that is asked in chat. Never to a gate.")
    also_called: dict[str, list[str]] = Field({}, description="Other names for a fact: its name, then the others.")
    background: str = Field("", description="Context for a language model, which is not a fact to tell.")
    like: str | None = Field(None, description="A library persona to take style, prefers, patience and answers from.")

    def __init__(self, /, *positional: object, **fields: Any) -> None:
        if positional:
            raise UsageError('Persona takes keyword arguments: Persona(name="...", goal="...").')
        super().__init__(**_tidy(fields))

    @classmethod
    def named(
        cls, name: str, /, *, goal: str | None = None, facts: Mapping[str, Any] | None = None, **overrides: Any
    ) -> Self:
        """A library persona. Its sample facts belong to its sample goal, so a goal of your own drops them."""
        fields = _library_fields(name)
        if goal is not None:
            fields |= {"goal": goal, "facts": None}
        if facts is not None:
            fields["facts"] = facts
        return cls(**fields | overrides)

    def flat_facts(self) -> list[tuple[str, str]]:
        """Each fact as (name, text). Nested names are joined by spaces, and a list of texts by commas."""
        return [(name, ", ".join(items)) for name, items in self.itemised_facts()]

    def itemised_facts(self) -> list[tuple[str, list[str]]]:
        """Like `flat_facts`, but the items of a list stay apart."""
        return list(_flatten("", self.facts))


def library_names() -> list[str]:
    """The names that `like` and `Persona.named` accept."""
    return sorted(path.stem for path in LIBRARY.glob("*.yaml"))


def _library_fields(name: object) -> dict[str, Any]:
    names = {_slug(known): known for known in library_names()}
    if (known := names.get(_slug(str(name)))) is None:
        hint = did_you_mean(str(name), names.values())
        raise BadField(f'There is no library persona "{name}".{hint} Choose from: {", ".join(names.values())}.', "like")
    fields: dict[str, Any] = data_of(read_yaml(LIBRARY / f"{known}.yaml"))
    return fields


def _slug(text: str) -> str:
    return "_".join(words(text))


def _tidy(fields: dict[str, Any]) -> dict[str, Any]:
    known = list(Persona.model_fields)
    for key in fields:
        if key not in known:
            advice = did_you_mean(key, known) or f' The keys are {", ".join(known)}. A fact goes under "facts".'
            raise BadField(f'A persona has no key "{key}".{advice}', key)
    given = {key: value for key, value in fields.items() if value is not None and value != ""}
    tidy: dict[str, Any] = {}
    for key in ("name", "goal"):
        tidy[key] = _sentence(given.get(key, ""), key)
        if not tidy[key]:
            raise BadField(f'A persona needs a {key}. Add "{key}" with a few words of text.', key)
    answers = _answers(given.get("answers", {}))
    if "like" in given:
        base = Persona(**_library_fields(given["like"]))
        tidy["like"] = str(given["like"])
        given = {trait: getattr(base, trait) for trait in _TRAITS} | given
        answers = base.answers | answers
    return tidy | {
        "style": _sentence(given.get("style", ""), "style"),
        "facts": _fact(_pairs(given.get("facts", {}), "facts"), ("facts",)) or {},
        "answers": answers,
        "prefers": _prefers(given.get("prefers", "options")),
        "patience": _patience(given.get("patience")),
        "confirms": given.get("confirms"),
        "also_called": given.get("also_called", {}),
        "background": _sentence(given.get("background", ""), "background"),
    }


def _text(value: object, *keys: str) -> str:
    if isinstance(value, Enum):
        return _text(value.value, *keys)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str | Number | date | time | timedelta | UUID | PurePath):
        # YAML's "\ud83d\ude00" arrives as two surrogates, which could be neither sent nor saved.
        return str(value).strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    found = "a mapping" if isinstance(value, Mapping) else f"a value of type {type(value).__name__}"
    raise BadField(f'The persona\'s "{".".join(keys)}" must be text, not {found}. Write it in quotes.', *keys)


def _sentence(value: object, key: str) -> str:
    parts = value if isinstance(value, list | tuple) else [value]
    return "; ".join(_text(part, key) for part in parts)


def _pairs(value: object, key: str) -> Mapping[Any, Any]:
    """People also write pairs as a list, and facts as a list of sentences. A sentence is its own name."""
    if isinstance(value, Mapping):
        return value
    example = "destination: Lisbon" if key == "facts" else "part of a question: reply"
    problem = f'The persona\'s "{key}" must be pairs such as "{example}", with a space after the colon.'
    if not isinstance(value, list | tuple):
        raise BadField(problem, key)
    pairs: dict[Any, Any] = {}
    for item in value:
        entry = {item: item} if isinstance(item, str) and key == "facts" else item
        if not isinstance(entry, Mapping):
            raise BadField(problem, key)
        if repeated := [name for name in entry if name in pairs]:
            raise BadField(f'The persona\'s "{key}" has a duplicate of "{repeated[0]}". Keep one of them.', key)
        pairs.update(entry)
    return pairs


def _fact(value: object, keys: tuple[str, ...], depth: int = 0) -> Any:
    """The value with text at each leaf. What is empty is left out: the user does not know it."""
    if depth > MAX_NESTING:
        raise BadField(f"The persona's facts are nested deeper than {MAX_NESTING}. Flatten them.", *keys)
    if isinstance(value, Mapping):
        named = ((_text(name, *keys), _fact(item, (*keys, str(name)), depth + 1)) for name, item in value.items())
        return {name: item for name, item in named if item}
    if isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        return [fact for item in items if (fact := _fact(item, keys, depth + 1))]
    return "" if value is None else _text(value, *keys)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, list[str]]]:
    if isinstance(value, str):
        yield name, [value]
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        yield name, value
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, start=1):
            yield from _flatten(f"{name} {key}".strip(), item)


def _answers(value: object) -> dict[str, str]:
    answers = {}
    for key, reply in _pairs(value, "answers").items():
        cue = _text(key, "answers")
        parts = reply if isinstance(reply, list | tuple) else [reply]
        answers[cue] = ", ".join(_text(part, "answers", cue) for part in parts if part is not None)
        if not cue or not answers[cue]:
            raise BadField(f'The fixed answer "{cue}" needs both part of a question and a reply.', "answers", cue)
    return answers


def _prefers(value: object) -> str:
    slug = _slug(str(value))
    if slug not in ("options", "free_text"):
        hint = did_you_mean(slug, ("options", "free_text"))
        raise BadField(f'The persona\'s "prefers" must be options or free_text, not {value!r}.{hint}', "prefers")
    return slug


def _patience(value: object) -> int | None:
    text = str(value).strip()
    if text.casefold() in ("none", "unlimited"):
        return None
    if not re.fullmatch(r"\d{1,9}", text):
        message = f'The persona\'s "patience" must be a whole number of questions, such as 6, not {value!r}.'
        raise BadField(f"{message} Leave it out for no limit.", "patience")
    return int(text)
