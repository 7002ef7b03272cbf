"""Runs a suite's `Fuzz` and `Case` entries."""

from shlex import join

from simhuman._util.imports import shown_path
from simhuman._util.redaction import redactor
from simhuman.errors import UsageError
from simhuman.fuzz.player import Player
from simhuman.fuzz.search import Search
from simhuman.play.agent import Agent
from simhuman.results import Result
from simhuman.spec.options import Options
from simhuman.spec.plan import Plan
from simhuman.spec.saved_cases import SavedCase
from simhuman.spec.scenarios import Case, Fuzz
from simhuman.spec.script import Script


def search(agent: Agent, plan: Plan, entry: Fuzz, options: Options) -> list[Result]:
    def save(result: Result, script: Script) -> None:
        violation = result.violations[0]
        message = redactor()(violation.message)
        case = SavedCase(check=violation.check, message=message, suite=plan.label, flags=plan.flags, script=script)
        case.start_of = entry.name if entry.start else None
        try:
            result.case = case.save().as_posix()
            result.rerun = join(["simhuman", "replay", result.case])
        except UsageError as error:
            result.notes.append(f"The case was not saved: {error}")

    return Search(Player(agent, options.seed, trace=options.trace, start=entry.start), entry, options.seed).run(save)


def replay(agent: Agent, plan: Plan, entry: Case, options: Options) -> Result:
    name = entry.saved.start_of
    if name is not None and name not in plan.starts:
        raise UsageError(f'{entry.path} begins at the start= of Fuzz("{name}"), which the suite no longer has.')
    player = Player(agent, options.seed, trace=options.trace, start=plan.starts.get(name or ""))
    result = play_script(player, entry.saved.script, entry.name, strict=True)
    result.case = shown_path(entry.path)
    return result


def play_script(player: Player, script: Script, name: str, *, strict: bool) -> Result:
    """A `strict` play is inconclusive unless the agent still lets the model make the script's calls."""
    played = player.play(script)
    stop, events = played.transcript.stop, played.transcript.events
    played.doubts += player.agent.unknown_gates() if stop is None else []
    if strict and not played.violations and not played.errors:
        made = {call.tool for event in events if event.type == "model" for call in event.calls}
        played.doubts += [
            f'No model was offered "{tool}", so this case no longer tests what it did. Search again, or delete it.'
            for tool in sorted({call.tool for call in script.calls()} - made)
        ]
        played.doubts += [stop.message] if stop is not None and stop.reason == "dead-end" else []
    return played.result(name, kind="case")
