"""Finds the JSON object in what a model wrote."""

import json
import re
from typing import TYPE_CHECKING, Any

from simhuman.human.llm.faults import MAX_TOKENS_VARIABLE, InvalidOutput

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

REFUSED = "it was a refusal. This is a harmless software test"
_THINKING = re.compile(r"(?is)<(think(?:ing)?)>.*?</\1>")
# Some chat templates open the block themselves, and a block that is cut off never closes.
_HALF_A_BLOCK = re.compile(r"(?is)\A.*</think(?:ing)?>(?=[^{]*\{)|\A[^{]*<think(?:ing)?>.*")


class CutOff(InvalidOutput):
    def __init__(self) -> None:
        fix = f"Raise {MAX_TOKENS_VARIABLE} (or your own model's limit), or use a more capable model."
        super().__init__("it was cut off at the length limit. Keep it short", fix)


def object_in(message: "BaseMessage") -> dict[str, Any]:
    """The first JSON object in the text, whatever thinking, prose or code fence surrounds it."""
    if message.additional_kwargs.get("refusal"):
        raise InvalidOutput(REFUSED)
    return first_object(without_thinking(message.text).strip(), is_cut_off=was_cut_off(message))


def first_object(text: str, *, is_cut_off: bool) -> dict[str, Any]:
    try:
        found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        if is_cut_off:
            raise CutOff from None
        raise InvalidOutput("it was not a valid JSON object" if text else "it was empty") from None
    return found


def without_thinking(text: str) -> str:
    return _HALF_A_BLOCK.sub("", _THINKING.sub("", text))


def was_cut_off(message: "BaseMessage") -> bool:
    """Goes only by what a recording keeps, so that playback gives the model the same reason."""
    endings = (message.response_metadata.get(key) for key in ("finish_reason", "stop_reason"))
    return any(str(ending).lower() in ("length", "max_tokens") for ending in endings)
