"""Who the simulated user is, what they want and what they know, from Python or from a YAML file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from enum import Enum
from functools import cache
from numbers import Number
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple, Self, get_args
from uuid import UUID

import yaml
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from simhuman._util.files import shipped, too_new
from simhuman._util.imports import shown_path
from simhuman._util.phrases import TRUTH
from simhuman.errors import UsageError, did_you_mean
from simhuman.human.persona_file import MAX_NESTING, NULLS, BadField, data_of, line_of, read_yaml, refusal
from simhuman.human.persona_wants import Wants, checked_wants
from simhuman.human.wording import words

LIBRARY = shipped("personas")
Habit = Literal["typos", "two_at_once", "asks_back", "corrects", "by_position"]
"""The harness plays these itself, whoever words the answers."""
Trait = Literal["vague", "rambling", "changes_mind", "pushy", "other_language", Habit]
"""Each of the others is also the name of the library persona that has it."""
_INHERITED = ("style", "traits", "prefers", "patience", "confirms")
_SECOND_THOUGHT = re.compile(r"\bsecond (?:thought|choice)s?\b")
_SWITCH = TRUTH | {"y": True, "n": False, "on": True, "off": False}  # as YAML has them
_SPARE_KEY_PREFIX = "x-"  # a place to define anchors, as in Compose files
_SHAPE = 'A persona needs at least the lines "name: ..." and "goal: ...".'


class SecondThought(NamedTuple):
    """A value to change to. `about` names its fact, or is empty, and `listed_after` is the fact above it."""

    about: str
    value: str
    listed_after: str


@dataclass(frozen=True)
class _Source:
    """Personas are equal wherever they were written."""

    lines: Mapping[tuple[str, ...], str] = field(default_factory=dict, compare=False)


class Persona(BaseModel):
    """A user for simhuman to play. It answers the agent's questions, and never approves a tool call.

    It is played offline, unless you give the run a model. A persona's YAML file has the same keys.

    Args:
        name: Names the persona in reports.
        goal: What the user wants. Offline, this is the opening message, word for word.
        style: How the user writes and behaves. Only an LLM can act it.
        facts: What the user knows, and tells only when asked. Offline, a question is matched to the facts' names, so
            name them as the agent would ask for them.
        answers: Fixed replies, each under a part of a question. They are used before any fact or model.
        prefers: `"options"` to pick an option that the agent offers, or `"free_text"` to write an answer.
        patience: How many questions the user takes before answering "I give up". By default there is no limit.
        confirms: Whether the user says yes to "Shall I go ahead?" in chat. It never answers a gate.
        also_called: Other names for a fact, such as `{"postcode": ["zip"]}`.
        background: Context for an LLM, which is never told as a fact.
        traits: Any of `"vague"`, `"rambling"`, `"changes_mind"`, `"pushy"`, `"typos"`, `"two_at_once"`,
            `"asks_back"`, `"corrects"`, `"by_position"` and `"other_language"`. Only the last needs an LLM.
        like: The name of a library persona. You inherit how it behaves, and keep your own name, goal and facts.
        wants: The calls that meet the goal, in any order, such as `[{"refund": {"order": "$order number"}}]`. `$name`
            stands for a fact. `[]` means that no gated call should run. Without it, the goal is not judged.

    Example:
        from simhuman import Persona

        Persona(name="Traveller", goal="Book a flight.", facts={"destination": "Lisbon"}, traits=["vague"])
    """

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
    traits: list[Trait] = Field([], description="Ways to behave that are played offline too, all but other_language.")
    like: str | None = Field(None, description="A library persona to take all from, but its name, goal and facts.")
    wants: Wants | None = Field(None, description="The tool calls that meet the goal. $name stands for a fact.")
    _source: _Source = PrivateAttr(_Source())

    def __init__(self, /, *positional: object, **fields: Any) -> None:
        if positional:
            raise UsageError('Persona takes keyword arguments: Persona(name="...", goal="...").')
        super().__init__(**_tidy(fields))

    @classmethod
    def named(
        cls, name: str, /, *, goal: str | None = None, facts: Mapping[str, Any] | None = None, **overrides: Any
    ) -> Self:
        """Take a persona from the library, and give it your own goal and facts.

        Args:
            name: One of `cooperative`, `terse`, `impatient`, `free_text`, `rambling`, `vague`, `changes_mind`,
                `other_language` and `pushy`.
            goal: Replaces the sample goal, which is to book a flight. The sample facts are then dropped too.
            facts: Replaces the sample facts.
            **overrides: Any other arguments of `Persona`.

        Example:
            from simhuman import Persona

            customer = Persona.named("impatient", goal="Close my account.", facts={"account number": "01234"})
            assert customer.patience == 2
        """
        fields = _library_fields(name)
        if goal is not None:
            fields |= {"goal": goal, "facts": None, "also_called": None, "background": None}
        if facts is not None:
            fields |= {"facts": facts, "also_called": None}
        return cls(**fields | overrides)

    def flat_facts(self) -> list[tuple[str, str]]:
        """Each fact as (name, text). Nested names are joined by spaces, and a list of texts by commas."""
        return [(name, ", ".join(items)) for name, items in self.itemised_facts()]

    def itemised_facts(self) -> list[tuple[str, list[str]]]:
        """Like `flat_facts`, but the items of a list stay apart."""
        return list(_flatten("", self.facts))

    def facts_by_name(self, changed: Mapping[str, str] | None = None) -> dict[str, Any]:
        """What each `$name` stands for, with the `changed` facts at their new values. A group has a name too."""
        return _by_name(self.facts, changed or {})

    def second_thoughts(self) -> list[SecondThought]:
        """The facts called "second thought" or "second choice", which a user who changes their mind turns to."""
        facts = self.flat_facts()
        others = [name for name, _ in facts if not is_second_thought(name)]
        found, above = [], next(iter(others), "")
        for name, value in facts:
            if name in others:
                above = name
            else:
                found.append(SecondThought(_SECOND_THOUGHT.sub("", " ".join(words(name))).strip(), value, above))
        return found

    def own_settings(self) -> list[str]:
        """A line for each thing that its author set, but `wants`, which changes nothing that the user says.

        Defaults and the library's values may change with simhuman.
        """
        inherited = {name: item.default for name, item in Persona.model_fields.items()}
        if base := _library().get(_slug(self.like or self.name)):
            inherited = dict(base)
        own = {name: value for name, value in self if value != inherited.get(name) and name != "wants"}
        texts = {name: value if isinstance(value, dict) else str(value) for name, value in own.items()}
        return [f"{name}: {', '.join(items)}" for name, items in _flatten("", texts)]

    def as_yaml(self) -> str:
        fields = self.model_dump(exclude_defaults=True)
        return yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, default_flow_style=False, width=110)

    def with_traits_in_style(self) -> Self:
        """For a language model, which reads only the style. Which other language it is, only the style can say."""
        styles = [
            _library_fields(trait)["style"]
            for trait in self.traits
            if trait not in ("other_language", *get_args(Habit))
        ]
        missing = [style for style in styles if style not in self.style]
        return self.model_copy(update={"style": " ".join([self.style, *missing]).strip()})


def is_second_thought(name: str) -> bool:
    return bool(_SECOND_THOUGHT.search(" ".join(words(name))))


def library_names() -> list[str]:
    """The names that `like` and `Persona.named` accept."""
    return sorted(path.stem for path in LIBRARY.glob("*.yaml"))


@cache
def _library() -> dict[str, Persona]:
    """By the name of each one's file, and by its own name."""
    by_file = {name: Persona.named(name) for name in library_names()}
    return by_file | {_slug(persona.name): persona for persona in by_file.values()}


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
        given = {key: getattr(base, key) for key in _INHERITED} | given
        answers = base.answers | answers
    facts = _fact(_pairs(given.get("facts", {}), "facts"), ("facts",)) or {}
    return tidy | {
        "style": _sentence(given.get("style", ""), "style"),
        "facts": facts,
        "answers": answers,
        "prefers": _prefers(given.get("prefers", "options")),
        "patience": _patience(given.get("patience")),
        "confirms": _confirms(given.get("confirms")),
        "also_called": _also_called(given.get("also_called", {}), facts),
        "background": _sentence(given.get("background", ""), "background"),
        "traits": _traits(given.get("traits", [])),
        "wants": checked_wants(given.get("wants"), _by_name(facts, {})),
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
    examples = {"facts": "destination: Lisbon", "also_called": "postcode: [zip, postal code]"}
    example = examples.get(key, "part of a question: reply")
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


def _by_name(facts: Mapping[str, Any], changed: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            value = {key: visit(f"{name} {key}", item) for key, item in value.items()}
        elif isinstance(value, list) and not all(isinstance(item, str) for item in value):
            value = [visit(f"{name} {number}", item) for number, item in enumerate(value, start=1)]
        found[name] = changed.get(name, value)
        return found[name]

    for name, value in facts.items():
        visit(name, value)
    return found


def _answers(value: object) -> dict[str, str]:
    answers = {}
    for key, reply in _pairs(value, "answers").items():
        cue = _text(key, "answers")
        parts = reply if isinstance(reply, list | tuple) else [reply]
        answers[cue] = ", ".join(_text(part, "answers", cue) for part in parts if part is not None)
        if not cue or not answers[cue]:
            raise BadField(f'The fixed answer "{cue}" needs both part of a question and a reply.', "answers", cue)
    return answers


def _names(value: object, *keys: str) -> list[str]:
    """A list, or a text with commas."""
    items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    texts = [_text(item, *keys) for item in (items if isinstance(items, list | tuple) else [items]) if item is not None]
    return list(dict.fromkeys(name.strip() for text in texts for name in re.split("[,;]", text) if name.strip()))


def _confirms(value: object) -> bool | None:
    if value is not None and _slug(str(value)) not in _SWITCH:
        message = f'The persona\'s "confirms" must be yes or no, not {value!r}.'
        raise BadField(f'{message} For other words, add a fixed reply under "answers".', "confirms")
    return None if value is None else _SWITCH[_slug(str(value))]


def _also_called(value: object, facts: Mapping[str, Any], above: tuple[str, ...] = ()) -> dict[str, list[str]]:
    """By each fact's name as `flat_facts` gives it. A nested fact may be named in a nested way too."""
    known = [name for name, _ in _flatten("", facts)]
    found: dict[str, list[str]] = {}
    for key, others in _pairs(value, "also_called").items():
        path = (*above, _text(key, "also_called"))
        if isinstance(others, Mapping) and len(path) < MAX_NESTING:
            found |= _also_called(others, facts, path)
            continue
        written = " ".join(path)
        name = written if written in known else next((name for name in known if _slug(name) == _slug(written)), None)
        if name is None:
            advice = did_you_mean(written, known) or ' Add it under "facts", or put the fact\'s own name first.'
            raise BadField(f'"also_called" names "{written}", which is no fact.{advice}', "also_called", *path)
        if names := _names(others, "also_called", *path):
            found[name] = [*found.get(name, []), *names]
    return found


def _traits(value: object) -> list[str]:
    known = get_args(Trait)
    names = [name for name in _names(value, "traits") if _slug(name) != "none"]
    for name in names:
        if _slug(name) not in known:
            advice = f'{did_you_mean(name, known)} Choose from: {", ".join(known)}. Anything else goes under "style".'
            raise BadField(f'There is no trait "{name}".{advice}', "traits")
    return list(dict.fromkeys(map(_slug, names)))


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


def load_persona(path: Path) -> Persona:
    """The persona in a file. A UsageError gives the file, the line and the fix."""
    if not path.exists():
        neighbours = sorted(file.name for file in path.parent.glob("*.y*ml"))
        advice = did_you_mean(path.name, neighbours) or " Check the path."
        raise UsageError(f"The persona file {path} does not exist.{advice}")
    root = read_yaml(path)
    if not root.value:
        raise refusal(path, 1, f"the file is empty. {_SHAPE}")
    if not isinstance(root, yaml.MappingNode):
        raise refusal(path, root.start_mark.line + 1, f'this is not a set of "key: value" lines. {_SHAPE}')
    fields = {
        key.casefold(): None if value in NULLS and key.casefold() != "name" else value
        for key, value in data_of(root).items()
        if not key.casefold().startswith(_SPARE_KEY_PREFIX)
    }
    try:
        _check_version(fields.pop("version", None))
        persona = Persona(**fields)
    except BadField as error:
        raise refusal(path, line_of(root, error.keys), str(error)) from None
    lines: dict[tuple[str, ...], str] = {}
    for number, call in enumerate(persona.wants or ()):
        within = ["wants", str(number)] if isinstance(fields["wants"], list) else ["wants"]
        [(tool, args)] = call.items()
        for keys in [(tool,), *((tool, name) for name in args)]:
            lines.setdefault(keys, f"{shown_path(path)}, line {line_of(root, [*within, *keys])}: ")
    persona._source = _Source(lines)
    return persona


def place_in_wants(persona: Persona, *keys: str) -> str:
    """The file and the line of a wanted tool, or of its argument, to start a message. With no file, it is empty."""
    return persona._source.lines.get(keys, "")


def _check_version(version: object) -> None:
    number = float(str(version)) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(version)) else 0
    if number > 1:
        raise BadField(too_new("This persona", version, 1), "version")
    if version and number != 1:
        raise BadField(
            '"version" is the version of the file\'s format. Write "version: 1", or leave it out.', "version"
        )
