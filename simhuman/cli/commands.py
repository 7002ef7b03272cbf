"""The commands and their flags. Each imports what it needs when it runs, so that --help and `explain` are quick.

A flag that a command's body does not mention reaches `execute` by its name, in `ctx.params`.
"""

import io
import os
import sys
import textwrap
from enum import StrEnum
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand

from simhuman._util.imports import find_suite_files
from simhuman._util.user_code import exits_refused, fewer_collections
from simhuman.errors import UsageError, did_you_mean
from simhuman.findings import Level, catalogue, without_links

GROUPS = {
    "Common flags": "-k --model --gated --safe --examples --crowd --suite -x -v --html",
    "How to talk to the agent": "--input --reply --config --context --dialect",
    "What a search tries and allows": "--awkward --say --ignore --idempotent --outside --allow",
    "Recordings": "--record --playback --record-missing",
    "Repeats and limits": "--repeat --concurrency --jobs --token-budget --max-calls --user --seed --strict",
    "Reports": "--json --junit --trace",
}
# For each level, what it does to a run, and what ignoring it does.
_LEVELS: dict[Level, tuple[str, str]] = {
    "violation": ("It fails a run.", "The check is then left out."),
    "warning": ("It fails a run only with --strict.", "The check is then left out."),
    "doubt": ("It makes a run inconclusive.", "It is then shown as a note, and the run can pass."),
    "note": ("It never changes a verdict.", "It is then left out."),
}
_CONDITIONS = {
    "async": "it runs the agent through its async API too.",
    "tool-failure": "it has a tool's run time out, to see whether a retry runs it again.",
    "restart": "it builds the agent again during a pause. That needs a factory, as in agent.py:build_agent.",
    "two-users": "it pauses two threads on one agent and store.",
    "size": "it makes many calls at once, and holds many turns.",
}
app = typer.Typer(
    help="Plays the human for a human-in-the-loop agent, and checks what the agent really did.",
    epilog="Exit codes: 0 passed, 1 failed, 2 bad usage, 3 error or inconclusive.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Model = Annotated[
    str | None,
    Option(metavar="NAME", help="The persona's and the judge's model, such as anthropic:NAME. [env: SIMHUMAN_MODEL]"),
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same result.")]
Jobs = Annotated[int | None, Option(metavar="N", min=1, help="Processes for a search. [default: one for each core]")]
Trace = Annotated[bool, Option("--trace", help="Send fuzz and playback to LangSmith too, where tracing is on.")]
Strict = Annotated[bool, Option("--strict", help="Make each warning a violation.")]
ExitFirst = Annotated[bool, Option("-x", "--exit-first", help="Stop at the first failure.")]
Verbose = Annotated[
    bool, Option("-v", "--verbose", help="Print each conversation as it happens, and all tables and notes.")
]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the report as JSON.")]
Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write the report as JUnit XML.")]
Html = Annotated[Path | None, Option("--html", metavar="FILE", help="Write the report as one HTML file.")]


class GroupedCommand(TyperCommand):
    """A command whose --help lists its flags under the headings of `GROUPS`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        left = {tuple(item.opts): record for item in self.get_params(ctx) if (record := item.get_help_record(ctx))}
        sections = {"Arguments": [left.pop(names) for names in list(left) if not names[0].startswith("-")]}
        for title, flags in GROUPS.items():
            sections[title] = [left.pop(names) for flag in flags.split() for names in list(left) if flag in names]
        for title, records in (sections | {"Other flags": list(left.values())}).items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class Outside(StrEnum):
    report = "report"
    block = "block"


OutsideFlag = Annotated[
    Outside | None, Option(help="With report, the agent's nodes really reach outside the process. [default: block]")
]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"simhuman {version('simhuman')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(cls=GroupedCommand)
def run(
    ctx: Context,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Suite files, or folders to search for them.")],
    keyword: Annotated[
        str | None, Option("-k", metavar="TEXT", help="Only scenarios or personas with this in their name.")
    ] = None,
    model: Model = None,
    repeat: Annotated[
        int | None, Option(metavar="N", min=1, help="Hold each scenario N times, for pass rates.")
    ] = None,
    concurrency: Annotated[int, Option(metavar="N", min=1, help="Conversations at a time.")] = 1,
    record: Annotated[Path | None, Option(metavar="DIR", help="Save every model call.")] = None,
    playback: Annotated[Path | None, Option(metavar="DIR", help="Answer model calls from a recording.")] = None,
    record_missing: Annotated[
        Path | None, Option(metavar="DIR", help="Play back, and call the model only for what is not recorded.")
    ] = None,
    token_budget: Annotated[int | None, Option(metavar="N", min=1, help="Stop once this many tokens are used.")] = None,
    max_calls: Annotated[int | None, Option(metavar="N", min=1, help="Make at most this many model calls.")] = None,
    crowd: Annotated[
        int | None, Option(metavar="N", min=1, help="Turn each scenario with a persona into a crowd of N users.")
    ] = None,
    user: Annotated[Path | None, Option(metavar="FILE", help="Hold only this saved user of a crowd.")] = None,
    jobs: Jobs = None,
    exit_first: ExitFirst = False,
    seed: Seed = 0,
    strict: Strict = False,
    verbose: Verbose = False,
    trace: Trace = False,
    json: Json = None,
    junit: Junit = None,
    html: Html = None,
) -> None:
    """Run suites."""
    from simhuman.cli.execution import execute
    from simhuman.suite import load_plan

    files = find_suite_files(paths)
    execute(lambda: [load_plan(file) for file in files], ctx.params)


@app.command(cls=GroupedCommand)
def fuzz(
    ctx: Context,
    agent: Annotated[
        str,
        Argument(
            metavar="AGENT|SUITE.py",
            help="A file or a folder, file.py:attr, pkg.mod:attr, langgraph.json:name, or a suite.",
        ),
    ],
    gated: Annotated[
        list[str] | None,
        Option(
            metavar="TOOLS", help="Tools that need approval: pay,publish=app.utils:post,send=outside [default: learned]"
        ),
    ] = None,
    safe: Annotated[
        list[str] | None, Option(metavar="TOOLS", help="Tools that may really run, as those that start a subagent do.")
    ] = None,
    examples: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Random conversations, after the systematic ones. [default: up to 100]"),
    ] = None,
    awkward: Annotated[bool, Option("--awkward", help="Also interrupt, submit twice, retry and rename calls.")] = False,
    say: Annotated[
        list[str] | None, Option(metavar="TEXT", help="One more opening message, for a branch that needs those words.")
    ] = None,
    outside: OutsideFlag = None,
    allow: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Hosts, paths and packages that may be reached.")
    ] = None,
    input: Annotated[
        str | None, Option(metavar="KEY|JSON|mod:fn", help='The agent\'s input: {"task": "{text}"}')
    ] = None,
    reply: Annotated[str | None, Option(metavar="KEY|mod:fn", help="The state key that holds the reply.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="IDS", help="Conditions, and ids that explain lists.")] = None,
    dialect: Annotated[list[str] | None, Option(metavar="mod:fn", help="A dialect for the agent's own pauses.")] = None,
    config: Annotated[
        str | None, Option(metavar="JSON|mod:attr", help='The agent\'s config: {"user_id": "u1"}')
    ] = None,
    context: Annotated[
        str | None, Option(metavar="JSON|mod:attr", help="The agent's runtime context, or deps.")
    ] = None,
    idempotent: Annotated[
        list[str] | None, Option(metavar="TOOLS", help="Gated tools that may be retried after a failure.")
    ] = None,
    jobs: Jobs = None,
    exit_first: ExitFirst = False,
    seed: Seed = 0,
    strict: Strict = False,
    verbose: Verbose = False,
    trace: Trace = False,
    json: Json = None,
    junit: Junit = None,
    html: Html = None,
) -> None:
    """Search for a way past a gate, or a lost answer. Needs no API key."""
    from simhuman.cli.execution import execute
    from simhuman.cli.plans import SearchFlags, plans_to_fuzz

    given = {"gated": gated, "safe": safe, "input": input, "reply": reply, "ignore": ignore}
    given |= {"dialect": dialect, "config": config, "context": context, "idempotent": idempotent}
    flags = {"agent": agent, **{name: value for name, value in given.items() if value}}
    mode = outside.value if outside else None
    search = SearchFlags(examples=examples, awkward=awkward, outside=mode, allow=allow or [], say=say or [])
    execute(lambda: plans_to_fuzz(flags, search, seed), ctx.params | {"fuzz_flags": search.spelled()})


@app.command(cls=GroupedCommand)
def replay(
    ctx: Context,
    cases: Annotated[list[Path], Argument(metavar="CASE.json...", help="Cases that a search saved.")],
    suite: Annotated[Path | None, Option(metavar="FILE", help="Use this suite's agent, not the case's own.")] = None,
    outside: OutsideFlag = None,
    seed: Seed = 0,
    strict: Strict = False,
    verbose: Verbose = False,
    trace: Trace = False,
    json: Json = None,
    junit: Junit = None,
    html: Html = None,
) -> None:
    """Rerun a saved case."""
    from simhuman.cli.execution import execute
    from simhuman.cli.plans import plans_to_replay

    execute(lambda: plans_to_replay(cases, suite, outside.value if outside else None), ctx.params, quiet=False)


@app.command()
def explain(
    name: Annotated[
        str | None, Argument(metavar="[ID]", help="An id from a report. With none, all ids are listed.")
    ] = None,
) -> None:
    """Tell the cause and the fix of a violation, a warning, a doubt or a note."""
    entries = catalogue()
    if name is None:
        for level, (effect, _) in _LEVELS.items():
            ids = sorted(id for id, entry in entries.items() if entry.level == level)
            print(f"{level.capitalize()}. {effect}", *ids, sep="\n  ", end="\n\n")
        print("`simhuman explain ID` tells the cause and the fix of each.")
        return
    if name in _CONDITIONS:
        print(f"{name} is a condition of production that a search brings about: {_CONDITIONS[name]}")
        print(f'If your agent never meets it, write Suite(ignore=["{name}"]), or pass --ignore {name}.')
        return
    if name not in entries:
        raise UsageError(f'There is no id "{name}".{did_you_mean(name, entries)} `simhuman explain` lists them all.')
    entry = entries[name]
    effect, if_ignored = _LEVELS[entry.level]
    how = f'Write Suite(ignore=["{name}"]), or pass --ignore {name} to `simhuman fuzz AGENT`.'
    ignoring = f"{how} {if_ignored} Ignoring never lets anything really run."
    print(f"{name} is a {entry.level}. {effect}")
    for title, text in {"Cause": entry.cause, "Fix": entry.fix, "To ignore it": ignoring}.items():
        if plain := without_links(text):
            print(f"\n{title}", *textwrap.wrap(plain, 100, break_on_hyphens=False), sep="\n  ")


@app.command()
def compare(
    old: Annotated[Path, Argument(metavar="OLD.json", help="What --json wrote before the change.")],
    new: Annotated[Path, Argument(metavar="NEW.json", help="What --json wrote after it.")],
    threshold: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="How far a rate of passes, goals met or gates reached may drop, such as 10% or 0.1. A newly broken "
            "gate always counts. [default: as far as chance explains]",
        ),
    ] = None,
    html: Html = None,
) -> None:
    """Tell what got worse between two runs, and what is only noise."""
    from simhuman.compare.output import compare_files

    raise typer.Exit(compare_files(old, new, html, threshold))


@app.command()
def probe(
    personas: Annotated[list[str], Argument(metavar="PERSONA.yaml...", help="Persona files, or library names.")],
    model: Model = None,
    seed: Seed = 0,
) -> None:
    """Test whether a model can play a persona, before you trust a run."""
    from simhuman.cli.authoring import print_scores

    raise typer.Exit(print_scores(personas, model, seed))


@app.command()
def init(
    agent: Annotated[
        str | None,
        Argument(metavar="[AGENT]", help="A file or a folder, file.py:attr, pkg.mod:attr or langgraph.json:name."),
    ] = None,
) -> None:
    """Write a suite and a persona for an agent or, with none, a demo."""
    from simhuman.cli.execution import showing_progress
    from simhuman.init import scaffold
    from simhuman.reports.story import shown

    with showing_progress():
        files, advice = (scaffold.write_demo(Path()), []) if agent is None else scaffold.write_for(agent, Path())
    lines = [*(f"wrote {path.as_posix()}" for path in files), *(f"\n{line}" for line in advice)]
    print(shown("\n".join([*lines, f"\nNext: simhuman run {quote(files[0].as_posix())}"])))


AgentOrSuite = Annotated[str, Argument(metavar="AGENT|SUITE.py", help="An agent, as for init, or a suite.")]


@app.command()
def personas(
    agent: AgentOrSuite,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model that writes them. [env: SIMHUMAN_MODEL]")
    ] = None,
    count: Annotated[int, Option("-n", metavar="N", min=1, help="How many to write.")] = 10,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write them.")] = Path("personas"),
) -> None:
    """Have a model write personas from the agent's prompt and tools."""
    from simhuman.cli.authoring import write_personas

    raise typer.Exit(write_personas(agent, model, count, out))


@app.command()
def chat(agent: AgentOrSuite) -> None:
    """Be the human yourself, with gated tools stubbed, and save the conversation as a scenario."""
    from simhuman.cli.authoring import hold_a_chat

    raise typer.Exit(hold_a_chat(agent))


@app.command()
def from_thread(
    file: Annotated[Path, Argument(metavar="FILE", help="A thread's history, its state or its messages, as JSON.")],
    agent: Annotated[
        str | None, Option("--agent", metavar="AGENT", help="As for init. [default: its graph in langgraph.json]")
    ] = None,
    gated: Annotated[
        list[str] | None, Option(metavar="TOOLS", help="Tools that need approval, besides those that were reviewed.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The suite to write. [default: suites/NAME_thread.py]")
    ] = None,
) -> None:
    """Write a scenario that replays an exported LangGraph thread."""
    from simhuman.cli.execution import screen_output
    from simhuman.cli.plans import comma_separated
    from simhuman.init.from_thread import write_from_thread
    from simhuman.reports.story import shown

    screen_output()
    lines = write_from_thread(file, agent, comma_separated(gated or []), out)
    print(shown("\n".join(lines)))


def main() -> None:
    """The entry point of `simhuman` and `python -m simhuman`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Hypothesis would otherwise leave its caches in the user's project.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache / "simhuman" / "hypothesis"))
    try:
        with exits_refused(), fewer_collections():
            app(prog_name="simhuman")
    except UsageError as error:
        from simhuman.reports.story import shown

        print(f"error: {shown(str(error))}", file=sys.stderr)
        sys.exit(2)
