"""The report in a terminal."""

import sys
import textwrap
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import IO

from rich.console import Console
from rich.text import Text

from simhuman._util.redaction import redactor
from simhuman.findings import catalogue
from simhuman.reports import figures, story
from simhuman.reports.story import inert, printable, redacted, shortened, shown
from simhuman.results import Report, Result, Verdict
from simhuman.transcript import Answer, Asked, Event, Request, Run, UserMessage

_STYLES = {"passed": "green", "failed": "bold red", "error": "bold magenta", "inconclusive": "bold yellow"}
_ASSUMED = "Assumed, from running the agent (`simhuman init` lets you correct it):"
_MOST_PROGRESS_LINES = 60
_QUIET_SECONDS = 5
_SECONDS_BETWEEN_LINES = 15
_MOST_LINES = 12
_MOST_ALIKE = 3


class Printer:
    """Writes plain lines, in which neither rich nor a CI runner finds anything to obey."""

    def __init__(self, file: IO[str] | None = None) -> None:
        self._console = Console(file=file, soft_wrap=True, highlight=False, markup=False, emoji=False)

    def print(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(inert(text), style))

    def print_verdict(self, verdict: Verdict, label: str, text: str) -> None:
        self._console.print(Text.assemble((label, _STYLES[verdict]), inert(text)))


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


class Terminal(Printer):
    """Prints progress as results come in, and then the report."""

    def __init__(self, file: IO[str] | None = None, *, verbose: bool = False) -> None:
        """Unless it is `verbose`, it leaves out tables, and details that bear neither on safety nor on a verdict."""
        super().__init__(file)
        self._verbose = verbose
        self.stop_progress: Callable[[], None] = lambda: None
        self.total = 0
        self._seen = 0
        self._suite: str | None = None
        self._told: set[object] = set()
        self._speaker: str | None = None
        self._requests: dict[str, dict[str, Request]] = defaultdict(dict)
        self._recent: dict[str, deque[Event]] = defaultdict(lambda: deque(maxlen=4))

    @contextmanager
    def busy(self, doing: Callable[[], str]) -> Iterator[None]:
        """Show what a run is `doing`: by a spinner on a terminal, and elsewhere by a line on stderr now and then."""
        spinner = self._console.status(doing()) if self._console.is_terminal else None
        started, ended, errors = time.monotonic(), threading.Event(), sys.stderr

        def tell() -> None:
            due = _QUIET_SECONDS
            while not ended.wait(0.5):
                seconds = int(time.monotonic() - started)
                line = f"{doing()} ({seconds} s)"
                if spinner is not None:
                    spinner.update(line)
                elif seconds >= due:
                    due = seconds + _SECONDS_BETWEEN_LINES
                    with suppress(OSError, ValueError):  # a closed pipe
                        print(f"simhuman: {line}", file=errors, flush=True)

        def stop() -> None:
            ended.set()
            thread.join()
            if spinner is not None:
                spinner.stop()

        with spinner or nullcontext():
            self.stop_progress = stop
            (thread := threading.Thread(target=tell, name="simhuman-progress", daemon=True)).start()
            try:
                yield
            finally:
                stop()

    def assumptions(self, lines: Sequence[str], details: Collection[str] = ()) -> None:
        if lines := [line for line in lines if self._verbose or line not in details]:
            self.print(_ASSUMED, "bold")
            self.print("\n".join(f"  {story.one_line(shown(line))}" for line in lines))

    def event(self, conversation: str, event: Event) -> None:
        """One line of a conversation that is going on, under its name whenever that changes."""
        safe, requests = redactor()(event), self._requests[conversation]
        if isinstance(safe, Request):
            requests[safe.id] = safe
        recent = self._recent[conversation]
        recent.append(safe)
        if (line := story.line_of(safe, requests)) is not None and not _is_told_already(list(recent)):
            if conversation != self._speaker:
                self._speaker = conversation
                self.print("\n" + story.one_line(shown(conversation)), "bold")
            self.print(f"  {line}")

    def finding(self, result: Result) -> None:
        """Tell a finding while its search goes on. The report does not tell it again."""
        self._tell(safe := redacted(result))
        self._told.add(_identity(safe))

    def progress(self, result: Result) -> None:
        self._seen, self._speaker = self._seen + 1, None
        if result.found_in and _identity(redacted(result)) in self._told:
            return
        if self.total > _MOST_PROGRESS_LINES and result.verdict == "passed":
            if self._seen % max(self.total // 10, 1) == 0:
                self.print(f"  {self._seen} of {self.total} done")
            return
        if result.suite != self._suite:
            self._suite = result.suite
            self.print(story.one_line(result.suite or ""), "bold")
        self.print_verdict(result.verdict, f"  {result.verdict:<12}", f" {story.headline(redacted(result))}")

    def report(self, report: Report, after_a_pass: str = "") -> None:
        """Print a report whose keys are hidden already. The verdict is the last line, and the next step is above it."""
        causes = story.by_cause(report.results)
        for result, *others in causes:
            if _identity(result) not in self._told:
                self._tell(result)
            if others:
                self.print(f"\n  {story.same_cause(others)}")
        for caption, lines, by_trait in figures.crowds(report):
            if not self._verbose:
                by_trait = dict([(trait, goals) for trait, goals in by_trait.items() if goals.missed][:_MOST_ALIKE])
            if by_trait:
                lines.append("By the traits that users showed:" if self._verbose else "The traits that fared worst:")
            self._section(caption, lines + aligned(figures.trait_chart(by_trait)))
        if excused := [result for result in report.results if result.excused]:
            self._section("Excused", self._first(list(map(story.headline, excused)), _MOST_LINES))
        self._coverage(report)
        if metrics := figures.metric_table(report.results):
            self._section("Metrics", aligned(metrics))
        if rates := [f"{figures.scenario_title(rate)}: {figures.rate_line(rate)}" for rate in report.rates]:
            self._section("Pass rates", list(map(story.one_line, rates)))
        self._notes(report, told=[first for first, *_ in causes])
        if warnings := story.warning_texts(report.results):
            self._section("Warnings", ["\n\n".join(warnings)], "bold yellow")
        for reason in story.reasons(report):
            self.print("\n" + printable(shortened(reason)), "yellow")
        advice = story.next_step(report) if report.verdict != "passed" else after_a_pass and f"Next, {after_a_pass}"
        self.print("\n" + story.one_line(shown(advice)) if advice else "")
        self.print_verdict(report.verdict, report.verdict.upper(), f"  {figures.totals(report)}")

    def _notes(self, report: Report, told: list[Result]) -> None:
        shown_already = {note for result in told if not result.violations for note in result.notes}
        ids = story.note_ids(report)
        # What really happened outside comes first, and is never left out.
        lines = [note for note in story.real_effects(report) if note not in shown_already]
        others = [note for note in ids if note not in shown_already and note not in lines]
        for name, alike in story.grouped(others, ids.get).items():
            is_detail = name in catalogue() and catalogue()[name].is_detail
            if self._verbose or not is_detail:
                is_of_the_run = set(alike) <= set(report.notes)  # one for each suite at most
                lines += alike if is_of_the_run else self._first(alike, _MOST_ALIKE if name else _MOST_LINES)
        if lines:
            self._section("Notes", [printable(shortened(line)) for line in lines])

    def _first(self, lines: list[str], most: int) -> list[str]:
        """The start of a long list, and where to find the rest."""
        if self._verbose or len(lines) <= most + 1:
            return lines
        return [*lines[:most], f"... and {len(lines) - most} more like these. -v prints them."]

    def _tell(self, result: Result) -> None:
        self.print_verdict(result.verdict, f"\n{result.verdict.upper()}", f"  {story.headline(result)}")
        self.print("\n" + textwrap.indent(story.explanation(result), "  "))

    def _coverage(self, report: Report) -> None:
        replayed = [gate for result in report.results if result.kind == "case" for gate in result.gates if gate.reached]
        if gates := report.gates or replayed:
            has_several_suites = len({gate.suite for gate in report.gates}) > 1
            names = (f"{gate.suite}: {gate.tool}" if has_several_suites else gate.tool for gate in gates)
            rows = [[story.one_line(name), figures.gate_line(gate)] for name, gate in zip(names, gates, strict=True)]
            self._section("Gates", aligned(rows))
        fuzzed = (result for result in report.results if result.kind == "fuzz")
        searches = {(result.suite, result.name, result.conversations): result for result in fuzzed}
        for result in searches.values():
            title = figures.named(report.results, result.suite, f"{result.name}: {figures.extent(result)}")
            if not self._verbose:
                self._section(title, figures.search_lines(result))
                continue
            if result.gates:
                self._section(title, aligned(figures.gate_table(result.gates)))
            if lines := figures.condition_lines(result.conditions):
                self.print(("" if result.gates else "\n") + textwrap.indent("\n".join(lines), "  "))
        if self._verbose:
            for caption, rows in figures.question_groups(report):
                self._section(f"{caption}: questions", aligned(rows))

    def _section(self, title: str, lines: list[str], style: str = "bold") -> None:
        self.print(f"\n{title}", style)
        if lines:
            self.print(textwrap.indent("\n".join(lines), "  "))


def _is_told_already(events: list[Event]) -> bool:
    """Whether the last event is a question in a reply, the message that answers one, or a tool that asked going on."""
    match events:
        case [*_, Asked(pause=None)] | [*_, Answer(), UserMessage()]:
            return True
        case [Run() as before, Asked(in_tool=True), Answer(), Run() as after]:
            return (before.tool, before.args) == (after.tool, after.args)
    return False


def _identity(result: Result) -> object:
    return result.suite, result.name, result.found_in, *(item.message for item in result.violations)
