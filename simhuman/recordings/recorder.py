"""Collects a conversation's model calls."""

from collections.abc import Sequence
from typing import Any

from simhuman._util.call_attempts import Attempt, current_attempt
from simhuman._util.held_secrets import marks
from simhuman._util.redaction import redactor
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.failures import Failure
from simhuman.recordings.file import Exchange, prompt_of
from simhuman.spec.scrub import Scrub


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
