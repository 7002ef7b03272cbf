"""The `ask_user` tool of deepagents."""

import json
from typing import Any

from simhuman.dialects.payloads import has_keys
from simhuman.dialects.questions import options_in
from simhuman.pauses import Batch, Pause, Question


def ask_user(pause: Pause) -> Batch | None:
    if not has_keys(pause.value, "type", "questions") or pause.value["type"] != "ask_user":
        return None
    return Batch([_question(item) for item in pause.value["questions"]], encode=lambda answers: {"answers": answers})


def _question(item: dict[str, Any]) -> Question:
    if item.get("type") != "multi_select":
        return Question(item["question"], list(options_in(item)))
    return Question(item["question"], list(options_in(item)), multiple=True, encode=_as_json)


def _as_json(chosen: list[str]) -> str:
    """Every answer is a string, so a multi-select is a JSON array inside one."""
    return json.dumps(chosen, ensure_ascii=False)
