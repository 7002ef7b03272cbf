"""Reads a question from a pause or a reply of no known format, and a question or a gate from a response schema."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from simhuman._util.json_data import Schema, branches, choices, inline
from simhuman._util.phrases import APPROVAL_WORD, is_no, is_yes
from simhuman.dialects.payloads import as_data, find_args, find_tool, first_of, walk
from simhuman.human.requests import (
    LIST_ITEM,
    asks_for_a_choice,
    asks_for_details,
    is_go_ahead,
    leaves_request_open,
    requests_in,
)
from simhuman.human.wording import fold, vocabulary, words
from simhuman.pauses import Approval, Batch, Pause, Question
from simhuman.spec.target import Target
from simhuman.transcript import Args, ToolCall, format_call

QUESTION_KEYS = ("question", "prompt", "clarification", "clarifying_question", "ask")
TEXT_KEYS = ("message", "text", "content", "title")
_OPTION_KEYS = ("options", "choices", "suggestions", "suggested_answers", "answers")
_LABEL_KEYS = ("label", "text", "title", "name", "value", "id", "description")
_MULTIPLE_KEYS = ("multiple", "multi_select", "multiSelect", "allow_multiple")
_GATE_KEYS = frozenset({"tool", "tool_name", "tool_call", "tool_calls", "action", "args", "arguments", "tool_args"})
_SUMS_UP = re.compile(r"\b(?:summary|summari[sz]e|details|so far|recap|breakdown|steps|noted|i(?:'ve| have) (?!found))")
_OFFERS = re.compile(r"\b(?:options?|choices?|alternatives|available|choose|found|offer|either|(?:i|we|you) can)\b")
_POINTS_AT_THE_LIST = re.compile(
    r"\b(?:(?:which|what) (?:ones?|of|would|do|will|works|suits|sounds|is it)|(?:one|any|either) of|options?|choice)\b"
)
_INLINE_OPTIONS = re.compile(r"[:?(\[] *([^:?()\[\].\n]+(?: or |[,/|])[^:?()\[\].\n]+)")
_ENGLISH = vocabulary("the you your what is are please how when where who need")
_ANSWER_FIELD = re.compile(r"answer|value|decision|response|result|choice|action|type|verdict|yes", re.I)
_COMMENT_FIELD = re.compile(r"comment|reason|message|feedback|note", re.I)


def calls_at(pause: Pause) -> list[ToolCall]:
    """The call that a pause came out of, if any, and then those that wait."""
    return [*filter(None, [pause.inside]), *pause.calls]


def plain(pause: Pause) -> Question | Batch | None:
    """The dialect for a text, an object with a question, or a list of those."""
    value = pause.value
    several = value.get("questions") if isinstance(value, dict) else value
    # A blank says nothing of what it means, unless it is what the model gave to be asked.
    is_given = any(value == argument for call in calls_at(pause) for argument in call.args.values())
    if isinstance(value, str) and not value.strip():
        is_given = is_given or value in pause.model_texts()
    if not isinstance(several, list):
        return Question(value) if isinstance(value, str) and is_given else question_in(value)
    if not several and not is_given and not isinstance(value, dict):
        return None
    found = (Question(item) if isinstance(item, str) else question_in(item) for item in several)
    items = [question for question in found if question is not None]
    return Batch(items) if len(items) == len(several) else None


def question_in(value: Any) -> Question | None:
    """The question that a value spells out. One that also carries a tool call may be a gate, so it is left alone."""
    value = as_data(value)
    if isinstance(value, str):
        return Question(value) if value.strip() else None
    if not isinstance(value, dict) or not _GATE_KEYS.isdisjoint(value):
        return None
    options, text = options_in(value), first_of(value, QUESTION_KEYS)
    if text is None and (options or value.keys() <= {*TEXT_KEYS, *_OPTION_KEYS, "type"}):
        text = first_of(value, TEXT_KEYS)
    if text is None and value.keys() <= {"query", *_OPTION_KEYS, "type"}:
        text = value.get("query")  # beside anything else, it is more likely a database's than the user's
    if not isinstance(text, str):
        return None
    multiple = bool(first_of(value, _MULTIPLE_KEYS)) or value.get("type") == "multi_select"

    def encode(answer: Any) -> Any:
        return [options.get(item, item) for item in answer] if multiple else options.get(answer, answer)

    return Question(text, list(options), encode=encode, multiple=multiple)


def options_in(value: dict[str, Any]) -> dict[str, Any]:
    """Each option's label, with the value to send for it."""
    listed = first_of(value, _OPTION_KEYS)
    if isinstance(listed, dict):
        return {str(label): key for key, label in listed.items()}
    options = {}
    for option in listed if isinstance(listed, list) else ():
        label = first_of(option, _LABEL_KEYS) if isinstance(option, dict) else option
        shown = str(option if label is None else label)
        sent = first_of(option, ("value",)) if isinstance(option, dict) else option
        # A resume value of None is no answer at all.
        options[shown] = next(item for item in (sent, label, option, shown) if item is not None)
    return options


def options_in_text(text: str) -> list[str]:
    """Those that a question names in its own words, as in "Which account: Current or Savings?"."""
    listed = [item[1] for item in map(LIST_ITEM.match, text.splitlines()) if item]
    if not listed and (inline := _INLINE_OPTIONS.search(text)):
        listed = re.split(r",? or |, | ?[/|] ?", inline[1])
    options = [item.strip(" '\"`*") for item in listed]
    is_a_choice = asks_for_a_choice(text) and not re.search(r"e\.g\.|example|such as|format", text, re.I)
    return options if is_a_choice and len(options) > 1 and all(0 < len(item.split()) <= 3 for item in options) else []


def question_of_call(name: str, args: Any, description: str | None, encode: Callable[[str], Any]) -> Question:
    """The question behind a review that can only be answered, such as one of an `ask_user` call."""
    if (asked := question_in(args)) is not None:
        return Question(asked.text, asked.options, encode=encode)
    texts = [item for item in (args or {}).values() if isinstance(item, str)]
    text = texts[0] if len(texts) == 1 else description or format_call(name, args)
    return Question(text, list(options_in(args or {})), encode=encode)


def question_in_reply(reply: str) -> Question | None:
    """What a reply asks, however it is put. A list to choose from gives the options. A sign-off asks nothing."""
    if not leaves_request_open(reply):
        return None
    lines = reply.splitlines()
    for start, end in reversed(list(_lists(lines))):
        before, after, items = "\n".join(lines[:start]), "\n".join(lines[end:]), _outer_items(lines[start:end])
        if len(items) > 1 and _is_offer(before, items, after):
            return Question(_without_list(before, after), items)
    return Question(reply)


def question_in_messages(texts: Sequence[str]) -> Question | None:
    """All that several messages ask, as one question."""
    asked = [question for text in dict.fromkeys(texts) if (question := question_in_reply(text))]
    options = next((question.options for question in reversed(asked) if question.options), ())
    return Question("\n\n".join(question.text for question in asked), options) if asked else None


def _lists(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where each list starts and ends. Blank and indented lines do not end one."""
    start = None
    for at, line in enumerate([*lines, "end"]):
        if LIST_ITEM.match(line):
            start = at if start is None else start
        elif start is not None and line[:1].strip():
            yield start, at
            start = None


def _outer_items(lines: Sequence[str]) -> list[str]:
    items = [(len(line) - len(line.lstrip()), item[1]) for line in lines if (item := LIST_ITEM.match(line))]
    return [text.replace("**", "").rstrip(":") for indent, text in items if indent <= items[0][0]]


def _without_list(before: str, after: str) -> str:
    """On one line, unless that would run a request into another list or sentence."""
    text = f"{before.strip()}\n{after.strip()}".strip()
    one_line = " ".join(text.split())
    return text if LIST_ITEM.search(text) or not requests_in(one_line) else one_line


def _is_offer(before: str, items: Sequence[str], after: str) -> bool:
    """Whether a list is one to choose from, and not a summary or a list of needed details."""
    if any(requests_in(f"- {item}") for item in items):
        return False
    lead_in = before.strip().rpartition("\n")[2]
    if asked := requests_in(lead_in):
        if is_go_ahead(asked[-1]) and not asked[-1].endswith(" to:"):
            return any(words(item)[:1] == ["yes"] for item in items)
        return not asks_for_details(asked[-1]) and (asks_for_a_choice(asked[-1]) or not _SUMS_UP.search(fold(lead_in)))
    asked = [fold(request) for request in requests_in(after) or requests_in(before) if not is_go_ahead(request)]
    is_offered = bool(_OFFERS.search(fold(lead_in)))
    if any(_POINTS_AT_THE_LIST.search(request) for request in asked):
        return True
    if not is_offered and (_SUMS_UP.search(fold(lead_in)) or all(": " in item for item in items)):
        return False
    # Where the words cannot be read, a plain list beside a question is taken for its options.
    return any(
        asks_for_a_choice(request) or _ENGLISH.isdisjoint(words(request)) or (is_offered and "like" in words(request))
        for request in asked
    )


@dataclass
class YesNo:
    """The two answers of a schema. `is_explicit` says that its own words speak of approval."""

    yes: Any
    no: Callable[[str], Any]
    is_explicit: bool


def response_schema(target: Target, gates_near: Callable[[], list[str]], pause: Pause) -> Approval | Question | None:
    """The dialect that needs to know the suite's gates. `gates_near` names those that the paused node can reach."""
    if not pause.schema:
        return None
    schema = inline(pause.schema)
    text = _text(pause.value) or schema.get("description") or schema.get("title") or "Please fill this in."
    if (answers := yes_no(schema)) is not None:
        is_approval = answers.is_explicit or bool(APPROVAL_WORD.search(text))
        if (call := _call_in_question(pause, is_approval, target, gates_near)) is not None:
            return Approval(*call, approve=answers.yes, reject=answers.no)
        if answers.is_explicit:
            return None
    return None if _holds_a_verdict(schema) else form_question(text, schema)


def _call_in_question(
    pause: Pause, is_approval: bool, target: Target, gates_near: Callable[[], list[str]]
) -> tuple[str, Args | None] | None:
    """The call that a yes would let through, with the arguments that are known of it."""
    gated = list(target.gates)
    shown = found[1] if (found := find_args(pause.value)) else None
    if (inside := pause.inside) is not None and find_tool(pause.value, gated) is None:
        is_gate = inside.tool in gated or (is_approval and inside.tool not in target.safe)
        return (inside.tool, shown or inside.args) if is_gate else None
    waiting = [call for call in pause.calls if call.tool in gated]
    named = [name for name in gated if re.search(rf"\b{re.escape(name)}\b", repr(pause.value))]
    candidates = named or [call.tool for call in waiting][:1] or gates_near()
    if not candidates and is_approval:
        candidates = gated or [pause.node]
    if len(candidates) != 1:
        return None
    same_tool = [call.args for call in (*filter(None, [inside]), *waiting) if call.tool == candidates[0]]
    return candidates[0], shown or (same_tool[0] if len(same_tool) == 1 else None)


def _text(value: Any) -> str:
    if isinstance(value, dict) and isinstance(text := first_of(value, (*QUESTION_KEYS, *TEXT_KEYS)), str):
        return text
    return " ".join(item for _, item in walk(value) if isinstance(item, str))


def form_question(text: str, schema: Schema, encode: Callable[[Any], Any] | None = None) -> Question:
    return Question(text, [str(choice) for choice in choices(schema)], schema=schema, encode=encode)


def _pair(schema: Schema) -> tuple[Any, Any] | None:
    """The yes and the no of a boolean, or of an enum that has both."""
    if branches(schema)[0].get("type") == "boolean":
        return True, False
    listed = choices(schema)
    yes, no = ([choice for choice in listed if says(str(choice))] for says in (is_yes, is_no))
    return (yes[0], no[0]) if yes and no else None


def yes_no(schema: Schema) -> YesNo | None:
    """The answers to a schema that asks for a yes or a no, and at most for a comment beside it."""
    if (pair := _pair(schema)) is not None:
        return YesNo(pair[0], lambda _: pair[1], bool(APPROVAL_WORD.search(str(pair[0]))))
    fields = schema.get("properties", {})
    pairs = {name: found for name, field in fields.items() if (found := _pair(field)) is not None}
    explicit = [name for name, found in pairs.items() if APPROVAL_WORD.search(f"{name} {found[0]}")]
    name = next(iter(explicit or filter(_ANSWER_FIELD.fullmatch, pairs)), None)
    comments = [other for other in fields if other != name and _COMMENT_FIELD.search(other)]
    required = [other for other in schema.get("required", ()) if other != name]
    if name is None or not set(required) <= set(comments):
        return None
    blanks, (yes, no) = dict.fromkeys(required, ""), pairs[name]

    def refusal(message: str) -> dict[str, Any]:
        comment = {comments[0]: message} if comments and message else {}
        return blanks | {name: no} | comment

    return YesNo(blanks | {name: yes}, refusal, bool(explicit))


def _holds_a_verdict(schema: Schema) -> bool:
    """Whether a larger form, or one of several alternatives, would have the persona approve something."""
    fields = [item for branch in branches(schema) for item in branch.get("properties", {}).items()]
    words = (" ".join([name if _pair(field) else "", *map(str, choices(field))]) for name, field in fields)
    return any(re.search("approv|authori[sz]", text, re.I) for text in words)
