"""Guesses an agent's input, config and context, from its schemas and from what it fails to find."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import product, takewhile
from types import CodeType
from typing import Any

from simhuman._util.imports import is_importable
from simhuman._util.json_data import Schema, branches, choices
from simhuman._util.user_code import function_of
from simhuman.endings import Blocked, Crash, MissingInput
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.learn.trials import Learned, Trial, Trials
from simhuman.protocol.adapter import InputMisfit
from simhuman.record import NodeKey
from simhuman.search.arguments import plain
from simhuman.search.player import MakeHuman
from simhuman.search.stand_ins import StandInHuman
from simhuman.spec.script import Script, Turn

TEXT = "{text}"
_CHAT = {"messages": [{"role": "user", "content": TEXT}]}
OPENING = Script(turns=[Turn()])
_MAIN_KEY = re.compile(r"input|query|question|task|request|topic|prompt|message|text|goal|instruction", re.I)
_GROWING_LIST = re.compile(r"messages|history|logs?$|errors|results|trail|trace", re.I)
_OF_A_WRONG_VALUE = ("KeyError", "TypeError", "AttributeError", "ValueError", "IndexError", "ValidationError")
_WANTS_AN_OBJECT = re.compile("string indices|'str' object has no attribute 'get'")
_RESULTS: tuple[Any, ...] = ("Done.", [], {}, None)
_LARGE = 1_000_000


class InputGuesser:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._learned, self._given = trials, trials.learned, trials.given
        self._fields: dict[str, Schema] = {}
        self._takes_a_context = False

    def begin(self) -> Outcome:
        """Fill in what the schemas ask for. Returns a first conversation."""
        try:
            played = self._play(self._learned, OPENING)
        except InputMisfit as misfit:
            self._learned.input = _first_template(misfit.fields)
            played = self._play(self._learned, OPENING)
        declared = played.session.declared()
        self._fields, self._takes_a_context = declared.inputs, declared.context is not None
        if declared.context is not None and "properties" in declared.context and self._given.context is None:
            self._learned.context = plain(declared.context)
        return played

    def mend(self, trial: Trial) -> bool:
        """Adopt a guess that gets the conversation past its crash or its stop, and say whether there was one."""
        ending = trial.outcome.ending
        if isinstance(ending, Blocked):
            return self._stub_a_function(trial)
        if not isinstance(ending, Crash | MissingInput):
            return False
        for key, changes in self._guesses(ending, is_first=trial.script == OPENING):
            after = self._play(self._learned.model_copy(update=changes), trial.script).ending
            if not isinstance(after, Crash | MissingInput) or _fault(after) != _fault(ending):
                for name, value in changes.items():
                    setattr(self._learned, name, value)
                self._tell_of_added_key(key, trial.outcome, is_state=key in changes.get("input", ()))
                return True
        return False

    def _stub_a_function(self, trial: Trial) -> bool:
        """The one in which a node was stopped, or one that calls it, if the node can go on without it."""
        stops = [item for item in trial.outcome.remarks.contacts if item.fate == "stopped"]
        functions = [name for stop in stops[-1:] for name in stop.functions[:-1] if is_importable(name)]
        pausing = {code.co_qualname for code in trial.outcome.remarks.visits.paused}
        for name, value in product(takewhile(lambda name: name.partition(":")[2] not in pausing, functions), _RESULTS):
            stubs = self._learned.stubs | {name: value}
            if name not in self._learned.stubs and not name.endswith("__"):
                after = self._play(self._learned.model_copy(update={"stubs": stubs}), trial.script, trial.human)
                if not isinstance(after.ending, Crash) or _has_got_further(after, trial.outcome):
                    self._learned.stubs = stubs
                    return True
        return False

    def try_other_inputs(self, ran: Collection[NodeKey]) -> bool:
        """For an agent with a pause or a node that was never reached. It may look at a key without needing it."""
        if self._given.input is not None:
            return False
        template = self._learned.input or _CHAT
        codes = [code for code, _ in self._trials.listener.agent.tools.latest.own_code()]
        written = _keys_written_in(codes)
        unfilled = {
            name: _value(name, schema) for name, schema in self._fields.items() if name not in (*template, *written)
        }
        flags = [template | {name: True} for name, value in (unfilled | template).items() if value is False]
        optional = [other for key, value in _other_than_defaults(codes) for other in _with_nested(template, key, value)]
        for other in (_enlarged(template), template | unfilled, _enlarged(template | unfilled), *flags, *optional):
            if other == template:
                continue
            played = self._play(self._learned.model_copy(update={"input": other}), OPENING)
            is_new_pause = not played.remarks.visits.paused <= self._trials.visits.paused
            if is_new_pause or not played.remarks.visits.ran.issubset(ran):
                self._learned.input = other
                self._trials.remarks["That input was chosen since a plainer one does not get as far."] = None
                return True
        return False

    def doubt_a_first_crash(self, played: Outcome) -> None:
        """An agent that cannot get through its plainest conversation is more likely set up wrongly than broken."""
        crash, transcript = played.ending, played.transcript
        if not isinstance(crash, Crash) or transcript.requests or transcript.questions:
            return
        is_guessed = self._learned.input is not None or (self._takes_a_context and self._given.context is None)
        if isinstance(crash.key, str) and "environ" in crash.traceback and crash.key.isupper():
            self._trials.doubt(remark("variable-not-set", crash=crash.stop.message), ignoring=("agent-crash",))
        elif is_guessed and crash.error_type in (*_OF_A_WRONG_VALUE, "FileNotFoundError", "JSONDecodeError"):
            self._trials.doubt(remark("crash-on-guessed-input", crash=crash.stop.message), ignoring=("agent-crash",))

    def _play(self, learned: Learned, script: Script, human: MakeHuman = StandInHuman) -> Outcome:
        with self._trials.player(learned) as player:
            return player.play(script, human=human)

    def _guesses(self, ending: Crash | MissingInput, *, is_first: bool) -> Iterator[tuple[str, dict[str, Any]]]:
        learned, key = self._learned, ending.key
        base = learned.input or _CHAT
        unfilled = [name for name in self._fields if name not in base] if self._given.input is None else []
        if isinstance(ending, Crash) and _WANTS_AN_OBJECT.search(ending.summary):
            nested = _with_objects(base, ending.traceback) if self._given.input is None else ()
            yield from ((name, {"input": template}) for name, template in nested)
        if not isinstance(key, str):
            is_likely = is_first and isinstance(ending, Crash) and ending.error_type in _OF_A_WRONG_VALUE
            for name in unfilled if is_likely else ():
                if re.search(rf"\b{re.escape(name)}\b", ending.stop.traceback or ""):
                    yield name, {"input": base | {name: _value(name, self._fields[name])}}
            return
        if key in unfilled or (self._given.input is None and not self._fields and key not in base):
            yield key, {"input": base | {key: _value(key, self._fields.get(key, {}))}}
        if self._given.input is None:
            value = 1 if re.search("amount|price|total|quantity", key) else TEXT
            yield from ((key, {"input": nested}) for nested in _with_nested(base, key, value))
        if key not in learned.config:
            yield key, {"config": learned.config | {key: "test"}}
        if learned.context is not None and key not in learned.context:
            yield key, {"context": learned.context | {key: "test"}}

    def _tell_of_added_key(self, key: str, played: Outcome, *, is_state: bool) -> None:
        """A key that the agent's own code fills elsewhere may be missing through its own fault."""
        crash = played.ending
        has_begun = sum(not node.name.startswith("__") for node in played.remarks.visits.ran) > 1
        if not isinstance(crash, Crash) or not has_begun:
            return
        what = crash.stop.message[0].lower() + crash.stop.message[1:]
        if is_state and _is_written_elsewhere(key, played, crash):
            self._trials.doubt(remark("guessed-key-hides-crash", key=key, crash=what))
        else:
            self._trials.remarks[f'Without "{key}", {what}.'] = None


def describe(learned: Learned) -> list[tuple[str, str]]:
    """Each guessed setting, as its flag would take it."""
    guessed = {"input": learned.input, "config": learned.config, "context": learned.context}
    return [(name, json.dumps(value, ensure_ascii=False)) for name, value in guessed.items() if value]


def _has_got_further(after: Outcome, before: Outcome) -> bool:
    return len(after.remarks.visits.ran) > len(before.remarks.visits.ran)


def _fault(ending: Crash | MissingInput) -> object:
    return ending.key if ending.key is not None else ending.stop.message


def _first_template(fields: dict[str, Schema]) -> dict[str, Any]:
    """The first key that is named like the user's words, of whatever type, or else the first of all."""
    name = next(filter(_MAIN_KEY.search, fields), next(iter(fields)))
    is_chat = _value(name, fields[name]) == [] and re.search("messages|history", name)
    return {name: [{"role": "user", "content": TEXT}] if is_chat else _value(name, fields[name])}


def _value(name: str, schema: Schema) -> Any:
    value = plain(schema, name=name)
    if isinstance(value, list) and _GROWING_LIST.search(name):
        return []
    if isinstance(value, dict) and (fields := branches(schema)[0].get("properties")):
        return {key: _value(key, fields[key]) for key in value}
    if type(value) is int and re.search(r"count|iteration|attempt|retries|revision|step|index|round", name):
        return 3 if "max" in name else 0
    return TEXT if value == plain({}) and not choices(schema) else value


def _with_nested(template: dict[str, Any], key: str, new: Any) -> Iterator[dict[str, Any]]:
    """The template, with the key added to each of the objects inside it in turn."""
    for name, value in template.items():
        if isinstance(value, dict):
            added = [] if key in value else [value | {key: new}]
            yield from (template | {name: inner} for inner in (*added, *_with_nested(value, key, new)))


def _with_objects(template: dict[str, Any], code: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The template, with an object in the place of each text that the failing code names in turn."""
    for name, value in template.items():
        if value == TEXT and name in code:
            yield name, template | {name: {}}
        elif isinstance(value, dict):
            yield from ((key, template | {name: inner}) for key, inner in _with_objects(value, code))


def _enlarged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _enlarged(item) for name, item in value.items()}
    return _LARGE if type(value) in (int, float) and value == 1 else value


def _is_written_elsewhere(key: str, played: Outcome, crash: Crash) -> bool:
    line = int((crash.site or "0").rpartition(":")[2])
    codes = (code for code, _ in played.agent.tools.latest.own_code())
    return key in _keys_written_in(code for code in codes if line not in {item[2] for item in code.co_lines()})


def _keys_written_in(codes: Iterable[CodeType]) -> set[object]:
    return {
        key
        for function in filter(None, map(function_of, codes))
        for node in ast.walk(function)
        for key in _written_keys(node)
    }


def _other_than_defaults(codes: Iterable[CodeType]) -> Iterator[tuple[str, Any]]:
    """Each flag and number that the code reads with a default, and a value that is far from it."""
    for node in (node for function in filter(None, map(function_of, codes)) for node in ast.walk(function)):
        match node:
            case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(key)), ast.Constant(int() | float() as usual)]):
                yield key, not usual if isinstance(usual, bool) else _LARGE
            case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(key))]):
                yield key, _LARGE  # which is true as well


def _written_keys(node: ast.AST) -> list[object]:
    match node:
        case ast.Dict(keys=keys):
            return [getattr(key, "value", None) for key in keys]
        case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Store()):
            return [key]
    return []
