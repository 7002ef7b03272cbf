"""Hands the agent watched values, to see what it asks of its model's JSON and of a call's arguments."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice, product
from typing import Any

from simhuman._util.json_data import Schema
from simhuman._util.watched import EACH, JSON, Path, Use, Watch, explore, merged, parts_of, watching
from simhuman.endings import Crash
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.inspection.walker import in_use
from simhuman.protocol.model import ToolSpec
from simhuman.search.arguments import ArgumentPool, ArgumentPools, Literals, plain
from simhuman.search.stand_ins import Route
from simhuman.spec.script import Call, Review, Script
from simhuman.transcript import Args

MOST_BRANCHES = 60
_USUAL_FORMS = ("a@example.com", "2030-01-01", "1")
_MOST_FIELDS = 3
_SHOWN_KEY = re.compile(r"""["'](\w+)["']\s*:""")
_SCHEMA_WORDS = {"properties", "type", "title", "description", "required", "items", "enum", "default", "anyOf", "foo"}
_TYPE_HINTS = {
    "array": r"\s*\[|\W*(?:an? )?(?:list|array)\b",
    "boolean": r"\W*(?:true|false|bool)",
    "number": r"""[^\w"']*(?:-?\d|(?:an? )?(?:number|int|float))""",
    "object": r"\s*\{",
    "string": r"""\s*["']|\W*(?:an? )?str""",
}
_NAMES_A_NUMBER = re.compile(r"amount|price|total|count|quantity|score|confidence")


def with_watched_values() -> AbstractContextManager[None]:
    return watching([pair for adapter in in_use for pair in adapter.decoders()])


def reply_form(name: str, pools: ArgumentPools, play: Callable[[], Outcome]) -> ToolSpec | None:
    """The schema of the JSON that the agent reads from the reply of this name, or None if it reads none."""
    prompts: list[str] = []

    def play_with(layout: str, watch: Watch) -> Outcome:
        def reply(prompt: str) -> str:
            prompts.append(prompt)
            return layout.format(watch.at())

        pools.watched_replies[name] = reply
        try:
            return play()
        finally:
            pools.watched_replies.clear()

    for layout in ("{}", "[{}]"):  # the agent may cut a list out of the text
        with with_watched_values():
            plays = list(islice(explore(partial(play_with, layout)), MOST_BRANCHES))
        if (JSON,) in (uses := merged([watch for watch, _ in plays])):
            if len(plays) == MOST_BRANCHES:
                pools.say(remark("mixes-not-tried", "choices", name=name, most=MOST_BRANCHES))
            first = plays[0][1].ending
            takes_others = not (isinstance(first, Crash) and first.error_type in ("KeyError", "ValueError"))
            schema = _FormReader(uses, prompts[0], takes_others).schema((JSON,))
            return ToolSpec(name, "", schema if layout == "{}" else {"type": "array", "items": schema})
        if not (prompts and re.search("list|array", prompts[0], re.IGNORECASE)):
            break
    return None


class _FormReader:
    """What the code did says most. The prompt tells the type of a value that it only passed on."""

    def __init__(self, uses: Mapping[Path, Use], prompt: str, takes_other_words: bool) -> None:
        self._uses, self._prompt, self._others = uses, prompt, ["other"] if takes_other_words else []
        self._examples = list(_objects_in(prompt))

    def schema(self, path: Path) -> Schema:
        use, keys = self._uses.get(path, Use()), parts_of(self._uses, path)
        if use.schema is not None:
            return use.schema
        name, example = str(path[-1]), self._example(path)
        items = next((key for key in keys if key == EACH or isinstance(key, int)), None)
        kind = "array" if items is not None else "object" if keys else use.kind or self._hinted(name, example)
        if kind == "array":
            return {"type": "array", "items": self.schema((*path, EACH if items is None else items))}
        if kind == "object" or path == (JSON,):
            shown = _SHOWN_KEY.findall(self._prompt) if path == (JSON,) and example is None else []
            names = [*keys, *(example if isinstance(example, dict) else ()), *shown]
            fields = {str(key): self.schema((*path, key)) for key in names if key in keys or key not in _SCHEMA_WORDS}
            return {"type": "object", "properties": fields, "required": list(fields)}
        if words := [item for item in use.constants if isinstance(item, str) and item]:
            return {"enum": list(dict.fromkeys([*words, *self._others]))}
        is_a_flag = use.is_tested or bool(use.constants)
        kind = kind or ("number" if _NAMES_A_NUMBER.search(name) else "boolean" if is_a_flag else "string")
        return {"const": False} if kind == "boolean" and path not in self._uses else {"type": kind}

    def _example(self, path: Path) -> Any:
        """What stands at a path in the prompt's own example."""
        wanted = set(parts_of(self._uses, (JSON,)))
        value: Any = max(self._examples, key=lambda item: len(wanted & item.keys()), default=None)
        value = value if value and (wanted & value.keys() or not wanted) else None
        for key in path[1:]:
            if isinstance(value, list):
                value = next(iter(value), None)
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def _hinted(self, name: str, example: Any) -> str | None:
        key = rf"""\b{re.escape(name)}["'`*]*\s*[:(-]"""
        if declared := re.search(rf"""{key}\s*\{{[^{{}}]*["']type["']: ["'](\w+)""", self._prompt):
            return declared[1]
        kinds: dict[type, str] = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
        hinted = (kind for kind, hint in _TYPE_HINTS.items() if re.search(f"{key}(?:{hint})", self._prompt, re.I))
        return kinds.get(type(example), "string") if example is not None else next(hinted, None)


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    for start in re.finditer(r'\{\s*"', text):
        with suppress(ValueError):
            yield json.JSONDecoder().raw_decode(text, start.start())[0]


def _watched_call(tool: str, pool: ArgumentPool, watch: Watch) -> list[list[Call]]:
    args = dict(pool.plain[0])
    for name, value in args.items():
        if name in pool.free_texts:
            args[name] = watch.at((name,))
        elif isinstance(value, list) and value and isinstance(value[0], str) and "enum" not in str(pool.fields[name]):
            args[name] = [watch.at((name, EACH))]
    return [[Call(tool=tool, args=args, review=Review(kind="reject"))]]


def compared_arguments(route: Route, tool: str, pool: ArgumentPool, play: Callable[[Script], Outcome]) -> list[Args]:
    """A call with each text that the agent compares an argument with, and that no other conversation sends."""
    with with_watched_values():
        steps = _watched_call(tool, pool, watch := Watch()) if isinstance(pool.plain[0], dict) else []
        if watch.uses:
            play(route.script(steps))
    calls = []
    for path, use in watch.uses.items():
        texts = Literals.among(dict.fromkeys(use.constants, True)).texts if path[1:] in ((), (EACH,)) else ()
        calls += [pool.plain[0] | {path[0]: [text] if path[1:] else text} for text in texts]
    sent = [*pool.variants, *pool.further_variants] if calls else []
    return [args for args in calls if args not in sent and pool.is_valid(args)]


def accepted_arguments(route: Route, tool: str, pool: ArgumentPool, play: Callable[[Script], Outcome]) -> Args:
    """For a tool that checks its arguments before it pauses, the texts with which it gets that far."""

    def pauses(steps: list[list[Call]]) -> bool:
        return tool in play(route.script(steps)).scope.pauses.tools

    def pauses_with(values: Args) -> bool:
        return pool.is_valid(args := pool.plain[0] | values) and pauses([[Call(tool=tool, args=args)]])

    def fitting(path: Path, use: Use) -> list[Any]:
        by_schema = [plain(use.schema, name=use.schema.get("title", ""))] if use.schema else []
        return [*by_schema, *use.constants[:3]] if len(path) == 1 else []

    fields = [name for name in pool.free_texts if name in pool.plain[0]][:_MOST_FIELDS]
    if not fields or pauses_with({}):
        return {}
    with with_watched_values():
        plays = islice(explore(lambda watch: pauses(_watched_call(tool, pool, watch)), fitting), MOST_BRANCHES)
        seen = [{str(path[0]): value for path, value in watch.fixed.items()} for watch, _ in plays]
    usual = (dict(zip(fields, mix, strict=True)) for mix in product(_USUAL_FORMS, repeat=len(fields)))
    return next(filter(pauses_with, (*filter(None, seen), *usual)), {})
