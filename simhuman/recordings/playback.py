"""Answers model calls from a recording. A call never gets the answer to another prompt."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from simhuman._util.held_secrets import MARK, marks, restorer
from simhuman._util.json_data import map_texts
from simhuman._util.redaction import REDACTED, redactor
from simhuman.errors import HarnessError
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.file import Exchange, Recording, prompt_of
from simhuman.recordings.first_redaction import as_first_redacted
from simhuman.recordings.misses import explain_miss
from simhuman.spec.scrub import MASK, Scrub

# Within one JSON string.
_WORDS = re.compile(r'(?:[^"\\]|\\u....|\\[^u])*+')
_ONE_WORD = re.compile(r'(?:[^"\\ ]|\\u....|\\[^un])*+')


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
