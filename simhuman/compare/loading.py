"""Reads a report that `--json` wrote."""

from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

from pydantic import ValidationError

from simhuman._util.files import REPORT, read_versioned
from simhuman.errors import UsageError
from simhuman.reports.safety import redacted
from simhuman.results import Report

_FIX = "Name a file that `simhuman run --json FILE` wrote."


def load_report(path: Path) -> Report:
    """Secrets are hidden again, since the run that wrote it may not have known them."""
    data = read_versioned(path, REPORT, version=Report.model_fields["version"].default)
    if "script" in data:
        fix = f"Run `simhuman replay {quote(str(path))} --json FILE` to get one."
        raise UsageError(f"{path} is a saved case, not a report. {fix}")
    _drop_null_metrics(data)
    try:
        report = Report.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, ".".join(map(str, first["loc"])), first["msg"]) from error
    for number, result in enumerate(report.results):
        requests = {request.id for request in result.transcript.requests}
        if any(decision.request_id not in requests for decision in result.transcript.decisions):
            raise _damaged(path, f"results.{number}.events", "A decision has no request")
    return redacted(report)


def _drop_null_metrics(data: dict[str, Any]) -> None:
    """A metric that was NaN or infinite is written as null."""
    with suppress(AttributeError, KeyError, TypeError):  # validation names what is wrong
        for result in data["results"]:
            result["metrics"] = {name: value for name, value in result.get("metrics", {}).items() if value is not None}


def _damaged(path: Path, place: str, fault: str) -> UsageError:
    return UsageError(f'{path} cannot be read as a report, at "{place}": {fault}. {_FIX}')
