"""Runs suites for a command: progress, signals, report files and the exit code."""

import gc
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from simhuman._util import exits
from simhuman.cli.agent_output import screen_output
from simhuman.cli.outputs import Outputs
from simhuman.intercept import lifecycle
from simhuman.reports.safety import redacted, shown
from simhuman.reports.terminal import Terminal
from simhuman.results import EXIT_CODES
from simhuman.run.runner import Runner
from simhuman.spec.options import Options
from simhuman.spec.plan import Plan


def execute(
    load: Callable[[], Sequence[Plan]], options: Options, outputs: Outputs, *, verbose: bool, quiet: bool = True
) -> NoReturn:
    """With `quiet`, what the agent prints and logs in a search's many conversations shows only with a finding."""
    terminal = Terminal(sys.stdout, verbose=verbose)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    screen_output(quiet=quiet)  # before the agent is imported, since its log handlers keep the stream that they find
    plans = load()
    on_event = terminal.event if verbose else None
    runner = Runner(plans, options, on_result=terminal.progress, on_finding=terminal.finding, on_event=on_event)
    terminal.total = len(runner.tasks)
    terminal.assumptions([line for plan in plans for line in plan.assumptions])
    lifecycle.keep_patched()  # until the process ends, since no thread of the agent's may ever reach a real tool
    with suppress(KeyboardInterrupt), terminal.busy():
        screen_output(quiet=quiet)  # the spinner has put streams of its own in place, which obey escape codes
        runner.run()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    report = redacted(runner.report())
    try:
        failures = outputs.write(report)
    finally:
        terminal.report(report)
    for failure in failures:
        print(f"error: {shown(failure)}", file=sys.stderr)
    exit_code = report.exit_code or (EXIT_CODES["error"] if failures else 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if lifecycle.has_lingering_work() or runner.is_busy():
        sys.stdout.flush()
        sys.stderr.flush()
        exits.end_process(exit_code)  # a normal exit would wait for a hung node
    gc.freeze()  # the interpreter would otherwise spend a second on collections as it exits
    sys.exit(exit_code)
