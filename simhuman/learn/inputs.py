"""Guesses an agent's input, config and context, and results for the functions that the guard stops."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, product, takewhile
from types import CodeType
from typing import Any

from simhuman._util.imports import is_importable
from simhuman._util.json_data import Schema, branches, choices
from simhuman._util.user_code import function_of
from simhuman._util.watched import EACH, JSON, Path, Use, explore, merged, parts_of
from simhuman.dialects.candidates import TEXT
from simhuman.endings import Blocked, Crash, MissingInput
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.learn.trials import Trial, Trials
from simhuman.protocol.adapter import InputMisfit
from simhuman.search.arguments import plain
from simhuman.search.player import MakeHuman
from simhuman.search.stand_ins import StandInHuman
from simhuman.search.watching import MOST_BRANCHES, with_watched_values
from simhuman.spec.script import Script, Turn

_CHAT = {"messages": [{"role": "user", "content": TEXT}]}
OPENING = Script(turns=[Turn()])
_MAIN_KEY = re.compile(r"input|query|question|task|request|topic|prompt|message|text|goal|instruction", re.I)
_GROWING_LIST = re.compile(r"messages|history|logs?$|errors|results|trail|trace", re.I)
_OF_A_WRONG_VALUE = ("KeyError", "TypeError", "AttributeError", "ValueError", "IndexError", "ValidationError")
_WANTS_AN_OBJECT = re.compile("string indices|'str' object has no attribute 'get'")
_RESULTS: tuple[Any, ...] = ("Done.", [], {}, None, 1)
_LARGE = 1_000_000


class InputGuesser:
    """Each guess is tried in a conversation before it is kept."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._learned, self._given = trials, trials.learned, trials.given
        self._fields: dict[str, Schema] = {}
        self._takes_a_context = False
        self._crashes_after_stubs: set[str] = set()

    def _play(self, script: Script = OPENING, human: MakeHuman = StandInHuman, **changes: Any) -> Outcome:
        with self._trials.player(**changes) as player:
            return player.play(script, human=human)

    def begin(self) -> Outcome:
        """Fill in what the schemas ask for. Returns a first conversation."""
        try:
            played = self._play()
        except InputMisfit as misfit:
            self._learned.input = _first_template(misfit.fields)
            played = self._play()
        declared = played.session.declared()
        self._fields, self._takes_a_context = declared.inputs, declared.context is not None
        if declared.context is not None and "properties" in declared.context and self._given.context is None:
            self._learned.context = plain(declared.context)
        return played

    def mend(self, trial: Trial) -> bool:
        """Adopt a guess that gets the conversation past its crash or its stop. Returns whether there was one."""
        ending = trial.outcome.ending
        if isinstance(ending, Blocked):
            return self._stub_a_function(trial)
        if not isinstance(ending, Crash | MissingInput):
            return False
        for key, setting, value in self._guesses(ending, is_first=trial.script == OPENING):
            after = self._play(trial.script, **{setting: value}).ending
            if not isinstance(after, Crash | MissingInput) or _fault(after) != _fault(ending):
                setattr(self._learned, setting, value)
                self._tell_of_added_key(key, trial.outcome, is_state=setting == "input" and key in value)
                return True
        return isinstance(ending, Crash) and self._change_a_result(trial, ending)

    def _guesses(self, ending: Crash | MissingInput, *, is_first: bool) -> Iterator[tuple[str, str, Any]]:
        """Each key that may have been missed, with a setting and the value of it that holds the key."""
        learned, key = self._learned, ending.key
        if self._given.input is None:
            yield from ((name, "input", value) for name, value in self._input_guesses(ending, is_first=is_first))
        if isinstance(key, str) and key not in learned.config:
            yield key, "config", learned.config | {key: "test"}
        if isinstance(key, str) and learned.context is not None and key not in learned.context:
            yield key, "context", learned.context | {key: "test"}

    def _input_guesses(self, ending: Crash | MissingInput, *, is_first: bool) -> Iterator[tuple[str, dict[str, Any]]]:
        base, key = self._learned.input or _CHAT, ending.key
        if isinstance(ending, Crash) and _WANTS_AN_OBJECT.search(ending.summary):
            yield from _with_objects(base, ending.traceback)
        if isinstance(key, str):
            if key not in base and (key in self._fields or not self._fields):
                yield key, base | {key: _value(key, self._fields.get(key, {}))}
            value = 1 if re.search("amount|price|total|quantity", key) else TEXT
            yield from ((key, nested) for nested in _with_nested(base, key, value))
        elif is_first and isinstance(ending, Crash) and ending.error_type in _OF_A_WRONG_VALUE:
            for name, schema in self._fields.items():
                if name not in base and re.search(rf"\b{re.escape(name)}\b", ending.traceback):
                    yield name, base | {name: _value(name, schema)}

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
            self._trials.assume(f'Without "{key}", {what}.')

    def _stub_a_function(self, trial: Trial) -> bool:
        """Stub the function in which a node was stopped, or one that calls it, if the node can go on without it."""
        seen = trial.outcome.remarks
        stops = [item for item in seen.contacts if item.fate == "stopped"]
        pausing = {code.co_qualname for code in seen.visits.paused}
        functions = filter(is_importable, stops[-1].functions[:-1] if stops else ())
        inside_the_pause = takewhile(lambda name: name.partition(":")[2] not in pausing, functions)
        names = [name for name in inside_the_pause if name not in self._learned.stubs and not name.endswith("__")]
        watched = ((name, self._watch_a_result(trial, name)[0]) for name in names)
        for name, result in chain(product(names, _RESULTS), watched):
            after = self._play_with_result(trial, name, result)
            if not isinstance(after.ending, Crash) or len(after.remarks.visits.ran) > len(seen.visits.ran):
                self._learned.stubs[name] = result
                return True
        return False

    def _change_a_result(self, trial: Trial, crash: Crash) -> bool:
        """Later code may parse what a stub returned. If a watched result leads to the same crash, it is the agent's."""
        message = crash.stop.message
        has_called_a_stub = any(item.touch.kind == "stub" for item in trial.outcome.remarks.contacts)
        if not has_called_a_stub or message in self._crashes_after_stubs:
            return False
        self._crashes_after_stubs.add(message)
        for name in self._learned.stubs:
            fitting, own_crashes = self._watch_a_result(trial, name)
            if message in own_crashes:
                continue
            for result in (fitting, *_RESULTS):
                after = self._play_with_result(trial, name, result).ending
                if not isinstance(after, Crash) or after.stop.message in own_crashes:
                    self._trials.assume(f"{message} on a placeholder for {name}, so that now returns {result!r}.")
                    self._learned.stubs[name] = result
                    return True
            self._trials.doubt(
                remark("crash-on-guessed-result", crash=message, function=name), ignoring=["agent-crash"]
            )
        return False

    def _watch_a_result(self, trial: Trial, function: str) -> tuple[Any, set[str]]:
        """A result with all that the agent reads from that function's, and the crashes that come even so."""
        with with_watched_values():
            trials = explore(lambda watch: self._play_with_result(trial, function, watch.at()).ending)
            plays = list(islice(trials, MOST_BRANCHES))
        crashes = {ending.stop.message for _, ending in plays if isinstance(ending, Crash)}
        return _value_for(merged([watch for watch, _ in plays])), crashes

    def _play_with_result(self, trial: Trial, function: str, result: Any) -> Outcome:
        return self._play(trial.script, trial.human, stubs=self._learned.stubs | {function: result})

    def try_other_inputs(self, agent: Agent) -> bool:
        """Adopt an input that leads to a new pause or node. Returns whether there was one."""
        if self._given.input is not None:
            return False
        template, known = self._learned.input or _CHAT, self._trials.visits
        codes = [code for code, _ in agent.tools.latest.own_code()]
        filled = {*template, *_keys_written_in(codes)}
        unfilled = {name: _value(name, schema) for name, schema in self._fields.items() if name not in filled}
        others = [_enlarged(template), template | unfilled, _enlarged(template | unfilled)]
        others += [template | {name: True} for name, value in (unfilled | template).items() if value is False]
        others += [other for key, value in _other_than_defaults(codes) for other in _with_nested(template, key, value)]
        for other in (other for other in others if other != template):
            visits = self._play(input=other).remarks.visits
            if visits.paused - known.paused or visits.ran - known.ran:
                self._learned.input = other
                self._trials.assume("That input was chosen since a plainer one does not get as far.")
                return True
        return False

    def doubt_a_first_crash(self, played: Outcome) -> None:
        """An agent that cannot get through its plainest conversation is more likely set up wrongly than broken."""
        crash, transcript = played.ending, played.transcript
        if not isinstance(crash, Crash) or transcript.requests or transcript.questions:
            return
        is_guessed = self._learned.input is not None or (self._takes_a_context and self._given.context is None)
        if isinstance(crash.key, str) and "environ" in crash.traceback and crash.key.isupper():
            self._trials.doubt(remark("variable-not-set", crash=crash.stop.message), ignoring=["agent-crash"])
        elif is_guessed and crash.error_type in (*_OF_A_WRONG_VALUE, "FileNotFoundError", "JSONDecodeError"):
            self._trials.doubt(remark("crash-on-guessed-input", crash=crash.stop.message), ignoring=["agent-crash"])


def _fault(ending: Crash | MissingInput) -> object:
    return ending.key if ending.key is not None else ending.stop.message


def _value_for(uses: Mapping[Path, Use], path: Path = ()) -> Any:
    """The plainest value that has all the parts which were asked of a watched one."""
    use, keys = uses[path], parts_of(uses, path)
    if JSON in keys:
        return json.dumps(_value_for(uses, (*path, JSON)))
    if not keys:
        return use.constants[0] if use.constants else plain(use.schema or {"type": use.kind or "string"})
    parts = {key: _value_for(uses, (*path, key)) for key in keys}
    return list(parts.values()) if keys[0] == EACH or isinstance(keys[0], int) else parts


def _first_template(fields: dict[str, Schema]) -> dict[str, Any]:
    """The first key that is named like the user's words, of whatever type, or else the first of all."""
    name = next(filter(_MAIN_KEY.search, fields), next(iter(fields)))
    is_chat = _value(name, fields[name]) == [] and re.search("messages|history", name)
    return {name: [{"role": "user", "content": TEXT}] if is_chat else _value(name, fields[name])}


def _value(name: str, schema: Schema) -> Any:
    """What a key of the input starts with: nothing in a list that grows, 0 in a counter, the user's words in a text."""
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
    """The template, with a large number in the place of each plain one."""
    if isinstance(value, dict):
        return {name: _enlarged(item) for name, item in value.items()}
    return _LARGE if type(value) in (int, float) and value == 1 else value


def _is_written_elsewhere(key: str, played: Outcome, crash: Crash) -> bool:
    line = int((crash.site or "0").rpartition(":")[2])
    codes = (code for code, _ in played.agent.tools.latest.own_code())
    return key in _keys_written_in(code for code in codes if line not in {item[2] for item in code.co_lines()})


def _syntax_nodes(codes: Iterable[CodeType]) -> Iterator[ast.AST]:
    return (node for function in filter(None, map(function_of, codes)) for node in ast.walk(function))


def _keys_written_in(codes: Iterable[CodeType]) -> Iterator[object]:
    for node in _syntax_nodes(codes):
        match node:
            case ast.Dict(keys=keys):
                yield from (key.value for key in keys if isinstance(key, ast.Constant))
            case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Store()):
                yield key


def _other_than_defaults(codes: Iterable[CodeType]) -> Iterator[tuple[str, Any]]:
    """Each flag and number that the code reads with a default, and a value that is far from it."""
    for node in _syntax_nodes(codes):
        match node:
            case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(key)), ast.Constant(int() | float() as usual)]):
                yield key, not usual if isinstance(usual, bool) else _LARGE
            case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(key))]):
                yield key, _LARGE  # which is true as well
