"""Answers model calls from a recording. A miss is an error, never a live call or another prompt's answer."""

import json
import threading
from collections import defaultdict, deque
from difflib import SequenceMatcher, unified_diff

from simhuman._util.provider_faults import RecordedFailure
from simhuman._util.redaction import redactor
from simhuman.errors import HarnessError
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.file import Exchange, Recording, prompt_of
from simhuman.recordings.first_redaction import as_first_redacted

_MOST_DIFF_LINES = 16
_WIDTH = 140
_FIX = "If that is intended, record again with --record. A prompt must not hold the time or a random id."


class Playback:
    def __init__(self, recording: Recording, path: str) -> None:
        self._recording, self._path = recording, path
        self._lock, self._redact = threading.Lock(), redactor()
        self._unplayed: dict[str, deque[Exchange]] = defaultdict(deque)
        for exchange in recording.calls:
            self._unplayed[exchange.question].append(exchange)

    def __call__(self, request: ModelRequest) -> ModelReply:
        prompt = prompt_of(request)
        asked: Exchange = self._redact(Exchange.model_validate(prompt))
        with self._lock:
            answers = self._unplayed.get(asked.question)
            answers = answers or self._unplayed.get(Exchange.model_validate(as_first_redacted(prompt)).question)
            if not answers:
                raise HarnessError(self._miss(asked))
            exchange, is_last = answers.popleft(), not answers
        if (failure := exchange.failure) is not None:
            details = {"status_code": failure.status_code, "is_last": is_last}
            raise type(failure.type, (RecordedFailure,), details)(failure.message)
        return ModelReply(native=exchange.reply or {}, origin=self._path)

    def _miss(self, asked: Exchange) -> str:
        subject = f"Playback has no answer for the {asked.role}'s model in {self._path}."
        # An older recording may hold secrets, which the difference would cut where they can no longer be recognised.
        recorded = [(item, self._redact(item)) for item in self._recording.calls if item.role == asked.role]
        if any(hidden.question == asked.question and not self._unplayed[item.question] for item, hidden in recorded):
            return f"{subject} This prompt came more often than when it was recorded. {_FIX}"
        if not recorded:
            return f"{subject} That model was never called when it was recorded. {_FIX}"
        now = _lines(asked)

        def likeness(pair: tuple[Exchange, Exchange]) -> tuple[bool, bool, float]:
            item, hidden = pair
            is_unplayed, is_as_long = bool(self._unplayed[item.question]), len(item.prompt) == len(asked.prompt)
            return is_unplayed, is_as_long, SequenceMatcher(None, _lines(hidden), now).ratio()

        _, nearest = max(recorded, key=likeness)
        return f"{subject} The prompt changed:\n\n{_difference(_lines(nearest), now)}\n\n{_FIX}"


def _lines(exchange: Exchange) -> list[str]:
    lines = [f"tool: {tool}" for tool in exchange.tools]
    for message in exchange.prompt:
        content = message.get("content")
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        lines += [f"{message.get('role')}: {line}" for line in text.split("\n")]
        lines += [f"call: {json.dumps(call, ensure_ascii=False)}" for call in message.get("tool_calls", ())]
    return lines


def _difference(before: list[str], now: list[str]) -> str:
    changed = [line for line in list(unified_diff(before, now, n=0))[2:] if not line.startswith("@@")]
    # In long lines, show the place where they part.
    columns = enumerate(zip(*(line[1:] for line in changed), strict=False))
    parting = next((at for at, column in columns if len(set(column)) > 1), min(map(len, changed), default=0))
    skipped = max(parting - _WIDTH // 2, 0) if len(changed) > 1 else 0
    shown = [f"  {line[0]} {'...' * bool(skipped)}{line[1 + skipped :][:_WIDTH]}" for line in changed]
    return "\n".join(shown[:_MOST_DIFF_LINES] + ["  ..."] * (len(shown) > _MOST_DIFF_LINES))
