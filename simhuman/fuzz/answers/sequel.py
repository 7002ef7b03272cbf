"""What followed an answer, in a form that two conversations can be compared in."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from simhuman._util.json_data import jsonable
from simhuman._util.phrases import phrase_pattern, without_ids
from simhuman.play.outcome import Outcome
from simhuman.results import STATE
from simhuman.transcript import Asked, Reply, Request, Run, UserMessage

_TOKEN = re.compile(r"\w+|[^\w\s]")
PROMPTS = "prompts"


class Sequel:
    """`parts` has the data that followed the event at `position`, by where it was seen. `questions` are the later
    ones, without those that only ask for a refused answer again."""

    def __init__(self, played: Outcome, position: int, questions: Sequence[Asked]) -> None:
        events = played.transcript.events[position:]
        later = set(map(id, events))
        prompts = [messages for call, messages in played.scope.models.prompts if id(call) in later]
        said = [event.text for event in events if isinstance(event, UserMessage)]
        parts = {
            PROMPTS: [message.content for messages in prompts for message in messages],
            "tool arguments": [{event.tool: event.args} for event in events if isinstance(event, Request | Run)],
            "replies": [event.text for event in events if isinstance(event, Reply)],
            "later questions": [[asked.text, *asked.options] for asked in questions],
            STATE: [_without_echo(jsonable(played.transcript.state), said)],
            "the store": played.session.stored(),
        }
        self.parts: dict[str, list[Any]] = jsonable(parts)
        self.results = [message.content for message in (prompts[0] if prompts else ()) if message.role == "tool"]

    @cached_property
    def features(self) -> set[tuple[Any, ...]]:
        """Words and pairs of words, so that an id or a time beside an answer does not hide it."""
        found: set[tuple[Any, ...]] = set()
        for part, text in self._texts.items():
            tokens = _TOKEN.findall(text)
            found |= {(part, *item) for item in (*Counter(tokens).items(), *pairwise(tokens))}
        return found

    def count(self, phrase: str) -> Counter[str]:
        """How often a phrase stands in each part."""
        pattern = phrase_pattern([phrase])
        return +Counter({part: len(pattern.findall(text)) for part, text in self._texts.items()})

    def passages(self) -> Iterator[str]:
        """Each prompt message, call and reply as one text, and the state without its messages."""
        for part, items in self.parts.items():
            for item in items if part != "later questions" else ():
                data = {name: item[name] for name in item if name != "messages"} if isinstance(item, dict) else item
                yield data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {part: without_ids("\n".join(map(str, _with_keys(items)))) for part, items in self.parts.items()}


def parts_that_differ(ours: Sequence[Sequel], theirs: Sequence[Sequel]) -> set[str]:
    """Only what each play of one side has, and no play of the other, is due to the answer."""
    sides = [[sequel.features for sequel in side] for side in (ours, theirs)]
    steady = (set.intersection(*one).difference(*other) for one, other in (sides, sides[::-1]))
    return {feature[0] for features in steady for feature in features}


def _without_echo(state: Any, said: list[str]) -> Any:
    """A message that we sent stays in the thread, whatever the agent makes of it."""
    if isinstance(state, dict):
        is_ours = state.get("type", state.get("role")) in ("human", "user") and state.get("content") in said
        return None if is_ours else {name: _without_echo(value, said) for name, value in state.items()}
    return [_without_echo(item, said) for item in state] if isinstance(state, list) else state


def _with_keys(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return [leaf for name, value in data.items() for leaf in (name, *_with_keys(value))]
    return [leaf for item in data for leaf in _with_keys(item)] if isinstance(data, list) else [data]
