"""Carries out `simhuman personas` and `simhuman chat`."""

import sys
from pathlib import Path
from shlex import quote

from simhuman._util.imports import shown_path
from simhuman.cli.execution import showing_progress
from simhuman.errors import ModelUnreachable, UsageError
from simhuman.human.llm.models import chat_model
from simhuman.init import chat, personas, subject
from simhuman.reports import story
from simhuman.reports.terminal import Terminal
from simhuman.results import EXIT_CODES
from simhuman.runtime.threads import keep_patched


def _load(agent: str) -> subject.Subject:
    keep_patched()  # no thread that the agent starts may ever reach a real tool
    with showing_progress(Terminal(sys.stdout)):
        return subject.load(agent, Path.cwd())


def write_personas(agent: str, model_name: str | None, count: int, folder: Path) -> int:
    if model_name is None:
        raise UsageError("A model writes the personas. Name one with --model NAME, or in SIMHUMAN_MODEL.")
    model, written = chat_model(model_name), 0
    try:
        for outcome in personas.write_personas(_load(agent).plan, model, count, folder):
            written += isinstance(outcome, Path)
            print(story.shown(f"wrote {outcome.as_posix()}" if isinstance(outcome, Path) else f"ERROR  {outcome}"))
    except ModelUnreachable as error:
        print(story.shown(f"ERROR  {error}"))
    if written:
        print("\nNext: read them, and list them in a suite as Crowd(persona=[...]).")
    return EXIT_CODES["passed" if written == count else "error"]


def hold_a_chat(agent: str) -> int:
    loaded = _load(agent)
    gates = ", ".join(loaded.plan.target.gates) or "nothing"
    print(story.shown(f"Gated and stubbed: {gates}. The agent calls its own model. /quit or Ctrl+D ends the chat.\n"))
    result, path = chat.chat(loaded, Path.cwd())
    lines = [*story.reasons(result), f"{result.verdict.upper()}  {story.broken_checks(result)}".strip()]
    if path is not None:
        lines += [f"wrote {shown_path(path)}", f"Next: simhuman run {quote(shown_path(path))}"]
    print(story.shown("\n" + "\n".join(lines)))
    return EXIT_CODES[result.verdict]
