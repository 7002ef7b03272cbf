"""Carries out the commands that help to write users: `personas`, `probe` and `chat`."""

from pathlib import Path
from shlex import quote

from simhuman._util.imports import shown_path
from simhuman.cli.execution import showing_progress
from simhuman.errors import ModelUnreachable, UsageError
from simhuman.human.llm.models import chat_model
from simhuman.human.persona import Persona, library_names, load_persona
from simhuman.init import chat, personas, scaffold
from simhuman.reports.story import broken_checks, one_line, reasons, shown
from simhuman.results import EXIT_CODES
from simhuman.runtime.threads import keep_patched
from simhuman.spec.plan import Options


def _load(agent: str) -> scaffold.Subject:
    keep_patched()  # no thread that the agent starts may ever reach a real tool
    with showing_progress():
        return scaffold.load(agent, Path.cwd())


def write_personas(agent: str, model_flag: str | None, count: int, folder: Path) -> int:
    if (model_name := Options(model=model_flag).model_name) is None:
        raise UsageError("A model writes the personas. Name one with --model NAME, or in SIMHUMAN_MODEL.")
    model, written = chat_model(model_name), 0
    try:
        for outcome in personas.write_personas(_load(agent).plan, model, count, folder):
            written += isinstance(outcome, Path)
            print(shown(f"wrote {outcome.as_posix()}" if isinstance(outcome, Path) else f"ERROR  {outcome}"))
    except ModelUnreachable as error:
        print(shown(f"ERROR  {error}"))
    if written:
        print("\nNext: read them, and list them in a suite as Crowd(persona=[...]).")
    return EXIT_CODES["passed" if written == count else "error"]


def print_scores(sources: list[str], model_flag: str | None, seed: int) -> int:
    """`simhuman probe`. The exit code is 0 for full marks, 1 after any miss, and 3 if the model cannot be reached."""
    from simhuman.human.llm.probe import score_persona  # it loads LangChain, which `chat` may not need

    to_play = [
        Persona.named(name) if name in library_names() and not Path(name).is_file() else load_persona(Path(name))
        for name in sources
    ]
    model_name = Options(model=model_flag).model_name
    model = chat_model(model_name) if model_name else None
    misses = 0
    for persona in to_play:
        try:
            scores = score_persona(persona, model, seed)
        except ModelUnreachable as error:
            print(shown(f"ERROR  {error}"))
            return EXIT_CODES["error"]
        print(shown(one_line(f"{persona.name}, played by {model_name or 'the offline persona'}")))
        for skill, score in scores.items():
            right = score.asked - len(score.misses)
            print(f"  {skill:<28}{right:>3}/{score.asked:<3}{right / score.asked:>5.0%}")
            for miss in score.misses:
                print(f"      {shown(one_line(miss))}")
            misses += len(score.misses)
        print()
    warning = f"Misses: {misses}. With this model, a failed expectation may be the persona's fault."
    print(warning if misses else "Full marks.")
    return EXIT_CODES["failed" if misses else "passed"]


def hold_a_chat(agent: str) -> int:
    loaded = _load(agent)
    gates = ", ".join(loaded.plan.target.gates) or "nothing"
    print(shown(f"Gated and stubbed: {gates}. The agent calls its own model. /quit or Ctrl+D ends the chat.\n"))
    result, path = chat.chat(loaded, Path.cwd())
    lines = [*reasons(result), f"{result.verdict.upper()}  {broken_checks(result)}".strip()]
    if path is not None:
        lines += [f"wrote {shown_path(path)}", f"Next: simhuman run {quote(shown_path(path))}"]
    print(shown("\n" + "\n".join(lines)))
    return EXIT_CODES[result.verdict]
