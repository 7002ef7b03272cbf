"""Collects a conversation's model calls."""

from typing import Any

from simhuman._util.call_attempts import Attempt, current_attempt
from simhuman._util.redaction import redactor
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.file import Exchange, Failure, prompt_of


class Recorder:
    def __init__(self) -> None:
        self._heard: list[tuple[dict[str, Any], ModelReply | Exception, Attempt]] = []

    def hear(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        self._heard.append((prompt_of(request), outcome, current_attempt.get() or Attempt()))

    def exchanges(self) -> list[Exchange]:
        """Free of keys, and in an order that does not depend on which parallel call came back first."""
        heard = [_exchange(prompt, attempt.failure or outcome) for prompt, outcome, attempt in self._heard]
        exchanges: list[Exchange] = redactor()(heard)
        answered = {item.question for item in exchanges if item.reply is not None}
        lasting = [item for item in exchanges if item.reply is not None or item.question not in answered]
        return sorted(lasting, key=lambda item: (item.role, len(item.question), item.question))


def _exchange(prompt: dict[str, Any], outcome: ModelReply | Exception) -> Exchange:
    if isinstance(outcome, ModelReply):
        return Exchange.model_validate(prompt | {"reply": outcome.native})
    status = getattr(outcome, "status_code", None)
    status = status if isinstance(status, int) else None
    return Exchange(**prompt, failure=Failure(type=type(outcome).__name__, message=str(outcome), status_code=status))
