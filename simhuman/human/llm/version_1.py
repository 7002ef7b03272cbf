"""Where the persona's prompts and parsing differed when version 1 recordings were made.

A recording is matched on the whole prompt, and a refusal's reason is part of the next prompt. So nothing here may
change. The rest is shared with today's code, and the recordings in tests/stored/version-1 hold it still.
"""

import re
from typing import TYPE_CHECKING, Any

from simhuman._util.json_data import Schema
from simhuman.human.llm.models import REFUSED, InvalidOutput, first_object
from simhuman.human.persona import Persona

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

_PICK_ONE = "Set option to the one that fits your goal and facts. If none fits, set it to null and write text."
_PICK_MANY = "List in options all that fit your goal and facts. If they do not cover it, list none and write text."
_TEXT = {"type": "string", "description": "Your message to the assistant."}


def as_briefed(persona: Persona) -> Persona:
    """The persona without the fields that came later."""
    return persona.model_copy(update={"background": "", "also_called": {}, "confirms": None})


def offer(options: list[str], *, multiple: bool) -> tuple[str, dict[str, Schema]]:
    """The pick came before the words."""
    listed = {"type": "string", "enum": options}
    if multiple:
        return _PICK_MANY, {"options": {"type": "array", "items": listed}, "text": _TEXT}
    return _PICK_ONE, {"option": {"anyOf": [listed, {"type": "null"}]}, "text": _TEXT}


def object_in(message: "BaseMessage") -> dict[str, Any]:
    """Only a whole block of thinking at the very start was dropped."""
    if message.additional_kwargs.get("refusal"):
        raise InvalidOutput(REFUSED)
    text = re.sub(r"(?s)\A\s*<think>.*?</think>", "", message.text).strip()
    endings = (message.response_metadata.get(key) for key in ("finish_reason", "stop_reason"))
    return first_object(text, is_cut_off=bool(text) and any(ending in ("length", "max_tokens") for ending in endings))
