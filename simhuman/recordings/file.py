"""The recording of one conversation: what it holds, how a prompt is looked up in it, and why one was not found."""

import hashlib
import json
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher, unified_diff
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from simhuman._util.files import RECORDING, read_versioned, write_json
from simhuman._util.json_data import jsonable, map_texts
from simhuman._util.redaction import REDACTED, redactor, remembered_secrets
from simhuman._util.secrets import MARK, marks, restorer
from simhuman.errors import HarnessError, UsageError
from simhuman.human.llm.judge import Criterion
from simhuman.human.persona import Persona
from simhuman.pauses import Question
from simhuman.protocol.model import Message, ModelReply, ModelRequest, Role, ToolSpec
from simhuman.spec.scrub import MASK, READY, Scrub
from simhuman.transcript import Answer, Asked, Reply, Transcript, UserMessage

VERSION = 3
Prompt = dict[str, Any]
"""The fields of an `Exchange` that it is looked up by."""

_MOST_DIFF_LINES = 16
_WIDTH = 140
_FIX = "If that is intended, record again with --record, or record only what is new with --record-missing."
_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(?:_|$)", re.IGNORECASE)
_SECRET_SHAPES = (
    r"\b(?:sk|rk|gsk|xai|tvly|lsv2|ghp|gho|hf)[-_](?=[\w*-]{0,100}[\dA-Z*])[\w*-]{16,}",
    r"\bAIza[\w-]{30,}",
    r"\bAKIA[0-9A-Z]{16}\b",
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=://)[^\s/:@]+:[^\s/@]+(?=@)",
)
_SHORTEST_SECRET = 8
# Verdicts are looked up by these, so a new kind of event or a new field must not be added.
_GRADED_EVENTS = {"user", "question", "caught-pause", "answer", "request", "decision", "run", "reply"}
_GRADED_EVENTS |= {"disruption", "condition", "stop"}
_GRADED_FIELDS = {"type", "text", "options", "id", "request_id", "tool", "args", "kind", "message"}
# Within one JSON string.
_WORDS = re.compile(r'(?:[^"\\]|\\u....|\\[^u])*+')
_ONE_WORD = re.compile(r'(?:[^"\\ ]|\\u....|\\[^un])*+')


class Failure(BaseModel):
    """`module` holds its class, and `attributes` are those of the exception that are plain data."""

    type: str
    message: str
    status_code: int | None = None
    module: str | None = None
    attributes: dict[str, Any] = {}

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        status = getattr(error, "status_code", None)
        plain = {name: value for name, value in vars(error).items() if isinstance(value, str | int | dict | None)}
        return cls(
            type=type(error).__name__,
            message=str(error),
            status_code=status if isinstance(status, int) else None,
            module=type(error).__module__,
            attributes=jsonable({name: value for name, value in plain.items() if not name.startswith("_")}),
        )

    def error(self) -> Exception:
        """An exception of the recorded class, so that the agent's own `except` sees what it saw then."""
        response = SimpleNamespace(status_code=self.status_code, headers={}, text=self.message)
        details = {"status_code": self.status_code, "response": response} if self.status_code else {}
        details |= self.attributes
        kinds = self._classes()
        # An old recording names no module, and two providers' libraries may each have a class of that name.
        for bases in (kinds, kinds[:1]):
            with suppress(Exception):  # a class that is written in C may refuse this
                kind = bases[0] if len(bases) == 1 else type(self.type, tuple(bases), {})
                if str(error := _built(kind, self.message, details)) == self.message:
                    return error
        return _built(type(self.type, (Exception,), {}), self.message, details)

    def _classes(self) -> list[Any]:
        """Only among the modules that are loaded, since a file must not be able to import one."""
        if isinstance(kind := getattr(sys.modules.get(self.module or "builtins"), self.type, None), type):
            return [kind] if issubclass(kind, Exception) else []
        kinds: list[Any] = [Exception]
        for kind in kinds:
            kinds += type.__subclasses__(kind)
        named = dict.fromkeys(kind for kind in kinds if kind.__name__ == self.type and kind.__module__ != __name__)
        return [kind for kind in reversed(named) if self.module in (None, kind.__module__)]


def _built(kind: Any, message: str, details: dict[str, Any]) -> Exception:
    """An exception that is made without its constructor, which may want the request and the response."""
    error: Exception = kind.__new__(kind)
    error.args = (message,)
    vars(error).update(details)
    return error


class Exchange(BaseModel):
    """A prompt, with its reply or its failure. Ids that differ from run to run are no part of the prompt."""

    role: Role
    tools: list[str] = []
    prompt: list[dict[str, Any]]
    reply: dict[str, Any] | None = None
    failure: Failure | None = None
    model: dict[str, Any] = {}
    """The model's name and settings. They are compared, and not matched."""
    tokens: int = 0
    """What the persona's or the judge's model used for these words."""

    @property
    def question(self) -> str:
        """All that has to be equal for this to answer a call."""
        return json.dumps([self.role, self.tools, self.prompt], sort_keys=True)

    def scrubbed(self, scrub: Scrub) -> "Exchange":
        return self.model_copy(update={"prompt": scrub.masked(self.prompt)}) if scrub else self


class Recording(BaseModel):
    """`calls` are those of the agent's models, and `words` are what the user said and what the judge decided.

    `models` names the persona's and the judge's, so that playback needs no --model. Among the `words`, a persona's
    reply has `said`, `gave_up` and `traits_shown`, and a judge's has `passed` and `reason`.
    """

    version: Literal[1, 2, 3] = 3
    conversation: str
    seed: int
    models: dict[str, str] = {}
    calls: list[Exchange] = []
    words: list[Exchange] = []

    def save(self, path: Path) -> None:
        data = {"version": self.version} | self.model_dump(mode="json", exclude_defaults=True)
        write_json(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n", RECORDING)

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            return cls.model_validate(read_versioned(path, RECORDING, version=VERSION))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise HarnessError(f"The recording {path} is damaged at {place}. Restore it, or record again.") from None
        except UsageError as error:
            raise HarnessError(str(error)) from None


def file_name(title: str, repeat: int) -> str:
    """Readable, and still distinct for titles that differ only in case, punctuation or script."""
    slug = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80]
    digest = hashlib.sha256(title.encode(errors="replace")).hexdigest()[:6]
    number = f"-{repeat}" if repeat > 1 else ""
    return f"{slug or 'scenario'}-{digest}{number}.json"


def prompt_of(request: ModelRequest, scrub: Scrub) -> Prompt:
    offered = [*request.tools, *filter(None, [request.output])] if request.role == "agent" else []
    tools, prompt = sorted(_signature(tool, scrub) for tool in offered), list(map(_message, request.messages))
    return {"role": request.role, "tools": tools, "prompt": prompt}


def _signature(tool: ToolSpec, scrub: Scrub) -> str:
    """A tool's name and a hash of the rest. A hash cannot be scrubbed later, so the tool is scrubbed first."""
    described = json.dumps(scrub.masked([tool.description, tool.parameters]), sort_keys=True, default=repr)
    return f"{tool.name} {hashlib.sha256(described.encode()).hexdigest()[:8]}"


def _message(message: Message) -> dict[str, Any]:
    content = message.content
    if isinstance(content, list):
        content = [
            {key: value for key, value in block.items() if key != "id"} if isinstance(block, dict) else block
            for block in content
        ]
    described: dict[str, Any] = {"role": message.role, "content": content}
    if message.calls:
        described["tool_calls"] = [{"name": call.tool, "args": call.args} for call in message.calls]
    return dict(jsonable(described))


def as_prompt(role: Role, **texts: str) -> Prompt:
    return {"role": role, "prompt": [{"role": name, "content": text} for name, text in texts.items()]}


def user_prompt(persona: Persona, question: Question | None, transcript: Transcript, *, by_model: bool) -> Prompt:
    """All that the user's next words depend on, but for simhuman's own way to play a persona or to read a reply."""
    settings = [f"played by: {'a model' if by_model else 'the offline persona'}", *persona.own_settings()]
    messages = [("persona", "\n".join(settings))]
    for event in _without_readings(transcript):
        if isinstance(event, Asked):
            lines = [event.preface, event.text, *(f"- {option}" for option in event.options)]
            messages.append(("question", "\n".join(filter(None, lines))))
        elif isinstance(event, UserMessage | Answer | Reply):
            messages.append((event.type, event.text))
    if question is not None and (question.schema is not None or question.multiple):
        messages.append(("takes", json.dumps(jsonable(question.schema or "several options"), ensure_ascii=False)))
    return {"role": "persona", "prompt": [{"role": role, "content": text} for role, text in messages]}


def judge_prompt(criterion: Criterion, transcript: Transcript, version: int = VERSION) -> Prompt:
    """All that a verdict depends on. Earlier versions hold the same text in the prompt of the judge's model."""

    def as_text(conversation: Any) -> str:
        if not hasattr(conversation, "events"):
            return json.dumps(conversation, ensure_ascii=False, default=str)
        events = conversation.events if version < 3 else _without_readings(conversation)
        graded = (item for item in events if item.type in _GRADED_EVENTS and getattr(item, "outcome", "") != "blocked")
        lines = (as_text(event.model_dump(include=_GRADED_FIELDS, exclude_none=True)) for event in graded)
        return "[\n" + ",\n".join(lines) + "\n]"

    case = f"Criterion: {criterion.text}"
    if criterion.reference is not None:
        case += f"\n\nA reference that meets it, for comparison only:\n{as_text(criterion.reference)}"
    return as_prompt("judge", case=f"{case}\n\nThe conversation to grade:\n{as_text(transcript)}")


def _without_readings(transcript: Transcript) -> Iterator[Any]:
    """The events, less the questions that simhuman read into a reply, and the answers that the next message repeats."""
    replies, is_in_chat = "", False
    for event in transcript.events:
        if isinstance(event, Reply):
            replies = event.text.replace("**", "")
        if isinstance(event, Asked):
            is_in_chat = event.pause is None
            has_own_options = any(option not in replies for option in event.options)  # as a tool's artifact has
            if is_in_chat and not has_own_options:
                continue
        if not (is_in_chat and isinstance(event, Answer)):
            yield event


def as_exchange(prompt: Prompt, outcome: Mapping[str, Any] | Exception | None, model: Mapping[str, Any]) -> Exchange:
    if isinstance(outcome, Exception):
        return Exchange(**prompt, failure=Failure.of(outcome), model=dict(model))
    return Exchange.model_validate(prompt | {"reply": outcome, "model": model})


def for_saving(new: Sequence[Exchange], kept: Sequence[Exchange], scrub: Scrub) -> list[Exchange]:
    """Free of secrets, and in an order that does not depend on which parallel call came back first."""
    asked = [(item.scrubbed(scrub).question, item) for item in (*kept, *redactor(marks())(list(new)))]
    answered = {question for question, item in asked if item.reply is not None}
    lasting = [(question, item) for question, item in asked if item.reply is not None or question not in answered]
    return [item for _, item in sorted(lasting, key=lambda pair: (pair[1].role, len(pair[0]), pair[0]))]


def explain_miss(asked: Exchange, unplayed: Sequence[Exchange], played: Sequence[Exchange], scrub: Scrub) -> str:
    """Why a call was not found among the recorded ones of its role. All have their secrets hidden."""
    if not unplayed and not played:
        return f"That model was never called when it was recorded. {_FIX}"
    if _is_among(asked, played, scrub):
        return f"This prompt came more often than when it was recorded. {_FIX}"
    now = _lines(asked.scrubbed(scrub))

    def likeness(item: Exchange) -> tuple[bool, float]:
        return len(item.prompt) == len(asked.prompt), SequenceMatcher(None, _lines(item.scrubbed(scrub)), now).ratio()

    nearest = max(unplayed or played, key=likeness).scrubbed(scrub)
    fix = _FIX
    if names := _masks_that_would_do(asked, unplayed, scrub):
        fix = f"It differs only in {' and '.join(names)}. To overlook those, add Suite(scrub={json.dumps(names)})."
    elif nearest.prompt == asked.scrubbed(scrub).prompt:
        fix = f"A tool's description or schema changed. If it holds a date or an id, name that in scrub=. {_FIX}"
    return f"The prompt changed:\n\n{_first_difference(_lines(nearest), now)}\n\n{fix}"


def _masks_that_would_do(asked: Exchange, recorded: Sequence[Exchange], scrub: Scrub) -> list[str]:
    for size in range(1, len(READY) + 1):
        for names in combinations(READY, size):
            if _is_among(asked, recorded, Scrub([*scrub.patterns, *(READY[name] for name in names)])):
                return list(names)
    return []


def _is_among(asked: Exchange, recorded: Sequence[Exchange], scrub: Scrub) -> bool:
    return asked.scrubbed(scrub).question in (item.scrubbed(scrub).question for item in recorded)


def _lines(exchange: Exchange) -> list[str]:
    lines = [f"tool: {tool}" for tool in exchange.tools]
    for message in exchange.prompt:
        content = message.get("content")
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        lines += [f"{message.get('role')}: {line}" for line in text.split("\n")]
        lines += [f"call: {json.dumps(call, ensure_ascii=False)}" for call in message.get("tool_calls", ())]
    return lines


def _first_difference(before: list[str], now: list[str]) -> str:
    changed = [line for line in list(unified_diff(before, now, n=0))[2:] if not line.startswith("@@")]
    # In long lines, show the place where they part.
    columns = enumerate(zip(*(line[1:] for line in changed), strict=False))
    parting = next((at for at, column in columns if len(set(column)) > 1), min(map(len, changed), default=0))
    skipped = max(parting - _WIDTH // 2, 0) if len(changed) > 1 else 0
    gap = "..." if skipped else ""
    shown = [f"  {line[0]} {gap}{line[1 + skipped :][:_WIDTH]}" for line in changed]
    return "\n".join(shown if len(shown) <= _MOST_DIFF_LINES else [*shown[:_MOST_DIFF_LINES], "  ..."])


def as_first_redacted(prompt: Prompt) -> Any:
    """As the first release hid secrets. That is too little for showing or saving, so it only serves to look up."""
    values = remembered_secrets() | {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    secrets = sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, secrets), *_SECRET_SHAPES]))
    return map_texts(prompt, lambda text: pattern.sub(REDACTED, text).encode(errors="replace").decode())


class Playback:
    """Hands out each recorded exchange once. `changes` tells how today's models differ from the recorded ones."""

    def __init__(self, exchanges: Sequence[Exchange], path: str, scrub: Scrub) -> None:
        self._path, self._scrub = path, scrub
        self._lock = threading.Lock()
        self.played: list[Exchange] = []
        self.changes: dict[str, None] = {}
        self._unplayed: dict[str, list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            self._unplayed[exchange.scrubbed(scrub).question].append(exchange)

    @property
    def unplayed(self) -> list[Exchange]:
        return [exchange for exchanges in self._unplayed.values() for exchange in exchanges]

    def __call__(self, request: ModelRequest) -> ModelReply:
        """A miss is an error, and a recorded failure is raised."""
        if (reply := self.find(request, takes_failures=True)) is None:
            raise self.miss(prompt_of(request, self._scrub))
        return reply

    def find(self, request: ModelRequest, *, takes_failures: bool = False) -> ModelReply | None:
        """None if the model has to be called. A call that failed is worth another try."""
        # It may have been recorded before there was a scrub=.
        prompts = [prompt_of(request, scrub) for scrub in ([self._scrub, Scrub()] if self._scrub else [Scrub()])]
        reply = self.take(prompts, request.model, takes_failures=takes_failures)
        return None if reply is None else ModelReply(native=reply, origin=self._path)

    def miss(self, prompt: Prompt) -> HarnessError:
        # An older recording may hold secrets, which the difference would cut where they can no longer be recognised.
        asked, *recorded = redactor()([Exchange(**prompt), self.unplayed, self.played])
        unplayed, played = ([item for item in items if item.role == asked.role] for items in recorded)
        why = explain_miss(asked, unplayed, played, self._scrub)
        return HarnessError(f"Playback has no answer for the {asked.role}'s model in {self._path}. {why}")

    def take(self, prompts: list[Prompt], model: Mapping[str, Any], *, takes_failures: bool) -> dict[str, Any] | None:
        """The recorded reply to one of these forms of a prompt, with this run's secrets and scrubbed values."""
        with self._lock:
            for asked, answers, seen in self._candidates(prompts):  # noqa: B007
                if usable := [item for item in answers if takes_failures or item.failure is None]:
                    exchange = next((item for item in usable if item.prompt == asked.prompt), usable[0])
                    answers.remove(exchange)
                    self.played.append(exchange)
                    break
            else:
                return None
        if change := _difference(*redactor()([exchange.model, dict(model)])):
            self.changes[f"The {asked.role}'s model has changed since {self._path} was recorded: {change}."] = None
        if exchange.failure is not None:
            raise exchange.failure.error()
        return dict(map_texts(self._brought_up_to_date(exchange, asked), restorer(seen)))

    def _candidates(self, prompts: list[Prompt]) -> Iterator[tuple[Exchange, list[Exchange], dict[str, str]]]:
        """The call with its secrets hidden, the recorded calls that it matches, and what it has for their marks."""
        redact = redactor(marks())
        forms = (hide(prompt) for hide in (redact, as_first_redacted) for prompt in prompts)
        for asked in map(Exchange.model_validate, forms):
            yield asked, self._unplayed.get(asked.scrubbed(self._scrub).question, []), {}
        # The machine that recorded it may have known other secrets than this one.
        for asked in map(Exchange.model_validate, redact(prompts)):
            question = asked.scrubbed(self._scrub).question
            for answers in filter(None, self._unplayed.values()):
                if (seen := _behind_marks(redact(answers[0]).scrubbed(self._scrub).question, question)) is not None:
                    yield asked, answers, seen

    def _brought_up_to_date(self, exchange: Exchange, asked: Exchange) -> Any:
        """A reply may quote a scrubbed value, such as the id of an order, which has to be this run's."""
        now: dict[str, set[str]] = defaultdict(set)
        for old, new in zip(*(self._scrub.values_in(item.prompt) for item in (exchange, asked)), strict=False):
            now[old].add(new)
        certain = {old: news.pop() for old, news in now.items() if len(news) == 1 and old not in news}
        reply = exchange.reply or {}
        return self._scrub.replaced(reply, lambda old: certain.get(old, old)) if certain else reply


def _behind_marks(recorded: str, asked: str) -> dict[str, str] | None:
    """What one JSON text has in the place of each of the other's marks, or None if they differ elsewhere too."""
    pieces = MARK.split(recorded)[:: MARK.groups + 1]
    if len(pieces) == 1 or not asked.startswith(pieces[0]):
        return None
    values, start = {}, len(pieces[0])
    for mark, after in zip(MARK.finditer(recorded), pieces[1:], strict=True):
        end = asked.find(after, start)
        if end < 0 or not (_WORDS if mark["has_spaces"] else _ONE_WORD).fullmatch(asked, start, end):
            return None
        values[mark[0]], start = json.loads(f'"{asked[start:end]}"'), end + len(after)
    if start < len(asked):
        return None
    return {mark: text for mark, text in values.items() if REDACTED not in mark + text and MASK not in text}


def _difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """How a model's settings have changed. One that was hidden may be the same."""
    if not before:  # a recording of an earlier release names no model
        return ""
    names = (name for name in {**before, **now} if before.get(name) not in (now.get(name), REDACTED))
    return "; ".join(f"{name} was {json.dumps(before.get(name))}, and is {json.dumps(now.get(name))}" for name in names)
