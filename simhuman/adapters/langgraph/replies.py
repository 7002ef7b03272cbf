"""Finds the agent's reply in its state, tells it from older text, and checks the key that reply= names."""

import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import takewhile
from types import CodeType, NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from langchain_core.messages import BaseMessage, ToolMessage
from pydantic import BaseModel

from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_agent_code
from simhuman.adapters.langchain.messages import as_message
from simhuman.adapters.langgraph.loading import Graph, state_keys
from simhuman.dialects.questions import question_in, question_in_messages
from simhuman.errors import HarnessError, UsageError, describe, did_you_mean
from simhuman.human.requests import is_go_ahead, is_narration, requests_in
from simhuman.inspection.walker import Reach
from simhuman.pauses import Question
from simhuman.recordings.earlier import version_1_question
from simhuman.runtime.patching import original_code
from simhuman.runtime.scope import Scope
from simhuman.transcript import Answer, Decision, Run, UserMessage

_TYPO_SIMILARITY = 0.8


class Replies:
    """Follows a graph's stream. Text is new when it was written after the last decision, answer or run."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.state: Any = None
        self.is_returned = False
        """The state is what an entrypoint returned, so none of it is left over from an earlier turn."""
        self.start_turn()

    def start_turn(self) -> None:
        self._first_event = len(self._scope.ledger.transcript.events)
        self._first_activity = self._scope.ledger.activity
        self._turn_has_output = False
        self._last_messages = _raw_messages(self.state)
        self._forget_new_text()

    def saw(self, mode: str, chunk: Any) -> None:
        self._catch_up()
        if mode == "values":
            self.state = chunk
            self._has_output = self._turn_has_output = True
        elif isinstance(chunk, Mapping):
            for update in chunk.values():
                for part in update if isinstance(update, list) else [update]:
                    self._updates.update(part if isinstance(part, Mapping) else {})

    @property
    def is_findable(self) -> bool:
        """Whether there is any place to look for a reply."""
        has_messages = not isinstance(self.state, Mapping) or "messages" in self.state or _is_message(self.state)
        return bool(self._scope.target.reply) or has_messages

    def preface(self) -> str:
        """What the agent said on its way to a pause."""
        self._catch_up()
        return _join(message for message in self._new_messages() if message.type == "ai")

    def reply(self) -> str:
        self._catch_up()
        if self._scope.target.reply is not None:
            return self._custom_reply()
        if not self._has_output:
            return ""
        if isinstance(self.state, str):
            return self.state
        new = self._new_messages()
        if self.is_returned:
            new = [] if self._is_old_history() else new or self._turn_messages()
        last_result = max((index for index, message in enumerate(new) if message.type == "tool"), default=-1)
        spoken = _join(message for message in new[last_result + 1 :] if self._is_fresh_speech(message))
        structured = self._updates.get("structured_response")
        return spoken or _join(filter(self._is_direct_result, new)) or (text_of(structured) if structured else "")

    def question(self, reply: str) -> Question | None:
        """The question that the turn ends on: in a tool's artifact, in the reply, or in a message before it."""
        for message in reversed(self._turn_messages()):
            artifact = getattr(message, "artifact", None)
            nested = artifact.values() if isinstance(artifact, Mapping) else ()
            for candidate in (artifact, *nested) if artifact is not None else ():
                if not isinstance(candidate, str) and (found := question_in(candidate)) and found.options:
                    return Question(found.text, found.options)
        if self._scope.models.as_version_1:
            return version_1_question(reply)
        # With reply=, the suite has said what the user gets to see.
        earlier = self._turn_messages() if self._scope.target.reply is None else []
        texts = [str(message.text).strip() for message in earlier if self._is_unanswered(message)]
        return question_in_messages([*(text for text in texts if text not in reply), reply])

    def _is_unanswered(self, message: BaseMessage) -> bool:
        """Whether the agent asked something in this message, in this turn, and no human has answered since."""
        requests = requests_in(str(message.text)) if message.type == "ai" else []
        if all(map(is_narration, requests)):
            return False
        if any(old.id == message.id and old.text == message.text for old in _newest_first(self._last_messages)):
            return False
        events = self._scope.ledger.transcript.events[self._first_event :]
        acts = [event for event in events if isinstance(event, Answer | Decision | Run)]
        since = acts[max(self._scope.models.written_at.get(message.id or "?", 0) - self._first_activity, 0) :]
        decided = {act.kind for act in since if isinstance(act, Decision)}
        if "respond" in decided or any(isinstance(act, Answer) for act in since):
            return False
        return not (decided and all(map(is_go_ahead, requests)))

    def _forget_new_text(self) -> None:
        self._activity, self._before = self._scope.ledger.activity, self.state
        self._count_before = len(_raw_messages(self.state))
        self._updates: dict[str, Any] = {}
        self._has_output, self._is_before_the_turn = False, not self._turn_has_output

    def _catch_up(self) -> None:
        """After a decision, an answer or a run, what was written before it is no longer new."""
        if self._activity != self._scope.ledger.activity:
            self._forget_new_text()

    def _turn_messages(self) -> list[BaseMessage]:
        """Those since the user's last."""
        return list(takewhile(lambda message: message.type != "human", _newest_first(self.state)))[::-1]

    def _new_messages(self) -> list[BaseMessage]:
        now, before = _raw_messages(self.state), _raw_messages(self._before)[: self._count_before]
        last_before = as_message(before[-1]) if before else None
        new: list[BaseMessage] = []
        for index in reversed(range(len(now))):
            if (message := as_message(now[index])) is None:
                continue
            if last_before is not None and message.id is not None and message.id == last_before.id:
                if message.text != last_before.text:
                    new.append(message)
                break
            is_unnamed_repeat = message.id is None and index == len(before) - 1 and message == last_before
            if message.type == "human" and not new and message != last_before:
                continue  # an answer that the agent filed after its reply
            if message.type == "human" or (is_unnamed_repeat and not self._is_rewritten(now)):
                break
            new.append(message)
        return new[::-1]

    def _is_old_history(self) -> bool:
        """Whether an entrypoint returned an earlier turn's messages, with no trace of this turn."""
        opening = next((message for message in _newest_first(self.state) if message.type == "human"), None)
        if opening is None or _raw_messages(self.state) != self._last_messages:
            return False
        said = self._scope.ledger.transcript.of(UserMessage)[-1:]
        return opening.id is not None or not any(message.text in opening.text for message in said)

    def _is_rewritten(self, messages: list[Any]) -> bool:
        """Whether the list was replaced as a whole, by one that happens to read as in the turn before."""
        written = self._updates.get("messages") if isinstance(self.state, Mapping) else messages
        is_same_size = len(messages) == self._count_before
        return self._is_before_the_turn and self._has_output and is_same_size and written == messages

    def _is_fresh_speech(self, message: BaseMessage) -> bool:
        written_at = self._scope.models.written_at.get(message.id or "?", self._activity)
        return message.type == "ai" and written_at == self._activity

    def _is_direct_result(self, message: BaseMessage) -> bool:
        if not isinstance(message, ToolMessage) or message.status == "error":
            return False
        events = self._scope.ledger.transcript.events[self._first_event :]
        ran = {event.tool for event in events if event.type == "run" and message.name in (None, event.tool)}
        return any(tool.returns_directly for name, tool in self._scope.tools.inventory.tools.items() if name in ran)

    def _custom_reply(self) -> str:
        try:
            text = self._read(self.state)
        except Exception as error:
            raise HarnessError(f"reply= raised {describe(error)}. It gets the graph's final state.") from error
        with suppress(Exception):
            if self._read(self._updates) == text:
                return text
        if [text] == [message.text for message in self._scope.ledger.transcript.of(UserMessage)[-1:]]:
            return ""  # the input, which no node has written over
        if self.is_returned and self._has_output and not self._is_old_history():
            return text
        with suppress(Exception):
            if self._read(self._before) == text and not (self._has_output and isinstance(self.state, str)):
                return ""
        return text

    def _read(self, state: Any) -> str:
        assert self._scope.target.reply is not None
        try:
            return text_of(self._scope.target.reply(state))
        except LookupError:  # the agent did not write that key
            return ""


def text_of(value: Any) -> str:
    """A reply as text, be it a string, a message, content blocks or other data."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, BaseMessage):
        return str(value.text)
    if isinstance(value, list) and all(isinstance(item, Mapping) and "type" in item for item in value):
        return "".join(str(block.get("text", "")) for block in value)
    if isinstance(value, list) and isinstance(value[-1], BaseMessage | str):
        return text_of(value[-1])
    return json.dumps(jsonable(value), ensure_ascii=False) if value else ""


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and {"role", "content"} <= value.keys() and "messages" not in value


def _newest_first(state: Any) -> Iterator[BaseMessage]:
    return filter(None, map(as_message, reversed(_raw_messages(state))))


def _raw_messages(state: Any) -> list[Any]:
    if _is_message(state):
        return [state]
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    if isinstance(found, BaseMessage):
        return [found]
    return list(found) if isinstance(found, list | tuple) else []


def _join(messages: Any) -> str:
    return "\n\n".join(text for message in messages if (text := str(message.text).strip()))


class ReplyKey:
    """The dotted `path` of reply=, checked against the state's declared types and then against its values."""

    def __init__(self, path: str, graph: Graph, reach: Reach) -> None:
        self._path, self._names, self._graph = path, path.split("."), graph
        # The agent may write a key that its code names on another path, so such a key is no typo.
        own = (original_code(function) for function in reach.functions if is_agent_code(function.__module__))
        self._valid = {*reach.constants, *reach.own_names, *_texts_in(tuple(own))}.intersection(self._names)

    def check_declared(self) -> None:
        keys = state_keys(self._graph)
        if not keys or "__root__" in keys:
            return
        channels = self._graph.channels
        kinds: dict[str, list[Any]] | None = {key: [getattr(channels[key], "ValueType", Any)] for key in keys}
        for depth, name in enumerate(self._names):
            if kinds is None or (depth and name not in kinds and name in self._valid):  # nested types are not enforced
                return
            if name not in kinds:
                raise self._error(depth, kinds)
            self._valid.add(name)
            kinds = _declared_keys(kinds[name])

    def check_written(self, value: Any) -> None:
        """A plain dict declares nothing, so only a near miss of a key that is there counts as a typo."""
        for depth, name in enumerate(self._names):
            held = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            if name not in held and (isinstance(value, Mapping) or not hasattr(value, name)):
                keys = [key for key in held if isinstance(key, str)]
                folded = [key.casefold() for key in keys]
                if name not in self._valid and get_close_matches(name.casefold(), folded, cutoff=_TYPO_SIMILARITY):
                    raise self._error(depth, keys)
                return
            self._valid.add(name)
            value = held[name] if name in held else getattr(value, name)

    def _error(self, depth: int, keys: Collection[str]) -> UsageError:
        parent, name = ".".join(self._names[:depth]), self._names[depth]
        owner = f'the keys of "{parent}"' if parent else "the graph's state keys"
        return UsageError(f'reply= reads "{self._path}", but {owner} are: {", ".join(keys)}.{did_you_mean(name, keys)}')


def _texts_in(constant: Any) -> Iterator[str]:
    """The strings in some code, with the names of its calls' keywords."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple):
        for part in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _texts_in(part)


def _declared_keys(kinds: list[Any]) -> dict[str, list[Any]] | None:
    """The keys that a value of one of these types can have, with their types. None if it can have any."""
    keys: dict[str, list[Any]] = {}
    for kind in (member for option in kinds for member in _members(option)):
        if (fields := _fields(kind)) is None:
            return None
        for name, declared in fields.items():
            keys.setdefault(name, []).append(declared)
    return keys or None


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) in (Union, UnionType):
        return [member for option in get_args(kind) for member in _members(option)]
    if get_origin(kind) in (Annotated, NotRequired, Required):
        return _members(get_args(kind)[0])
    return [] if kind is NoneType else [kind]


def _fields(kind: Any) -> dict[str, Any] | None:
    if not isinstance(kind, type):
        return None
    properties = {name: Any for name in dir(kind) if isinstance(getattr(kind, name, None), property)}
    if issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
        own = {name: Any for name in properties if not hasattr(BaseModel, name)}
        return None if kind.model_config.get("extra") == "allow" else fields | own
    is_typed_dict = issubclass(kind, dict) and hasattr(kind, "__total__")  # typing_extensions has its own kind
    try:
        return get_type_hints(kind) | properties if is_typed_dict or dataclasses.is_dataclass(kind) else None
    except NameError:  # a forward reference to a local class
        return None
