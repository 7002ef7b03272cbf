"""A dialect for a question in a form of the agent's own, as plain data."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from simhuman._util.json_data import jsonable, texts_in, with_text
from simhuman.dialects.payloads import as_data, first_of
from simhuman.dialects.questions import QUESTION_KEYS, TEXT_KEYS, options_in
from simhuman.pauses import Pause, Question


@dataclass
class QuestionAt:
    """A ready-made dialect for a question whose answer needs a certain form. List it in `Suite(dialects=...)`.

    Args:
        place: Where the agent pauses, written as for `ReviewAt`.
        answer: The resume value, with `"{text}"` where the user's words go.
        values: All the resume values that the pause takes, such as `[True, False]`, if it takes no words.

    Example:
        from simhuman import QuestionAt

        QuestionAt("ask_city", answer={"data": "{text}"})
    """

    place: str
    _: KW_ONLY
    answer: Any = "{text}"
    values: Sequence[Any] = ()

    def __call__(self, pause: Pause) -> Question | None:
        if pause.breakpoint or pause.origin.place != self.place:
            return None
        data = as_data(pause.value)
        named = first_of(data, (*QUESTION_KEYS, *TEXT_KEYS, "query")) if isinstance(data, dict) else None
        text = named if isinstance(named, str) else " ".join(texts_in(data)) or self.place
        if self.values:
            values = {_label(value): jsonable(value) for value in self.values}
            return Question(text, list(values), encode=lambda said: values.get(said, jsonable(self.values[-1])))
        options = options_in(data) if isinstance(data, dict) else {}
        return Question(text, list(options), encode=lambda said: with_text(self.answer, str(options.get(said, said))))


def _label(value: Any) -> str:
    while isinstance(value, dict | list) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return ("no", "yes")[value] if isinstance(value, bool) else value if isinstance(value, str) else json.dumps(value)
