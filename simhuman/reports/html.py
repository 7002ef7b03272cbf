"""The report as one HTML file that needs no network, and no script to be read."""

import base64
import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from simhuman.findings import catalogue, without_links
from simhuman.reports import figures, story
from simhuman.reports.story import LONGEST_IN_A_FILE, printable, shortened
from simhuman.results import VERDICTS, Report, Result, Violation
from simhuman.transcript import DECISION_KINDS, Answer, Args, Asked, Decision, Event, Request, Transcript

_LONGEST_TOOL_RESULT = 400


@dataclass
class _Argument:
    """`value` is None for an argument that was dropped, and `before` for one that was added."""

    name: str
    value: str | None
    before: str | None

    @property
    def differs(self) -> bool:
        return self.value != self.before


@dataclass
class _Line:
    """An event of the chat, with the other events that it has to be read against.

    `echoes` are the positions of later events that only repeat it. `question` is the one that it asks or answers.
    """

    position: int
    event: Event
    violations: list[Violation]
    warnings: list[Violation]
    echoes: list[int] = field(default_factory=list)
    question: Asked | None = None
    is_statement: bool = False
    is_answered: bool = False
    request: Request | None = None
    decision: Decision | None = None
    decision_position: int | None = None

    @property
    def reviewed_args(self) -> Args | None:
        """The arguments that the reviewer's decision stands for."""
        if self.decision and self.decision.kind == "edit":
            return self.decision.args
        return self.request.args if self.request else None


def render(report: Report) -> str:
    """The page of a run."""
    cards = list(zip(_anchors(report.results), report.results, strict=True))
    ranked = sorted(cards, key=lambda card: _rank(card[1]))
    by_identity = {id(result): anchor for anchor, result in cards}
    return page(
        "report.html",
        ["buttons.js", "report.js"],
        report=report,
        counts=figures.status_counts(report),
        unpassed=[(anchor, result) for anchor, result in ranked if result.counted_verdict != "passed"],
        others=[(anchor, result) for anchor, result in ranked if result.counted_verdict == "passed"],
        anchor_of=lambda result: by_identity[id(result)],
        warnings=story.distinct_warnings(report.results),
        gate_groups=figures.gate_groups(report),
    )


def page(template: str, scripts: list[str], **values: Any) -> str:
    """Fill in a template. Its style and scripts go inside it, with the hashes that its security policy needs."""
    folder = files("simhuman.reports") / "templates"
    for name, parts in {"style": ["report.css"], "script": scripts}.items():
        values[name] = "".join((folder / part).read_text(encoding="utf-8") for part in parts)
        values[f"{name}_hash"] = "sha256-" + base64.b64encode(hashlib.sha256(values[name].encode()).digest()).decode()
    environment = Environment(
        loader=PackageLoader("simhuman.reports"),
        autoescape=True,
        finalize=_fitted,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(story=story, figures=figures, decision_kinds=DECISION_KINDS)
    environment.globals.update(chat=_chat, compare=_compare, as_json=_as_json, covers=_covers, returned=_returned)
    environment.globals.update(fix_of=_fix_of, own_warnings=_own_warnings)
    # Once over the whole page, so that no field can be forgotten.
    return printable(environment.get_template(template).render(values))


def _fitted(value: Any) -> Any:
    """Shortens each text that a template prints. Markup is the templates' own, and stays whole."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return shortened(value, LONGEST_IN_A_FILE) if is_text else value


def _rank(result: Result) -> tuple[int, bool]:
    return VERDICTS.index(result.counted_verdict), not result.excused


def _anchors(results: list[Result]) -> list[str]:
    """Ids made of what each result is about, so that a link holds for the next run's report too."""
    seen: Counter[str] = Counter()
    anchors = []
    for result in results:
        finding = [(item.check, item.tool) for item in result.violations[:1] if result.kind in ("fuzz", "crowd")]
        subject = json.dumps([result.suite, result.kind, result.name, result.persona, result.repeat, *finding])
        seen[subject] += 1
        anchors.append("result-" + hashlib.sha256(f"{subject}{seen[subject]}".encode()).hexdigest()[:12])
    return anchors


def _fix_of(name: str) -> list[str]:
    """The catalogue's fix for an id, in parts. Every second part is code."""
    entry = catalogue().get(name)
    return without_links(entry.fix).split("`") if entry and entry.fix else []


def _own_warnings(result: Result, anchor: str) -> dict[tuple[str, str], tuple[Violation, str, str]]:
    """Each warning by its check and message, with the id of its conversation and the id that a link leads to."""
    found = {}
    for number, (warning, _) in enumerate(story.distinct_warnings([result])):
        chat, event = (f"{anchor}-w{number}", warning.seen_in.event) if warning.seen_in else (anchor, warning.event)
        found[warning.check, warning.message] = warning, chat, chat if event is None else f"{chat}-{event}"
    return found


def _chat(events: list[Event], violations: list[Violation], warnings: list[Violation]) -> list[_Line]:
    requests = {request.id: request for request in Transcript(events).requests}
    questions = set(map(id, figures.questions_in(events)))
    decisions: dict[str, tuple[int, Decision]] = {}
    lines: list[_Line] = []
    asking: dict[str | None, _Line] = {}
    user: str | None = None
    for position, event in enumerate(events):
        if position and _is_echo(event, events[position - 1]):
            lines[-1].echoes.append(position)
        else:
            lines.append(_Line(position, event, [], []))
        line = lines[-1]
        line.violations += [violation for violation in violations if violation.event == position]
        line.warnings += [warning for warning in warnings if warning.event == position]
        if event.type == "condition":
            user = event.user or user
        elif event.type == "question":
            line.question, line.is_statement, asking[user] = event, id(event) not in questions, line
        elif event.type == "answer" and (asked := asking.pop(user, None)):
            line.question, asked.is_answered = asked.question, True
        elif event.type == "decision":
            decisions[event.request_id] = position, event
        if (event.type == "decision" or event.type == "run") and event.request_id is not None:
            line.request = requests.get(event.request_id)
            line.decision_position, line.decision = decisions.get(event.request_id, (None, None))
    return [line for line in lines if line.violations or line.warnings or not _is_blank(line.event)]


def _is_echo(event: Event, previous: Event) -> bool:
    """A question in a reply, and the answer to it, are each recorded twice."""
    if event.type == "question":
        return event.pause is None and previous.type == "reply"
    return event.type == "user" and isinstance(previous, Answer) and event.text == previous.text


def _is_blank(event: Event) -> bool:
    return event.type == "model" and not (event.calls or event.orphans or event.output)


def _covers(text: str, part: str) -> bool:
    """Whether `text` has the words of `part` in order, since a question is its reply less the list of options."""
    words = iter(re.findall(r"\w+", text))
    return bool(text) and all(word in words for word in re.findall(r"\w+", part))


def _returned(value: Any) -> str:
    return shortened(value if isinstance(value, str) and value else _as_json(value), _LONGEST_TOOL_RESULT)


def _compare(args: Args, earlier: Args | None) -> list[_Argument]:
    """Values are compared as JSON, since Python takes 1 and True to be equal."""
    now = {name: _as_json(value) for name, value in args.items()}
    before = now if earlier is None else {name: _as_json(value) for name, value in earlier.items()}
    return [_Argument(name, now.get(name), before.get(name)) for name in now | before]


def _as_json(value: Any) -> str:
    """Keys are made text and then sorted, so that their order is no difference."""
    return json.dumps(json.loads(json.dumps(value, default=repr)), ensure_ascii=False, sort_keys=True)
