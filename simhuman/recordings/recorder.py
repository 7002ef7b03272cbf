"""Collects a conversation's model calls."""

from simhuman._util.redaction import redactor
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.file import Exchange, Failure, prompt_of


class Recorder:
    def __init__(self) -> None:
        self._heard: list[dict[str, object]] = []

    def hear(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        if isinstance(outcome, ModelReply):
            self._heard.append(prompt_of(request) | {"reply": outcome.native})
        else:
            status = getattr(outcome, "status_code", None)
            status = status if isinstance(status, int) else None
            failure = Failure(type=type(outcome).__name__, message=str(outcome), status_code=status)
            self._heard.append(prompt_of(request) | {"failure": failure.model_dump()})

    def exchanges(self) -> list[Exchange]:
        """Free of keys, and in an order that does not depend on which parallel call came back first."""
        exchanges: list[Exchange] = redactor()([Exchange.model_validate(item) for item in self._heard])
        answered = {item.question for item in exchanges if item.reply is not None}
        lasting = [item for item in exchanges if item.reply is not None or item.question not in answered]
        return sorted(lasting, key=lambda item: (item.role, len(item.question), item.question))
