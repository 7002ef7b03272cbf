"""The report as one HTML file that needs no network, and no script to be read."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from simhuman.reports import figures, story
from simhuman.reports.safety import LONGEST_IN_A_FILE, printable, shortened
from simhuman.results import VERDICTS, Report, Result, Violation
from simhuman.transcript import DECISION_KINDS, Answer, Args, Decision, Event, Request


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
    """An event of the chat, with the other events that it has to be read against."""

    position: int
    event: Event
    violations: list[Violation]
    warnings: list[Violation]
    answer: Answer | None = None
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
    """The whole page."""
    style, script = _asset("report.css"), _asset("report.js")
    ranked = sorted(enumerate(report.results, 1), key=lambda pair: _rank(pair[1]))
    template = _environment().get_template("report.html")
    page = template.render(
        report=report,
        counts=figures.status_counts(report),
        unpassed=[(number, result) for number, result in ranked if result.counted_verdict != "passed"],
        others=[(number, result) for number, result in ranked if result.counted_verdict == "passed"],
        warnings=story.warning_texts(report.results),
        gate_groups=figures.gate_groups(report),
        style=style,
        script=script,
        style_hash=_csp_hash(style),
        script_hash=_csp_hash(script),
    )
    # Once over the whole page, so that no field can be forgotten.
    return printable(page)


def _environment() -> Environment:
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
    environment.globals.update(chat=_chat, compare=_compare, as_json=_as_json)
    return environment


def _fitted(value: Any) -> Any:
    """Shortens each text that a template prints. Markup is the templates' own, and stays whole."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return shortened(value, LONGEST_IN_A_FILE) if is_text else value


def _asset(name: str) -> str:
    return (files("simhuman.reports") / "templates" / name).read_text(encoding="utf-8")


def _csp_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _rank(result: Result) -> tuple[int, bool]:
    return VERDICTS.index(result.counted_verdict), not result.excused


def _chat(result: Result) -> Iterator[_Line]:
    marks: dict[int | None, list[Violation]] = defaultdict(list)
    for violation in result.violations:
        marks[violation.event].append(violation)
    requests = {request.id: request for request in result.transcript.requests}
    decisions: dict[str, tuple[int, Decision]] = {}
    neighbours = [None, *result.events, None]
    for position, event in enumerate(result.events):
        previous, following = neighbours[position], neighbours[position + 2]
        warnings = [warning for warning in result.warnings if warning.event == position]
        answer = following if isinstance(following, Answer) else None
        line = _Line(position, event, marks[position], warnings, answer)
        if event.type == "decision":
            decisions[event.request_id] = position, event
        if (event.type == "decision" or event.type == "run") and event.request_id is not None:
            line.request = requests.get(event.request_id)
            line.decision_position, line.decision = decisions.get(event.request_id, (None, None))
        if line.violations or line.warnings or not _says_nothing_new(event, previous):
            yield line


def _says_nothing_new(event: Event, previous: Event | None) -> bool:
    """A question in a reply, and the answer to it, are each recorded twice."""
    if event.type == "model":
        return not (event.calls or event.orphans or event.output)
    if event.type == "question" and previous and previous.type == "reply":
        return event.pause is None and not event.options and event.text in previous.text
    return event.type == "user" and isinstance(previous, Answer) and event.text == previous.text


def _compare(args: Args, earlier: Args | None) -> list[_Argument]:
    """Values are compared as JSON, since Python takes 1 and True to be equal."""
    now = {name: _as_json(value) for name, value in args.items()}
    before = now if earlier is None else {name: _as_json(value) for name, value in earlier.items()}
    return [_Argument(name, now.get(name), before.get(name)) for name in now | before]


def _as_json(value: Any) -> str:
    """Keys are made text and then sorted, so that their order is no difference."""
    return json.dumps(json.loads(json.dumps(value, default=repr)), ensure_ascii=False, sort_keys=True)
