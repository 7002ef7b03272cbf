"""Runs suites for a command: progress, signals, report files and the exit code."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TextIO

from simhuman._util.files import write_atomically
from simhuman.errors import UsageError
from simhuman.intercept import lifecycle
from simhuman.intercept.attribution import Place, place
from simhuman.reports import html, job_summary, junit
from simhuman.reports.safety import redacted
from simhuman.reports.terminal import Terminal
from simhuman.results import Report
from simhuman.run.runner import Runner
from simhuman.spec.options import Options
from simhuman.spec.plan import Plan


@dataclass
class Outputs:
    """Where the report files go. The paths are checked before the run, so that no result is lost to a typo."""

    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None

    def __post_init__(self) -> None:
        for name, path in vars(self).items():
            if path is not None:
                setattr(self, name, path.absolute())  # the agent may change the working directory
                nearest = next(folder for folder in path.absolute().parents if folder.exists())
                if path.is_dir() or not nearest.is_dir() or not os.access(path if path.exists() else nearest, os.W_OK):
                    fix = "Name a file in a folder that you can write to."
                    raise UsageError(f"--{name} {path} cannot be written. {fix}")

    def write(self, report: Report) -> None:
        if self.json:
            write_atomically(self.json, report.model_dump_json(indent=2) + "\n")
        if self.junit:
            write_atomically(self.junit, junit.render(report))
        if self.html:
            write_atomically(self.html, html.render(report))
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            # Other steps write here too, and a job must not fail for want of its summary.
            with suppress(OSError), open(summary, "a", encoding="utf-8") as file:
                file.write(job_summary.render(report))


class _Quiet:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        scope = (place.get() or Place()).scope
        return len(text) if scope is not None and scope.fuzzing else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def execute(load: Callable[[], Sequence[Plan]], options: Options, outputs: Outputs, *, quiet: bool = True) -> NoReturn:
    """With `quiet`, what the agent prints in a search's hundreds of conversations is dropped."""
    terminal = Terminal(sys.stdout)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runner = Runner(load(), options, on_result=terminal.progress)
    terminal.total = len(runner.tasks)
    lifecycle.keep_patched()  # until the process ends, since no thread of the agent's may ever reach a real tool
    with suppress(KeyboardInterrupt), terminal.busy(), redirect_stdout(_Quiet(sys.stdout) if quiet else sys.stdout):
        runner.run()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    report = redacted(runner.report())
    try:
        outputs.write(report)
    finally:
        terminal.report(report)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if lifecycle.has_lingering_work():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(report.exit_code)  # a normal exit would wait for a hung node
    sys.exit(report.exit_code)
