"""The commands and their flags."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from simhuman.errors import UsageError

app = typer.Typer(
    help="Plays the human for a human-in-the-loop LangGraph agent, and checks what the agent really did.",
    epilog="Exit codes: 0 passed, 1 failed, 2 bad usage, 3 error or inconclusive.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[str | None, Option(metavar="NAME", help="The persona's and the judge's model. [env: SIMHUMAN_MODEL]")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same result.")]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the report as JSON.")]


@app.callback()
def _group() -> None:
    pass


@app.command()
def run(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Suite files, or folders to search for them.")],
    keyword: Annotated[
        str | None, Option("-k", metavar="TEXT", help="Only scenarios or personas with this in their name.")
    ] = None,
    model: Model = None,
    seed: Seed = 0,
    json: Json = None,
) -> None:
    """Run suites."""
    from simhuman.cli.execution import Outputs, execute
    from simhuman.options import Options
    from simhuman.suite_files import find_suite_files, load_plan

    files = find_suite_files(paths)
    execute(
        lambda: [load_plan(file) for file in files], Options(keyword=keyword, model=model, seed=seed), Outputs(json)
    )


def main() -> None:
    """The entry point of `simhuman` and `python -m simhuman`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="simhuman")
    except UsageError as error:
        from simhuman.redaction import redactor
        from simhuman.reports.safety import printable

        print(f"error: {printable(redactor()(str(error)))}", file=sys.stderr)
        sys.exit(2)
