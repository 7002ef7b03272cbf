"""A result as plain text: the shortest story, the broken rule, the likely cause, and the way to see it again."""

import json
import re
import textwrap
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import takewhile
from typing import TypeVar

from simhuman._util.phrases import counted
from simhuman._util.redaction import redactor
from simhuman._util.user_code import is_library_file
from simhuman.findings import catalogue
from simhuman.results import Cause, Report, Result, Verdict, Violation
from simhuman.transcript import Event, Request, format_call

Item = TypeVar("Item")
Key = TypeVar("Key")
Outcome = TypeVar("Outcome", Report, Result)
_LONGEST_ON_SCREEN = 3_000
LONGEST_IN_A_FILE = 10_000
# Controls drive terminals and are not legal in XML. Direction overrides can make one text read as another.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_LINE = 160
_LINES_BEFORE = 14
_AT_A_GLANCE = 3
_TRACEBACK_LINES = 8
_GOALS = {"met": "(goal met)", "excused": "(goal not counted)"}  # a missed one shows as its check
_ENDINGS = {"gave-up": "(gave up)", "question-open": "(left with a question open)"}
_DISRUPTIONS = {
    "new-message": "(leaves the pause unanswered)",
    "double-submit": "(submits that answer a second time)",
    "retry": "(runs the graph again, with no answer)",
    "new-thread": "(in a second conversation)",
}
_CONDITIONS = {
    "async": ("async", "(through the async API)"),
    "tool-failure": ("timeout", "(that run times out, and may have had its effect)"),
    "restart": ("restart", "(the agent is built again, and keeps only what was serialised)"),
    "size": ("size", "(a large batch, or a long conversation)"),
    "A": ("user A", "(on the first thread)"),
    "B": ("user B", "(meanwhile, on a second thread)"),
}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The groups, and the items in each, stay in the order in which they come."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def redacted(original: Outcome) -> Outcome:
    """A copy with every secret hidden."""
    copy: Outcome = redactor()(original)
    return copy


def shown(text: str) -> str:
    """A message as it may be printed."""
    return inert(printable(shortened(redactor()(text), LONGEST_IN_A_FILE)))


def shortened(text: str, length: int = _LONGEST_ON_SCREEN) -> str:
    """Both ends stay, since a message ends with its fix. Hide secrets first: a part of one cannot be recognised."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]} [... {len(text) - length:,} characters left out ...] {text[-length // 2 :]}"


def inert(text: str) -> str:
    """Text that a CI runner cannot take for one of its commands, such as ::error::."""
    return re.sub(r"(?m)^([^\S\n]*:)(?=:)|(#)(?=#\[)", r"\1\2 ", text)


def printable(text: str) -> str:
    """The text with its control characters spelled out. Tabs and line ends stay."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Text that cannot pass for another line of the report."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def broken_checks(result: Result) -> str:
    return ", ".join(dict.fromkeys(violation.check for violation in result.violations))


def headline(result: Result) -> str:
    """One line: the name, what broke, and how the conversation was found or ended."""
    parts = [result.title, broken_checks(result), _origin(result)]
    parts += [_GOALS.get(result.goal or "", ""), _ENDINGS.get(result.ending or "", "")]
    if result.excused:
        parts.append(f"({result.excused})")
    return one_line("  ".join(shortened(part, 5 * _LONGEST_LINE) for part in parts if part))


def _origin(result: Result) -> str:
    """Which of a crowd's users, or of a search's conversations, the result stands for."""
    if result.cause:
        return f"({_who(result.cause, result.verdict)})"
    if result.kind == "crowd":
        return f"({counted(result.crowd.users if result.crowd else 0, 'user')})"
    if result.found_in:
        turns = sum(event.type == "user" for event in result.events)
        size = f"shrunk to {counted(turns, 'turn')}" if result.shrunk else "not shrunk"
        return f"(found in conversation {result.found_in}, {size})"
    return f"({counted(result.conversations, 'conversation')})" if result.kind == "fuzz" else ""


def _who(cause: Cause, verdict: Verdict) -> str:
    share, like = f"{cause.users} of {counted(cause.of, 'user')}", " and ".join(cause.variations)
    if not cause.tries:
        return share + (f", such as those who {like}" if like and verdict != "failed" else "")
    if cause.users == 1:
        return f"{share}, one of those who {like}" if like else f"{share}, the persona as given"
    return f"{share}, all of whom {like}" if like else f"{share}, with the persona as given among them"


def plainest_user(result: Result) -> str:
    """What to know about the persona that a crowd saved."""
    assert result.cause is not None
    cause = result.cause
    if cause.tries:
        return f"The plainest such user failed again in {cause.failures} of {cause.tries} tries. It is in {cause.file}:"
    why = "No user was found who fails like this often" if result.shrunk else "The run ended before it was shrunk"
    return f"{why}. The user of this conversation is in {cause.file}:"


def explanation(result: Result) -> str:
    """All that a reader needs about a result that did not pass."""
    violations = distinct(result.violations)
    has_story = result.kind != "fuzz" or bool(violations) or result.verdict == "error"
    blocks = ["\n".join(_story(result)) if has_story else ""]
    blocks += map(explained, violations)
    if result.cause is not None and result.cause.persona:
        blocks.append(f"{plainest_user(result)}\n{textwrap.indent(shortened(result.cause.persona.rstrip()), '  ')}")
    if printed := result.output.splitlines()[-_TRACEBACK_LINES:]:
        blocks.append("\n".join(["The agent printed:", *(f"  {_clipped(line)}" for line in printed)]))
    remarks = [*reasons(result), *(result.notes if not violations else [])]
    blocks += ["\n".join(map(shortened, remarks)), shortened(result.rerun or "")]
    return printable("\n\n".join(block for block in blocks if block))


def reasons(outcome: Report | Result) -> list[str]:
    """Why it is an error or inconclusive. A doubt starts with its id, as a violation does."""
    with_ids = {doubt.message: f"{doubt.id}: {doubt.message}" for doubt in outcome.doubts}
    return [with_ids.get(reason, reason) for reason in outcome.reasons]


def note_ids(report: Report) -> dict[str, str | None]:
    """Each note of the results, and then of the run as a whole, with its id if it has one."""
    outcomes: list[Report | Result] = [*report.results, report]
    return {note: outcome.note_ids.get(note) for outcome in outcomes for note in outcome.notes}


def real_effects(report: Report) -> list[str]:
    """The notes that tell of something which really happened outside."""
    ids = {name for name, entry in catalogue().items() if entry.is_real_effect}
    return [note for note, name in note_ids(report).items() if name in ids]


def what_now(report: Report) -> str:
    """Where to read more about a report's doubts. It is empty if there are none."""
    doubts = [doubt for result in report.results for doubt in result.doubts] + report.doubts
    return f"Next, read the cause and the fix: simhuman explain {_clipped(doubts[0].id)}" if doubts else ""


def next_step(report: Report) -> str:
    """What to do about a run that did not pass."""
    reruns = (item.rerun for item in report.results if item.rerun and item.counted_verdict == report.verdict)
    if report.verdict != "inconclusive" and (rerun := next(reruns, None)):
        return f"Next, after a fix: {one_line(shortened(rerun))}"
    return what_now(report) or "Next, remove the cause above, and run the same command again."


def by_cause(results: list[Result]) -> list[list[Result]]:
    """The results that did not pass, by cause. One bug, or one broken set-up, may show in many conversations."""

    def key(result: Result) -> Hashable:
        causes = frozenset(map(_cause_of, result.violations))
        if result.kind == "crowd":
            return result.suite, result.name, causes, *result.reasons
        if result.kind != "scenario" and causes:
            return result.suite, result.name, *result.reasons, *(item.message for item in result.violations)
        return result.suite if causes else None, causes, *result.reasons

    return list(grouped((result for result in results if result.counted_verdict != "passed"), key).values())


def same_cause(others: list[Result]) -> str:
    """A line on the results that are not told, since the one before has their cause."""
    if users := [f"{_who(item.cause, item.verdict)}: {item.cause.file or ''}" for item in others if item.cause]:
        return "\n    ".join(["The same with other users:", *(_clipped(line, 3 * _LONGEST_LINE) for line in users)])
    titles = [f'"{_clipped(result.title)}"' for result in others[:_AT_A_GLANCE]]
    if len(others) > _AT_A_GLANCE:
        titles.append("...")
    return f"The same in {counted(len(others), 'other result')}: {', '.join(titles)}"


def _cause_of(violation: Violation) -> Hashable:
    """What two violations share if one bug is behind both."""
    if violation.check == "agent-crash":
        return way_of(violation)
    is_vague = violation.label in (None, "runaway")
    return violation.check, violation.tool, violation.message if is_vague else violation.label


def way_of(violation: Violation) -> Hashable:
    """What tells one cause of failure from another in a crowd. It has none of a user's values, as those shrink."""
    if violation.check == "agent-crash":  # its class and its line
        return violation.check, re.sub(r"(?s): .*( at \S+:\d+)\W*$", r"\1", violation.message)
    if violation.label is not None:
        return violation.check, violation.tool
    return violation.check, re.sub(r"\d+", "", re.split(r"\.\s|, where ", violation.message)[0])


def distinct(violations: list[Violation]) -> list[Violation]:
    """The first violation of each cause. The rest are only marked in the story."""
    return [first for first, *_ in grouped(violations, _cause_of).values()]


def distinct_warnings(results: list[Result]) -> list[tuple[Violation, list[Result]]]:
    """Each warning once, with the results that have it."""
    found: dict[tuple[str, str], tuple[Violation, list[Result]]] = {}
    for result in results:
        for key, warning in {(warning.check, warning.message): warning for warning in result.warnings}.items():
            found.setdefault(key, (warning, []))[1].append(result)
    return list(found.values())


def warning_texts(results: list[Result]) -> list[str]:
    """Each warning once, and where it was seen."""
    texts = []
    for warning, (first, *others) in distinct_warnings(results):
        suite = f" of {_clipped(first.suite)}" if first.suite else ""
        more = f", and in {counted(len(others), 'other result')}" if others else ""
        texts.append(f'{explained(warning)}\nSeen in "{_clipped(first.title)}"{suite}{more}.')
    return texts


def explained(violation: Violation) -> str:
    """A violation or a warning: its id, its message, and its likely cause."""
    lines = [f"{_clipped(violation.check)}: {_clipped(violation.message, 5 * _LONGEST_LINE)}"]
    if violation.hint:
        lines.append(one_line(shortened(violation.hint)))
    if violation.traceback:
        lines.append(textwrap.indent(_own_frames(violation.traceback), "  "))
    return "\n".join(lines)


def describe_event(event: Event, requests: dict[str, Request]) -> tuple[str, str] | None:
    """Who acted and what they did, or None for an event that others already tell."""
    match event.type:
        case "user" | "answer":
            return event.type, event.text or '""'
        case "question" if event.pause is None and event.options:  # the reply has its text
            return "offers", " | ".join(event.options)
        case "question":
            return "asks", event.text + (f"  [{' | '.join(event.options)}]" if event.options else "")
        case "caught-pause":
            return "pauses", event.text
        case "model":
            said = ", ".join(filter(None, [event.output, *(format_call(call.tool, call.args) for call in event.calls)]))
            count = f"{len(event.calls)} calls: " if len(event.calls) > _AT_A_GLANCE else ""
            return ("model", count + said) if said else None
        case "request":
            return "pauses", format_call(event.tool, event.args)
        case "decision":
            call = format_call(event.renamed_to or event.tool, event.args or requests[event.request_id].args)
            call += "" if event.sent is None else f", by sending {json.dumps(event.sent, ensure_ascii=False)}"
            return "reviewer", f"{event.kind} {call}" + (f': "{event.message}"' if event.message else "")
        case "run":
            return "blocked" if event.outcome == "blocked" else "ran", format_call(event.tool, event.args)
        case "reply":
            return "reply", event.text
        case "disruption":
            return "user", f"({event.text})" if event.text else _DISRUPTIONS[event.kind]
        case "refusal":
            return "app", f"refuses: {event.text}"
        case "condition":
            return _CONDITIONS[event.user or event.kind]
        case "stop":
            return ("stopped", event.reason) if event.reason in ("crash", "runaway", "timeout") else None


def line_of(event: Event, requests: dict[str, Request]) -> str | None:
    described = describe_event(event, requests)
    return described and f"{described[0]:<9} {_clipped(described[1])}"


def _story(result: Result) -> Iterator[str]:
    """The lines of the conversation that matter, with a mark on each that shows a violation."""
    transcript = result.transcript
    requests = {request.id: request for request in transcript.requests}
    decided = {decision.request_id for decision in transcript.decisions}
    labels = {violation.event: violation.label or violation.check for violation in reversed(result.violations)}
    lines: list[str] = []
    marked: list[int] = []
    for position, event in enumerate(result.events):
        following = [later.type for later in result.events[position + 1 : position + 2]]
        is_decided = event.type == "request" and event.id in decided
        is_in_reply = event.type == "question" and event.pause is None and not event.options
        is_answer_again = event.type == "answer" and following == ["user"]
        line = line_of(event, requests)
        if position in labels:
            marked.append(len(lines))
            lines.append(f"{line or 'model     (is called)'}   <- {_clipped(labels[position])}")
        elif line and not (is_decided or is_in_reply or is_answer_again):
            lines.append(line)
    wanted = _lines_to_show(lines, marked, with_end=not marked or None in labels)
    for index, line in enumerate(lines):
        if index in wanted:
            yield line
        elif index - 1 in wanted and index < max(wanted):
            yield "..."


def _lines_to_show(lines: list[str], marked: list[int], *, with_end: bool) -> set[int]:
    """The first line, what led up to the first few marked ones, and the question of each answer among those."""
    wanted = {0, *(index for mark in marked[:3] for index in range(mark - _LINES_BEFORE, mark + 1))}
    for mark in marked[:1]:
        # A large batch is reviewed many lines after it is proposed.
        wanted.update([index for index in range(mark) if lines[index].startswith("model ")][-1:])
        # What was decided next may be why an approved call did not run.
        wanted.update(takewhile(lambda index: lines[index].startswith("reviewer "), range(mark, len(lines))))
    if with_end:
        wanted.update(range(len(lines) - _LINES_BEFORE, len(lines)))
    return wanted | {index - 1 for index in wanted if 0 < index < len(lines) and lines[index].startswith("answer ")}


def _own_frames(traceback: str) -> str:
    """The end of a traceback, less the libraries' frames. The report files have all of it."""
    kept, skipping = [], False
    for line in traceback.rstrip().splitlines():
        if line.startswith("  File ") or not line.startswith("    "):
            skipping = line.startswith("  File ") and is_library_file(line.partition('"')[2].partition('"')[0])
        is_filler = not line.strip(" ^~") or line.startswith(("Traceback (", "The above exception", "During handling"))
        if not skipping and not is_filler:
            kept.append(_clipped(line))
    return "\n".join(kept[-_TRACEBACK_LINES:])


def _clipped(text: str, length: int = _LONGEST_LINE) -> str:
    text = one_line(text[: 2 * length])
    return text if len(text) <= length else f"{text[: length - 4]} ..."
