"""The recording of one conversation: how it is made, stored and played back."""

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
from simhuman._util.provider_faults import Attempt, current_attempt
from simhuman._util.redaction import REDACTED, redactor, remembered_secrets
from simhuman._util.secrets import MARK, marks, restorer
from simhuman.errors import HarnessError, UsageError
from simhuman.protocol.model import Message, ModelReply, ModelRequest, Role, ToolSpec
from simhuman.spec.target import MASK, READY, Scrub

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

    def error(self, attempts_left: int) -> Exception:
        """An exception of the recorded class, so that the agent's own `except` sees what it saw then."""
        response = SimpleNamespace(status_code=self.status_code, headers={}, text=self.message)
        details = {"status_code": self.status_code, "response": response} if self.status_code else {}
        details |= {**self.attributes, "recorded_attempts_left": attempts_left}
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
    """Its constructor would want the request and the response."""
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

    @property
    def question(self) -> str:
        """All that has to be equal for this to answer a call."""
        return json.dumps([self.role, self.tools, self.prompt], sort_keys=True)

    def scrubbed(self, scrub: Scrub) -> "Exchange":
        return self.model_copy(update={"prompt": scrub.masked(self.prompt)}) if scrub else self


class Recording(BaseModel):
    """`models` names the model of each role that is not the agent's, so that playback needs no --model.

    The versions have the same fields. They differ in the persona's words and prompts, on which calls are matched.
    """

    version: Literal[1, 2] = 2
    conversation: str
    seed: int
    stops_at_repeat: bool = False
    """False in older files, whose persona went on when it had nothing new to say."""
    models: dict[str, str] = {}
    calls: list[Exchange] = []

    def save(self, path: Path) -> None:
        data = {"version": self.version} | self.model_dump(mode="json", exclude_defaults=True)
        write_json(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n", RECORDING)

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            return cls.model_validate(read_versioned(path, RECORDING, version=2))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise HarnessError(f"The recording {path} is damaged at {place}. Restore it, or record again.") from None
        except UsageError as error:
            raise HarnessError(str(error)) from None


def file_name(title: str, repeat: int) -> str:
    """Readable, and still distinct for titles that differ only in case, punctuation or script."""
    slug = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80]
    digest = hashlib.sha256(title.encode(errors="replace")).hexdigest()[:6]
    return f"{slug or 'scenario'}-{digest}{f'-{repeat}' if repeat > 1 else ''}.json"


def prompt_of(request: ModelRequest, scrub: Scrub) -> dict[str, Any]:
    # A persona's schema stands in its prompt, and is sent as a format only to servers that take one.
    offered = [*request.tools, *filter(None, [request.output])] if request.role == "agent" else []
    tools, prompt = sorted(_signature(tool, scrub) for tool in offered), list(map(_message, request.messages))
    return {"role": request.role, "tools": tools, "prompt": prompt}


def _signature(tool: ToolSpec, scrub: Scrub) -> str:
    """Only a hash is kept, so a tool is scrubbed before it is recorded."""
    described = json.dumps(scrub.masked([tool.description, tool.parameters]), sort_keys=True, default=repr)
    return f"{tool.name} {hashlib.sha256(described.encode()).hexdigest()[:8]}"


def _message(message: Message) -> dict[str, Any]:
    role, content = message.role, message.content
    if isinstance(content, list):
        content = [
            {key: value for key, value in block.items() if key != "id"} if isinstance(block, dict) else block
            for block in content
        ]
    calls = [{"name": call.tool, "args": call.args} for call in message.calls]
    described: dict[str, Any] = jsonable({"role": role, "content": content} | ({"tool_calls": calls} if calls else {}))
    return described


class Recorder:
    def __init__(self, scrub: Scrub) -> None:
        self._scrub = scrub
        self.heard: list[tuple[dict[str, Any], ModelReply | Exception, Attempt]] = []

    def hear(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        if not (isinstance(outcome, ModelReply) and outcome.origin):
            asked = prompt_of(request, self._scrub) | {"model": dict(request.model)}
            self.heard.append((asked, outcome, current_attempt.get() or Attempt()))

    def exchanges(self, kept: Sequence[Exchange] = ()) -> list[Exchange]:
        """Free of keys, and in an order that does not depend on which parallel call came back first."""
        heard = [_exchange(prompt, attempt.failure or outcome) for prompt, outcome, attempt in self.heard]
        exchanges: list[Exchange] = [*kept, *redactor(marks())(heard)]
        asked = [(item.scrubbed(self._scrub).question, item) for item in exchanges]
        answered = {question for question, item in asked if item.reply is not None}
        lasting = [(question, item) for question, item in asked if item.reply is not None or question not in answered]
        return [item for _, item in sorted(lasting, key=lambda pair: (pair[1].role, len(pair[0]), pair[0]))]


def _exchange(prompt: dict[str, Any], outcome: ModelReply | Exception) -> Exchange:
    if isinstance(outcome, ModelReply):
        return Exchange.model_validate(prompt | {"reply": outcome.native})
    return Exchange(**prompt, failure=Failure.of(outcome))


def explain_miss(asked: Exchange, unplayed: Sequence[Exchange], played: Sequence[Exchange], scrub: Scrub) -> str:
    """The others are the recorded calls of the same role, with their secrets hidden."""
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
    shown = [f"  {line[0]} {'...' * bool(skipped)}{line[1 + skipped :][:_WIDTH]}" for line in changed]
    return "\n".join(shown[:_MOST_DIFF_LINES] + ["  ..."] * (len(shown) > _MOST_DIFF_LINES))


def as_first_redacted(prompt: dict[str, Any]) -> Any:
    """Only for looking a prompt up. It hides too little to be shown or saved."""
    values = remembered_secrets() | {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    secrets = sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, secrets), *_SECRET_SHAPES]))

    def redact(data: Any) -> Any:
        if isinstance(data, str):
            return pattern.sub(REDACTED, data).encode(errors="replace").decode()
        if isinstance(data, dict):
            return {redact(key): redact(value) for key, value in data.items()}
        return [redact(item) for item in data] if isinstance(data, list | tuple) else data

    return redact(prompt)


class Playback:
    """`changes` tells how the models that are called now differ from those that were recorded."""

    def __init__(self, recording: Recording, path: str, scrub: Scrub) -> None:
        self._path, self._scrub = path, scrub
        self._lock = threading.Lock()
        self.played: list[Exchange] = []
        self.changes: dict[str, None] = {}
        self._unplayed: dict[str, list[Exchange]] = defaultdict(list)
        for exchange in recording.calls:
            self._unplayed[exchange.scrubbed(scrub).question].append(exchange)

    @property
    def unplayed(self) -> list[Exchange]:
        return [exchange for exchanges in self._unplayed.values() for exchange in exchanges]

    def __call__(self, request: ModelRequest) -> ModelReply:
        """A miss is an error, and a recorded failure is raised."""
        if (reply := self._take(request, takes_failures=True)) is not None:
            return reply
        # An older recording may hold secrets, which the difference would cut where they can no longer be recognised.
        asked, *recorded = redactor()([Exchange(**prompt_of(request, self._scrub)), self.unplayed, self.played])
        unplayed, played = ([item for item in items if item.role == asked.role] for items in recorded)
        why = explain_miss(asked, unplayed, played, self._scrub)
        raise HarnessError(f"Playback has no answer for the {asked.role}'s model in {self._path}. {why}")

    def find(self, request: ModelRequest) -> ModelReply | None:
        """None if the model has to be called. A call that failed is worth another try."""
        return self._take(request, takes_failures=False)

    def _take(self, request: ModelRequest, *, takes_failures: bool) -> ModelReply | None:
        with self._lock:
            for asked, answers, seen in self._candidates(request):  # noqa: B007
                if usable := [item for item in answers if takes_failures or item.failure is None]:
                    answers.remove(
                        exchange := next((item for item in usable if item.prompt == asked.prompt), usable[0])
                    )
                    self.played.append(exchange)
                    break
            else:
                return None
        if change := _difference(*redactor()([exchange.model, dict(request.model)])):
            self.changes[f"The {request.role}'s model has changed since {self._path} was recorded: {change}."] = None
        if exchange.failure is not None:
            raise exchange.failure.error(attempts_left=len(answers))
        reply = map_texts(self._brought_up_to_date(exchange, asked), restorer(seen))
        return ModelReply(native=reply, origin=self._path)

    def _candidates(self, request: ModelRequest) -> Iterator[tuple[Exchange, list[Exchange], dict[str, str]]]:
        """The call with its secrets hidden, the recorded calls that it matches, and what it has for their marks."""
        redact = redactor(marks())
        # It may have been recorded before there was a scrub=, or by the first release.
        prompts = [prompt_of(request, scrub) for scrub in (self._scrub, Scrub())[: 1 + bool(self._scrub)]]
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
    """A recording of an earlier release names no model. A setting that was hidden may be the same."""
    names = (name for name in {**before, **now} if before and before.get(name) not in (now.get(name), REDACTED))
    return "; ".join(f"{name} was {json.dumps(before.get(name))}, and is {json.dumps(now.get(name))}" for name in names)
