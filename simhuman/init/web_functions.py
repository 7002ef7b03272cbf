"""Writes `send`, `resume` and `read` for a web service, from its routes and from samples of what it answers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from simhuman._util.json_data import Schema, branches, choices, inline, texts_in
from simhuman._util.phrases import meaning, opposite
from simhuman.dialects.payloads import ARGS_KEYS, find_tool, walk
from simhuman.dialects.payloads import Path as Keys
from simhuman.dialects.questions import options_in, question_in
from simhuman.errors import UsageError
from simhuman.init.source import code
from simhuman.pauses import Approval, Question
from simhuman.search.arguments import plain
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
_LABEL = re.compile(r"status|state|type|kind")
_PLACES = {"query": "params", "header": "headers", "path": "path", "cookie": "cookies"}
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
    """A part of a request. Its `place` is "path", or the test client's keyword for it, such as "json"."""

    name: str
    place: str
    schema: Schema
    is_required: bool

    @property
    def kind(self) -> str:
        return str(branches(self.schema)[0].get("type", "string"))


@dataclass(frozen=True)
class _Route:
    """`words` are the texts in its function."""

    path: str
    fields: list[_Field]
    words: list[str]

    def first(self, name: re.Pattern[str], kind: str) -> _Field | None:
        """The first field of this type with such a name, unless it is an id or a user."""
        fitting = (item for item in self.fields if name.search(item.name) and item.kind == kind)
        return next((item for item in fitting if not _ID.search(item.name) and not _USER.search(item.name)), None)

    @property
    def ids(self) -> list[_Field]:
        return [item for item in self.fields if _ID.search(item.name) and not _USER.search(item.name)]

    def request(self, values: dict[str, str], *, posts_value: bool = False) -> str:
        """The test client's call. `values` has an expression for some fields, and a required one is made up.

        If it `posts_value`, the variable of that name holds the rest of the body.
        """
        users = {item.name: "user" for item in self.fields if _USER.search(item.name) and item.kind == "string"}
        path, given, parts = self.path, users | values, {"json": ["**value"] if posts_value else []}
        for item in self.fields:
            is_made_up = item.is_required and not (posts_value and item.place == "json")
            if item.name not in given and not is_made_up:
                continue
            value = given.get(item.name) or code(plain(item.schema, name=item.name))
            if item.place == "path":
                path = path.replace(f"{{{item.name}}}", "{" + value.replace('"', "'") + "}")
            else:
                parts.setdefault(item.place, []).append(f"{code(item.name)}: {value}")
        url = f"f{code(path)}" if "{" in path else code(path)
        keywords = [f"{place}={{{', '.join(pairs)}}}" for place, pairs in parts.items() if pairs]
        return f"http.post({', '.join([url, *keywords])})".replace("{**value}", "value")


def _routes(api: Any) -> Iterator[_Route]:
    """Those that take a POST."""
    document = api.openapi()
    endpoints = {getattr(route, "path", ""): getattr(route, "endpoint", None) for route in api.routes}
    for path, methods in document["paths"].items():
        if "post" not in methods:
            continue
        operation = inline({"post": methods["post"], "components": document.get("components", {})})["post"]
        fields = [
            _Field(item["name"], _PLACES[item["in"]], item["schema"], item.get("required", False))
            for item in operation.get("parameters", ())
        ]
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        for name, schema in body.get("properties", {}).items():
            fields.append(_Field(name, "json", schema, name in body.get("required", ())))
        constants = getattr(getattr(endpoints.get(path), "__code__", None), "co_consts", ())
        yield _Route(path, fields, texts_in(constants))


@dataclass
class Sample:
    """A response, with its body as data. `kind` is the type that `read` has to give: str, Question or Approval.

    `pauses` has the value of each pause beneath it by its id, and `call` is the gated call that waited there.
    """

    kind: type
    response: Any
    page: Any = None
    pauses: dict[str, Any] = field(default_factory=dict)
    call: ToolCall | None = None


class Writer:
    """Writes the functions as its `source`. `unknown` has a sentence on each thing that it could not work out."""

    def __init__(self, api: Any, samples: Sequence[Sample] = (), gates: Sequence[str] = ()) -> None:
        routes = sorted(_routes(api), key=lambda route: "stream" in route.path)
        sending = [(route, message) for route in routes if (message := route.first(_MESSAGE, "string"))]
        if not sending:
            raise UsageError("No POST route takes a message. Write send, resume and read by hand: see docs/apps.md.")
        self._send, self._message = min(sending, key=lambda pair: bool(_RESUMES.search(pair[0].path)))
        resume, *others = [route for route in routes if _RESUMES.search(route.path)] or [self._send]
        self._resume, self._answer = resume, resume.first(_ANSWER, "string")
        self._decision = resume.first(_DECISION, "boolean") or resume.first(_DECISION, "string") or self._answer
        # A no may have a route of its own.
        self._reject = next((route for route in others if meaning(route.path.rpartition("/")[2]) is False), None)

        self._samples, self._gates = samples, list(gates)
        self._reply, self._card = self._example(str).page, self._example(Approval).page
        # The client makes up the thread's id, unless a response has one.
        chosen = (
            item for item in self._send.ids if item.is_required or not _find(self._reply or self._card, item.name)
        )
        self._thread = next((item.name for item in chosen), None)
        names = [item.name for item in resume.ids]
        self._thread_in_resume = names[0] if self._thread and names and self._thread not in names else self._thread

        is_streamed = any("event-stream" in item.response.headers.get("content-type", "") for item in samples)
        self._page_of = "page_of({})" if is_streamed else "{}.json()"
        self.unknown: list[str] = []
        bodies = {"send": self._send_lines(), "resume": self._resume_lines(), "read": self._read_lines()}
        text = _FUNCTIONS.format(**{name: "\n".join(f"    {line}" for line in lines) for name, lines in bodies.items()})
        self.source = FROM_EVENTS + text if is_streamed else text

    def _example(self, kind: type) -> Sample:
        """The first sample of a kind that shows anything. If none was seen, its page is None."""
        fitting = (item for item in self._samples if item.kind is kind)
        return min(fitting, key=lambda item: not item.page, default=Sample(kind, None))

    def _todo(self, sentence: str) -> str:
        if sentence not in self.unknown:
            self.unknown.append(sentence)
        return f"# To settle: {sentence}"

    def _send_lines(self) -> list[str]:
        values = {self._message.name: "text"}
        if self._thread:
            request = self._send.request(values | {self._thread: "thread"})
            return ["thread = last.thread if last else str(uuid4())", *self._returning(request, "thread")]
        if not self._send.ids:
            return [f"return {self._send.request(values)}"]
        name = self._send.ids[0].name
        earlier = self._page_of.format("last") + _lookup(_find(self._reply or self._card, name))
        return [f"thread = {earlier} if last else None", f"return {self._send.request(values | {name: 'thread'})}"]

    def _resume_lines(self) -> list[str]:
        taken = filter(None, [*self._resume.ids, self._decision])
        not_in_body = {item.name: f"value[{code(item.name)}]" for item in taken if item.place != "json"}
        request = self._resume.request(not_in_body, posts_value=True)
        if self._reject is not None:
            request += f' if value["is_yes"] else {self._reject.request(not_in_body, posts_value=True)}'
        return self._returning(request, f"value[{code(self._thread_in_resume)}]")

    def _returning(self, request: str, thread: str) -> list[str]:
        """An id that the client made up is kept on the response, for the next request."""
        if self._thread is None:
            return [f"return {request}"]
        return [f"response = {request}", f"response.thread = {thread}", "return response"]

    def _read_lines(self) -> Iterator[str]:
        yield from ("if response.is_client_error:", "    return None", f"page = {self._page_of.format('response')}")
        if (question := self._example(Question)).page is not None:
            yield from self._question_lines(question)
        if self._card is not None:
            yield from self._card_lines()
        else:
            yield self._todo("No response was seen with a card. Return an Approval for one.")
        texts = {keys: part for keys, part in walk(self._reply) if isinstance(part, str)}
        of_the_stand_in = [keys for keys, text in texts.items() if "OK." in text]
        if replies := of_the_stand_in or [keys for keys in texts if _REPLY.search(str(keys[-1:]))]:
            yield f"return page{_lookup(replies[0], from_the_end=True)}"
            return
        if self._card is None or self._reply is not None:
            yield self._todo("The reply was not found in the response. Return its text.")
        yield "return response.text"

    def _id_keys(self, page: Any, card: Keys) -> dict[_Field, Keys]:
        """Where a response has each id of a resume: under its name, or else as the pause's id or the card's "id"."""
        found = {item: _find(page, item.name) for item in self._resume.ids if item.name != self._thread_in_resume}
        lacking = [item for item, keys in found.items() if not keys and not _THREAD.search(item.name)]
        named_so = [item for item in lacking if _PAUSE.search(item.name)]
        takers = named_so or [item for item in lacking if item.is_required]
        values = {keys: part for keys, part in walk(page) if isinstance(part, str | int) and keys not in found.values()}
        places = [keys for keys, part in values.items() if any(part in sample.pauses for sample in self._samples)]
        places += [keys for length in range(len(card), -1, -1) if (keys := (*card[:length], "id")) in values]
        if takers and places:
            found[takers[0]] = places[0]
        return found

    def _branch(self, page: Any, others: list[Any], card: Keys, ids: dict[_Field, Keys]) -> Iterator[str]:
        """The start of the branch for a response that has a card at those keys."""
        if (test := _test(page, others, card)) is None:
            yield self._todo("Nothing was found that tells a question, a card and a reply apart. Correct the `if`.")
        yield f"if {test or False}:"
        pairs = {self._thread_in_resume: "response.thread"} if self._thread else {}
        for item, keys in ids.items():
            if keys:
                pairs[item.name] = f"page{_lookup(keys)}"
            elif item.is_required:
                yield "    " + self._todo(f'The response has no "{item.name}", which {self._resume.path} needs.')
        yield f"    ids = {{{', '.join(f'{code(name)}: {value}' for name, value in pairs.items())}}}"

    def _question_lines(self, sample: Sample) -> Iterator[str]:
        parts, asked = dict(walk(sample.page)), _question_text(list(sample.pauses.values()))
        keys = next((keys for keys, part in parts.items() if part == asked), None)
        if keys is None or self._answer is None:
            yield self._todo("The agent also asks questions. Return a Question for those.")
            return
        beside = parts[keys[:-1]] if isinstance(parts[keys[:-1]], dict) else {}
        listed = next((name for name, part in beside.items() if options_in({name: part})), None)
        options = "" if listed is None else f", page{_lookup(keys[:-1])}.get({code(listed)})"
        yield from self._branch(sample.page, [self._reply, self._card], keys, self._id_keys(sample.page, keys))
        encode = f"lambda text: ids | {{{code(self._answer.name)}: text}}"
        yield f"    return Question(page{_lookup(keys)}{options}, encode={encode})"

    def _card_lines(self) -> Iterator[str]:
        call = _call_in(self._card, self._gates)
        named = call or find_tool(self._card, self._gates)
        ids = self._id_keys(self._card, named[0] if named else ())
        yield from self._branch(self._card, [self._reply], call[0] if call else (), ids)
        name, yes, no = self._yes_and_no()
        if yes is None:
            yield "    " + self._todo(f"What {self._resume.path} takes for a yes and a no is a guess.")
            yes, no = "approve", "reject"
        yield f'    buttons = {{"approve": ids | {code({name: yes})}, "reject": ids | {code({name: no})}}}'
        lines = _call_lines(*call, ids) if call else self._loose_argument_lines() or self._bare_card_lines()
        yield from (f"    {line}" for line in lines)

    def _loose_argument_lines(self) -> list[str]:
        """For a card whose arguments stand among its other fields."""
        if (call := self._example(Approval).call) is None:
            return []
        has_several_gates = len(self._gates) > 1
        for keys, part in walk(self._card):
            if isinstance(part, dict) and any(part.get(name) == value for name, value in call.args.items()):
                named = next((f"card[{code(key)}]" for key, value in part.items() if value == call.tool), None)
                if named is None and has_several_gates:
                    return []
                others = [key for key in part if key not in call.args]
                kept = f"name not in {code(others)}" if has_several_gates else f"name in {code(list(call.args))}"
                return [
                    f"card = page{_lookup(keys)}",
                    f"args = {{name: value for name, value in card.items() if {kept}}}",
                    f"return Approval({named or code(call.tool)}, args, **buttons)",
                ]
        return []

    def _bare_card_lines(self) -> list[str]:
        """A card that shows no call stands for every gate."""
        if len(self._gates) > 1:
            return [f"return [Approval(name, **buttons) for name in {code(self._gates)}]"]
        return [f"return Approval({code(next(iter(self._gates), 'tool'))}, **buttons)"]

    def _yes_and_no(self) -> tuple[str, Any, Any]:
        """The field of a resume that decides, with its two values. The yes is None if it could not be told."""
        if self._reject is not None:
            return "is_yes", True, False
        if (decision := self._decision) is None:
            return "is_yes", None, None
        if decision.kind == "boolean":
            is_yes = meaning(decision.name) is not False
            return decision.name, is_yes, not is_yes
        described = re.findall(r"\w+", f"{decision.schema.get('description', '')} {decision.schema.get('pattern', '')}")
        words = [*choices(branches(decision.schema)[0]), *described, *self._resume.words]
        yes, no = (next((word for word in words if meaning(word) is side), None) for side in (True, False))
        return decision.name, yes, no or (yes and opposite(yes))


def _call_lines(keys: Keys, tool: str, args: str, ids: dict[_Field, Keys]) -> list[str]:
    """For a card that shows a call at these keys. The buttons answer a whole list, unless each call has its own id."""
    approval = f"Approval(call[{code(tool)}], call[{code(args)}], **buttons)"
    has_its_own_id = any(at[: len(keys)] == keys for at in ids.values())
    if keys and isinstance(keys[-1], int) and not has_its_own_id:
        return [f"return [{approval} for call in page{_lookup(keys[:-1])}]"]
    return [f"call = page{_lookup(keys)}", f"return {approval}"]


def _question_text(pauses: list[Any]) -> str:
    written = (question_in(part) for _, part in walk(pauses) if isinstance(part, dict))
    question = next(filter(None, written), None)
    return question.text if question else next(iter(texts_in(pauses)), "")


def _find(page: Any, name: str) -> Keys:
    """Where a response has the value for a request's field, such as "card_id" under "card" and "id"."""
    places = [keys for keys, part in walk(page) if keys and isinstance(part, str | int)]
    for count in (1, 2):
        for keys in places:
            found = _letters("".join(map(str, keys[-count:])))
            if _letters(name) in (found, found + "id", found.removesuffix("id")):
                return keys
    return ()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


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
    for keys, part in parts:
        is_near = keys[:-1] == towards[: len(keys) - 1]
        if is_near and isinstance(part, str) and _LABEL.search(str(keys[-1])):
            tests.append(f"{_lenient_lookup(keys)} == {code(part)}")
    for test in tests:
        with suppress(LookupError, AttributeError, TypeError):
            if eval(test, {"page": page}) and not any(eval(test, {"page": other}) for other in others if other):
                return test
    return None


def _lenient_lookup(keys: Keys) -> str:
    """It gives None where a response lacks one of the keys."""
    text = "page"
    for key in keys:
        if isinstance(key, int):
            text = f"page[{key}]" if text == "page" else f"({text} or [{{}}])[{key}]"
        elif text.endswith(")"):
            text = f"({text} or {{}}).get({code(key)})"
        else:
            text = f"{text}.get({code(key)})"
    return text


def _lookup(keys: Keys, *, from_the_end: bool = False) -> str:
    return "".join(f"[{code(-1 if from_the_end and isinstance(key, int) else key)}]" for key in keys)
