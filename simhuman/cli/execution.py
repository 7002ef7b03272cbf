"""Carries out a command: runs its plans, shows what happens, and writes the reports."""

import gc
import io
import logging
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from shlex import join
from typing import Any, NoReturn, TextIO

from simhuman._util.phrases import counted
from simhuman._util.user_code import end_process
from simhuman.endings import Stopped
from simhuman.engine.agent import Agent
from simhuman.reports.outputs import Outputs
from simhuman.reports.story import inert, printable, real_effects, redacted, shown
from simhuman.reports.terminal import Terminal
from simhuman.results import EXIT_CODES, Report
from simhuman.runner import Runner
from simhuman.runtime import debugger
from simhuman.runtime.place import Place, place
from simhuman.runtime.threads import has_lingering_work, keep_patched
from simhuman.spec.plan import Options, Plan

_LONGEST_OUTPUT = 20_000


class _Screen(io.BufferedIOBase):
    """Passes the agent's output on with its control characters spelled out, or keeps it with a search's conversation.

    It lies under a text stream, so that it also gets what is written to `sys.stdout.buffer`.
    """

    name = "<terminal>"

    def __init__(self, stream: TextIO, quiet: bool) -> None:
        self._stream, self._quiet = stream, quiet

    def write(self, data: Any) -> int:
        text = str(data, "utf-8", "backslashreplace")
        scope = (place.get() or Place()).scope
        if scope and scope.fuzzing and (self._quiet or scope.remarks.is_a_repeat) and not debugger.is_waiting():
            output = scope.remarks.output + text
            if len(output) > _LONGEST_OUTPUT:
                # A cut inside a line could leave a part of a secret, which would not be recognised.
                output = output[-_LONGEST_OUTPUT:].partition("\n")[2]
            scope.remarks.output = output
        else:
            self._stream.write(inert(printable(text)))
        return len(data)

    def writable(self) -> bool:
        return True

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """A text stream closes this when it is collected, while the agent may have put another over it."""

    def fileno(self) -> int:
        return self._stream.fileno()


def screen_output(*, quiet: bool = True) -> None:
    """Send all output through `_Screen` until the process ends, since the agent's threads and exit handlers print too.

    With `quiet`, what is written in a search's conversation is kept with that conversation.
    """
    logging.getLogger("concurrent.futures").addFilter(_is_not_about_a_stop)
    for name in ("stdout", "stderr"):
        screen: Any = _Screen(getattr(sys, name), quiet)
        stream = io.TextIOWrapper(screen, "utf-8", "backslashreplace", newline="", write_through=True)
        vars(sys).update({name: stream, f"__{name}__": stream})


def _is_not_about_a_stop(record: logging.LogRecord) -> bool:
    """A pool logs what its callbacks raise once one of several parallel nodes has been stopped."""
    error = record.exc_info[1] if record.exc_info else None
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is None


@contextmanager
def showing_progress(*, verbose: bool = False, quiet: bool = True) -> Iterator[Terminal]:
    """Enter this before the agent is imported, since its log handlers keep the stream that they find."""
    terminal = Terminal(sys.stdout, verbose=verbose)
    screen_output(quiet=quiet)
    with terminal.busy(_progress):
        debugger.listeners[:] = [terminal.stop_progress]
        screen_output(quiet=quiet)  # the spinner has put streams of its own in place, which obey escape codes
        yield terminal


def options_of(flags: Mapping[str, Any]) -> Options:
    return Options(**{field.name: flags[field.name] for field in fields(Options) if field.name in flags})


def execute(load: Callable[[], Sequence[Plan]], flags: Mapping[str, Any], *, quiet: bool = True) -> NoReturn:
    """Run the plans, report, and exit. With `quiet`, what the agent prints in a search shows only with a finding."""
    options = options_of(flags)
    outputs = Outputs(flags["json"], flags["junit"], flags["html"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with showing_progress(verbose=flags["verbose"], quiet=quiet) as terminal:
        plans = load()
        on_event = terminal.event if flags["verbose"] else None
        runner = Runner(plans, options, on_result=terminal.progress, on_finding=terminal.finding, on_event=on_event)
        terminal.total = len(runner.tasks)
        details = [line for plan in plans for line in plan.details]
        terminal.assumptions([line for plan in plans for line in plan.assumptions], details)
        keep_patched()  # until the process ends, since no thread of the agent's may ever reach a real tool
        with suppress(KeyboardInterrupt):
            runner.run()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    report = redacted(runner.report())
    try:
        failures = outputs.write(report)
    finally:
        terminal.report(report, _after_a_pass(plans, report, flags["html"]))
    for failure in failures:
        print(f"error: {shown(failure)}", file=sys.stderr)
    exit_code = report.exit_code or (EXIT_CODES["error"] if failures else 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if has_lingering_work() or runner.is_busy():
        sys.stdout.flush()
        sys.stderr.flush()
        end_process(exit_code)  # a normal exit would wait for a hung node
    gc.freeze()  # the interpreter would otherwise spend a second on collections as it exits
    sys.exit(exit_code)


def _after_a_pass(plans: Sequence[Plan], report: Report, page: str | None) -> str:
    """The step that tests what this run has not."""
    share = f"read the report: {page}" if page else "for a report to share, add: --html report.html"
    if real_effects(report):
        return share  # more conversations would have more real effects
    kinds = {result.kind for result in report.results}
    files = list(dict.fromkeys(plan.label for plan in plans if plan.label))
    flags = [plan.flags for plan in plans if plan.flags]
    # A command without the other flags would not find the same agent, or the same gates.
    needs_no_flags = len(flags) == 1 and {name for name, value in flags[0].items() if value} <= {"agent", "learned"}
    agents = [flags[0]["agent"]] if needs_no_flags else []
    if "fuzz" not in kinds and (files or agents):
        return f"search for faults that these did not meet: {join(['simhuman', 'fuzz', *(files or agents)[:1]])}"
    if agents:
        return f"keep this as a suite, and add users: {join(['simhuman', 'init', *agents])}"
    if "crowd" not in kinds and (suites := [item.suite for item in report.results if item.persona and item.suite]):
        return f"try other kinds of user: {join(['simhuman', 'run', suites[0], '--crowd', '30'])}"
    return share


def _progress() -> str:
    return counted(Agent.conversations, "conversation") + " so far" if Agent.conversations else "loading the agent"
