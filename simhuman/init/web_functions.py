"""Writes `send`, `resume` and `read` for a web service, from its routes and from samples of what it answers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from simhuman._util.json_data import Schema, branches, choices, inline, texts_in
from simhuman._util.phrases import meaning, opposite
from simhuman.dialects.payloads import ARGS_KEYS, find_tool, walk
from simhuman.dialects.payloads import Path as Keys
from simhuman.dialects.questions import options_in
from simhuman.errors import UsageError
from simhuman.init.source import code
from simhuman.search.arguments import plain
from simhuman.spec.script import Script
from simhuman.transcript import ToolCall

_MESSAGE = re.compile(r"message|text|query|input|prompt|content|request|question|task|topic|goal|instruction", re.I)
_RESUMES = re.compile(r"resum|approv|reject|deny|deci[ds]|review|respond|confirm|feedback|answer|continue", re.I)
_DECISION = re.compile(r"approv|accept|confirm|decision|action|verdict|choice|^ok$|status|type|allow", re.I)
_ANSWER = re.compile(r"answer|response|reply|text|value|input|message|feedback|resume", re.I)
_ID = re.compile(r"(?:^|_|-)id$|Id$|thread|session|conversation|card|token|checkpoint")
_PAUSE = re.compile(r"interrupt|pause|card|approval|action|call|pending|review|question|task", re.I)
_THREAD = re.compile(r"thread|session|conversation", re.I)
_USER = re.compile(r"(?:user|owner|reviewer|approver|author)[-_]?(?:id|name|email)?$", re.I)
_REPLY = re.compile(r"reply|response|answer|output|result|final|message|content|text|summary|status", re.I)
FROM_EVENTS = """\
def page_of(response):
    events = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith(("data: {", "data:{"))]
    return {key: value for event in events for key, value in event.items()} or response.json()


"""
_FUNCTIONS = """\
def send(user, text, last):
{send}


def resume(user, value):
{resume}


def read(response):
{read}


@contextmanager
def application():
    with http:  # runs the application's lifespan
        yield App(send, resume, read)  # add stranger="bob" to test that another user cannot approve
"""


@dataclass(frozen=True, eq=False)
class _Field:
    name: str
    place: str
    """"json", "params", "headers" or "path"."""
    schema: Schema
    is_required: bool

    @property
    def kind(self) -> str:
        return str(branches(self.schema)[0].get("type", "string"))


@dataclass(frozen=True)
class _Route:
    path: str
    fields: list[_Field]
    words: list[str]
    """The texts in its function."""

    def first(self, name: re.Pattern[str], *kinds: str) -> _Field | None:
        fitting = (item for item in self.fields if name.search(item.name) and item.kind in kinds)
        return next((item for item in fitting if not _ID.search(item.name) and not _USER.search(item.name)), None)

    @property
    def ids(self) -> list[_Field]:
        return [item for item in self.fields if _ID.search(item.name) and not _USER.search(item.name)]

    def request(self, values: dict[str, str], body: str = "") -> str:
        """The test client's call. `values` has an expression for each known field, and `body` for the rest."""
        given = {
            item.name: "user" for item in self.fields if _USER.search(item.name) and item.kind == "string"
        } | values
        parts: dict[str, list[str]] = {"json": [f"**{body}"] * bool(body)}
        path = self.path
        for item in (
            item
            for item in self.fields
            if item.name in given or (item.is_required and not (body and item.place == "json"))
        ):
            value = given.get(item.name) or code(plain(item.schema, name=item.name))
            if item.place == "path":
                path = path.replace(f"{{{item.name}}}", "{" + value.replace('"', "'") + "}")
            else:
                parts.setdefault(item.place, []).append(f"{code(item.name)}: {value}")
        keywords = [
            f"{place}={{{', '.join(pairs)}}}".replace("{**value}", "value") for place, pairs in parts.items() if pairs
        ]
        return f"http.post({', '.join(['f' * ('{' in path) + code(path), *keywords])})"


@dataclass
class Samples:
    """What the application answered when the agent had replied, was at a gate, and had asked a question."""

    reply: Any = None
    card: Any = None
    question: Any = None
    asked: str = ""
    is_streamed: bool = False
    call: ToolCall | None = None
    """The one that waited at that gate."""
    pause_ids: set[str] = field(default_factory=set)
    responses: list[tuple[type, int, Any]] = field(default_factory=list)
    """Each one, after the type that `read` has to give for it, and the number of pauses beneath."""
    scripts: dict[type, Script] = field(default_factory=dict)
    """The first that led to each of those types."""


def _routes(api: Any) -> Iterator[_Route]:
    document = api.openapi()
    endpoints = {getattr(route, "path", ""): getattr(route, "endpoint", None) for route in api.routes}
    for path, operation in ((path, item["post"]) for path, item in document["paths"].items() if "post" in item):
        whole = inline({"properties": {"operation": operation}, "components": document.get("components", {})})
        operation = whole["properties"]["operation"]
        places = {"query": "params", "header": "headers", "path": "path", "cookie": "cookies"}
        fields = [
            _Field(item["name"], places[item["in"]], item["schema"], item.get("required", False))
            for item in operation.get("parameters", ())
        ]
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        fields += [
            _Field(name, "json", item, name in body.get("required", ()))
            for name, item in body.get("properties", {}).items()
        ]
        constants = getattr(getattr(endpoints.get(path), "__code__", None), "co_consts", ())
        yield _Route(path, fields, texts_in(constants))


class Writer:
    def __init__(self, api: Any) -> None:
        routes = list(_routes(api))
        sending = [route for route in routes if route.first(_MESSAGE, "string")]
        if not sending:
            raise UsageError("No POST route takes a message. Write send, resume and read by hand: see docs/apps.md.")
        send = min(sending, key=lambda route: (bool(_RESUMES.search(route.path)), "stream" in route.path))
        resuming = sorted(
            (route for route in routes if _RESUMES.search(route.path)), key=lambda route: "stream" in route.path
        )
        self._send, self._resuming = send, resuming or [send]
        self.gates: list[str] = []
        self.unknown: list[str] = []

    def source(self, samples: Samples) -> str:
        self.unknown = []
        self._page = "page_of({})" if samples.is_streamed else "{}.json()"
        bodies = {"send": self._send_lines(samples), "resume": self._resume_lines(), "read": self._read_lines(samples)}
        text = _FUNCTIONS.format(**{name: "\n".join(f"    {line}" for line in lines) for name, lines in bodies.items()})
        return FROM_EVENTS * samples.is_streamed + text

    def _todo(self, sentence: str) -> str:
        self.unknown += [sentence] * (sentence not in self.unknown)
        return f"# To settle: {sentence}"

    def _send_lines(self, samples: Samples) -> Iterator[str]:
        message = self._send.first(_MESSAGE, "string")
        assert message is not None
        self._own_ids = [
            item for item in self._send.ids if item.is_required or not _find(samples.reply or samples.card, item.name)
        ]
        if not self._send.ids:
            yield f"return {self._send.request({message.name: 'text'})}"
            return
        new = "str(uuid4())" if self._own_ids else "None"
        name = (self._own_ids or self._send.ids)[0].name
        earlier = (
            "last.thread"
            if self._own_ids
            else self._page.format("last") + _lookup(_find(samples.reply or samples.card, name))
        )
        yield f"thread = {earlier} if last else {new}"
        request = self._send.request({message.name: "text", name: "thread"})
        yield from (
            [f"response = {request}", "response.thread = thread", "return response"]
            if self._own_ids
            else [f"return {request}"]
        )

    def _resume_lines(self) -> Iterator[str]:
        route = self._resuming[0]
        outside = {
            item.name: f"value[{code(item.name)}]"
            for item in route.fields
            if item.place != "json" and not _USER.search(item.name) and item in (*route.ids, self._decision)
        }
        request = route.request(outside, "value")
        if (refusing := self._refusing) is not None:
            request = f'{request} if value["is_yes"] else {refusing.request(outside, "value")}'
        if not self._own_ids:
            yield f"return {request}"
            return
        yield from (f"response = {request}", f"response.thread = value[{code(self._thread_field)}]", "return response")

    @property
    def _thread_field(self) -> str:
        names = [item.name for item in self._resuming[0].ids]
        return next((name for name in names if name == self._own_ids[0].name), next(iter(names), self._own_ids[0].name))

    @property
    def _decision(self) -> _Field | None:
        route = self._resuming[0]
        return route.first(_DECISION, "boolean") or route.first(_DECISION, "string") or route.first(_ANSWER, "string")

    @property
    def _refusing(self) -> _Route | None:
        """The route for a no, where that has its own."""
        return next((route for route in self._resuming[1:] if meaning(route.path.rpartition("/")[2]) is False), None)

    def _read_lines(self, samples: Samples) -> Iterator[str]:
        yield from ("if response.is_client_error:", "    return None", f"page = {self._page.format('response')}")
        if samples.question is not None:
            yield from self._question_lines(samples)
        if samples.card is not None:
            yield from self._card_lines(samples)
        else:
            yield self._todo("No response was seen with a card. Return an Approval for one.")
        texts = [(keys, part) for keys, part in walk(samples.reply) if isinstance(part, str)]
        written = [keys for keys, part in texts if "OK." in part] or [
            keys for keys, _ in texts if _REPLY.search(str(keys[-1:]))
        ]
        if written:
            yield f"return page{_lookup(written[0], from_the_end=True)}"
        elif samples.card is not None and samples.reply is None:
            yield "return response.text"
        else:
            yield from (self._todo("The reply was not found in the response. Return its text."), "return response.text")

    def _id_keys(self, page: Any, card: Keys, pause_ids: set[str]) -> dict[_Field, Keys]:
        """Where a response has each id of a resume: under its name, or else as the pause's id or the card's "id"."""
        wanted = [item for item in self._resuming[0].ids if not (self._own_ids and item.name == self._thread_field)]
        found = {item: _find(page, item.name) for item in wanted}
        lacking = [item for item in wanted if not found[item] and not _THREAD.search(item.name)]
        takers = [item for item in lacking if _PAUSE.search(item.name)] or [
            item for item in lacking if item.is_required
        ]
        values = {keys: part for keys, part in walk(page) if isinstance(part, str | int) and keys not in found.values()}
        places = [keys for keys, part in values.items() if part in pause_ids]
        places += [keys for length in range(len(card), -1, -1) if (keys := (*card[:length], "id")) in values]
        return found | dict(zip(takers[:1], places, strict=False))

    def _branch(self, page: Any, others: list[Any], card: Keys, ids: dict[_Field, Keys]) -> Iterator[str]:
        """The start of the branch for a response that has a card at those keys."""
        if (test := _test(page, others, card)) is None:
            yield self._todo("Nothing was found that tells a question, a card and a reply apart. Correct the `if`.")
        yield f"if {test or False}:"
        pairs = {self._thread_field: "response.thread"} if self._own_ids else {}
        for item, keys in ids.items():
            if keys:
                pairs[item.name] = f"page{_lookup(keys)}"
            elif item.is_required:
                yield "    " + self._todo(f'The response has no "{item.name}", which {self._resuming[0].path} needs.')
        yield f"    ids = {{{', '.join(f'{code(name)}: {value}' for name, value in pairs.items())}}}"

    def _question_lines(self, samples: Samples) -> Iterator[str]:
        page, answer = samples.question, self._resuming[0].first(_ANSWER, "string")
        keys = next((keys for keys, part in walk(page) if part == samples.asked), None)
        if keys is None or answer is None:
            yield self._todo("The agent also asks questions. Return a Question for those.")
            return
        beside = dict(walk(page))[keys[:-1]]
        listed = (
            next((name for name in beside if options_in({name: beside[name]})), None)
            if isinstance(beside, dict)
            else None
        )
        options = "" if listed is None else f", page{_lookup(keys[:-1])}.get({code(listed)})"
        yield from self._branch(page, [samples.reply, samples.card], keys, self._id_keys(page, keys, samples.pause_ids))
        encode = f"lambda text: ids | {{{code(answer.name)}: text}}"
        yield f"    return Question(page{_lookup(keys)}{options}, encode={encode})"

    def _card_lines(self, samples: Samples) -> Iterator[str]:
        page, found = samples.card, _call_in(samples.card, self.gates)
        named = found or find_tool(page, self.gates)
        ids = self._id_keys(page, place := named[0] if named else (), samples.pause_ids)
        yield from self._branch(page, [samples.reply], place if found else (), ids)
        name, yes, no = self._verdicts()
        if yes is None:
            yield "    " + self._todo(f"What {self._resuming[0].path} takes for a yes and a no is a guess.")
            yes, no = "approve", "reject"
        yield f'    buttons = {{"approve": ids | {code({name: yes})}, "reject": ids | {code({name: no})}}}'
        if found is None and (lines := self._lines_for_loose_args(samples)):
            yield from lines
            return
        if found is None:
            gates = f"for name in {code(self.gates)}" if self.gates[1:] else ""
            yield (
                f"    return [Approval(name, **buttons) {gates}]"
                if gates
                else f"    return Approval({code(next(iter(self.gates), 'tool'))}, **buttons)"
            )
            return
        keys, tool, args = found
        approval = f"Approval(call[{code(tool)}], call[{code(args)}], **buttons)"
        has_its_own_id = any(at[: len(keys)] == keys for at in ids.values())  # then the buttons answer no other call
        if keys and isinstance(keys[-1], int) and not has_its_own_id:
            yield f"    return [{approval} for call in page{_lookup(keys[:-1])}]"
        else:
            yield from (f"    call = page{_lookup(keys)}", f"    return {approval}")

    def _lines_for_loose_args(self, samples: Samples) -> list[str]:
        """For a card whose arguments stand among its other fields."""
        if (call := samples.call) is None or not call.args:
            return []
        for keys, part in walk(samples.card):
            if isinstance(part, dict) and any(part.get(name) == value for name, value in call.args.items()):
                named = next((f"card[{code(key)}]" for key, value in part.items() if value == call.tool), None)
                if named is None and self.gates[1:]:
                    return []
                others = [key for key in part if key not in call.args]
                kept = f"name not in {code(others)}" if self.gates[1:] else f"name in {code(list(call.args))}"
                return [
                    f"    card = page{_lookup(keys)}",
                    f"    args = {{name: value for name, value in card.items() if {kept}}}",
                    f"    return Approval({named or code(call.tool)}, args, **buttons)",
                ]
        return []

    def _verdicts(self) -> tuple[str, Any, Any]:
        decision = self._decision
        if self._refusing is not None or decision is None:
            return "is_yes", True if self._refusing else None, False
        if decision.kind == "boolean":
            return decision.name, *((False, True) if meaning(decision.name) is False else (True, False))
        described = re.findall(
            r"\w+", str(decision.schema.get("description", "")) + str(decision.schema.get("pattern", ""))
        )
        words = [*choices(branches(decision.schema)[0]), *described, *self._resuming[0].words]
        yes, no = (next((word for word in words if meaning(word) is side), None) for side in (True, False))
        return decision.name, yes, no or (yes and opposite(yes))


def _find(page: Any, name: str) -> Keys:
    """Where a response has the value for a request's field, such as "card_id" under "card" and "id"."""
    wanted = re.sub(r"[\W_]", "", name.lower())
    values = [keys for keys, part in walk(page) if keys and isinstance(part, str | int)]
    forms = (
        (keys, re.sub(r"[\W_]", "", "".join(map(str, keys[-count:])).lower())) for count in (1, 2) for keys in values
    )
    return next((keys for keys, form in forms if wanted in (form, form + "id", form.removesuffix("id"))), ())


def _call_in(page: Any, gates: list[str]) -> tuple[Keys, str, str] | None:
    """Where a response shows a call, with the keys of its tool and of its arguments."""
    for keys, part in walk(page):
        if isinstance(part, dict):
            tool = next((key for key, value in part.items() if isinstance(value, str) and value in gates), None)
            args = next((key for key in ARGS_KEYS if isinstance(part.get(key), dict)), None)
            if tool and args:
                return keys, tool, args
    return None


def _test(page: Any, others: list[Any], towards: Keys) -> str | None:
    """An expression that was tried, and is true of this response and of none of the `others`."""
    parts = [(keys, part) for keys, part in walk(page) if keys and isinstance(keys[-1], str)]
    on_the_way = [keys for keys, _ in parts if keys == towards[: len(keys)]]
    tests = [_lenient_lookup(keys) for keys in (*on_the_way, *(keys for keys, _ in parts if len(keys) == 1))]
    near = [(keys, part) for keys, part in parts if keys[:-1] == towards[: len(keys) - 1]]
    labels = (
        pair for pair in near if isinstance(pair[1], str) and re.search("status|state|type|kind", str(pair[0][-1]))
    )
    tests += [f"{_lenient_lookup(keys)} == {code(part)}" for keys, part in labels]
    for test in tests:
        with suppress(LookupError, AttributeError, TypeError):
            if eval(test, {"page": page}) and not any(eval(test, {"page": other}) for other in others if other):
                return test
    return None


def _lenient_lookup(keys: Keys) -> str:
    """It gives None where a response lacks one of the keys."""
    text = "page"
    for key in keys:
        holder = text if text == "page" else f"({text} or {'[{}]' if isinstance(key, int) else '{}'})"
        holder = text if text.endswith("]") and isinstance(key, str) else holder
        text = f"{holder}[{key}]" if isinstance(key, int) else f"{holder}.get({code(key)})"
    return text


def _lookup(keys: Keys, *, from_the_end: bool = False) -> str:
    return "".join(f"[{code(-1 if from_the_end and isinstance(key, int) else key)}]" for key in keys)
