"""Runs a suite's `Fuzz` and `Case` entries."""

import re
from collections.abc import Callable
from shlex import join

from simhuman._util.imports import shown_path
from simhuman.checks import CHECKS, COMPARED_CHECKS, COMPARED_WARNINGS
from simhuman.errors import UsageError
from simhuman.fuzz.answers.places import AskingPlaces
from simhuman.fuzz.conditions.telling import with_cause
from simhuman.fuzz.player import Player
from simhuman.fuzz.search import Search
from simhuman.fuzz.stale_cases import places_of, why_stale
from simhuman.play.agent import Agent
from simhuman.play.holders import Holders
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Blocked
from simhuman.results import Result, Violation
from simhuman.spec.options import Options
from simhuman.spec.outside import Outside
from simhuman.spec.plan import Plan
from simhuman.spec.saved_cases import SavedCase
from simhuman.spec.scenarios import Case, Fuzz
from simhuman.spec.script import Script


def search(agent: Agent, plan: Plan, entry: Fuzz, options: Options, tell: Callable[[Result], None]) -> Search:
    def save(result: Result, script: Script, played: Outcome) -> None:
        result.violations = [_with_caveat(item, script, plan) for item in result.violations]
        violation = result.violations[0]
        case = SavedCase(check=violation.check, suite=plan.label, flags=plan.flags, tool=violation.tool, script=script)
        case.message, case.start_of = violation.message, entry.name if entry.start else None
        case.outside, case.allow = played.scope.outside, list(entry.outside.allow)
        case.proposed_at = places_of(script, played)
        opt_out = ["--outside", "report"] if case.outside == "report" else []
        try:
            result.case = case.save().as_posix()
            result.rerun = join(["simhuman", "replay", result.case, *opt_out, *options.replay_flags()])
        except UsageError as error:
            result.notes.append(f"The case was not saved: {error}")

    player = Player(agent, options.seed, entry.outside, trace=options.trace, start=entry.start)
    return Search(player, entry, options, save, tell, is_learned=plan.is_learned)


def replay(agent: Agent, plan: Plan, entry: Case, options: Options) -> Result:
    saved, name = entry.saved.restored(), entry.saved.start_of
    if name is not None and name not in plan.starts:
        raise UsageError(f'{entry.path} begins at the start= of Fuzz("{name}"), which the suite no longer has.')
    # A case cannot turn the guard off. An old one says "report" although nobody chose that.
    outside = Outside("block" if saved.outside == "block" else plan.outside.mode, (*saved.allow, *plan.outside.allow))
    player = Player(agent, options.seed, outside, trace=options.trace, start=plan.starts.get(name or ""))
    played = play_script(player, saved.script)
    if saved.check in (*COMPARED_CHECKS, *COMPARED_WARNINGS, "repeated-question") and not played.violations:
        played = played if saved.script.conditions else _with_answers_compared(player, saved, played)
    if saved.check not in CHECKS:
        played.violations += [warning for warning in played.warnings if warning.check == saved.check]
        played.warnings = [warning for warning in played.warnings if warning.check != saved.check]
    if any(violation.check == saved.check for violation in played.violations):
        played.violations = [with_cause(violation, played.transcript) for violation in played.violations]
    if not played.violations and not played.errors and not isinstance(played.ending, Blocked):
        played.doubts += why_stale(saved, played, player.pools)
    played.remarks.notes |= dict.fromkeys(
        f"In a saved case: {note}" for note in Holders(agent, played.remarks.visits).notes()
    )
    return played.result(entry.name, kind="case", case=shown_path(entry.path))


def _with_answers_compared(player: Player, saved: SavedCase, played: Outcome) -> Outcome:
    places = AskingPlaces(player, take=lambda script, played: None)
    for _, finding in places.compare_in(saved.script):
        if finding.violation.check == saved.check:
            finding.played.violations.append(finding.violation)
            return finding.played
    if saved.check != "repeated-question":
        played.doubts += [row.note for row in places.rows if row.note]
        played.doubts += [] if places.rows else ["No question was asked, so this case no longer tests what it did."]
    return played


def play_script(player: Player, script: Script) -> Outcome:
    played = player.play(script)
    played.doubts += player.agent.unknown_gates() if played.ending is None else []
    played.doubts += [played.ending.message] if isinstance(played.ending, Blocked) and not played.doubts else []
    return played


def _with_caveat(violation: Violation, script: Script, plan: Plan) -> Violation:
    """Says where a finding rests on what was learned."""
    learned, caveat = (plan.flags or {}).get("learned"), None
    if learned is not None and violation.check == "agent-crash":
        is_guessed = any(learned.get(name) for name in ("input", "config", "context"))
        if is_guessed or re.search("KeyError|NoneType|configur", violation.message):
            caveat = "The input was a guess, and may have caused this. Give yours with --input, --config or --context."
    elif learned is not None and len(script.turns) > 1 and "messages" not in learned.get("input", ["messages"]):
        caveat = "This takes a second run on the same thread, which your client may never start."
    elif learned is not None and violation.check == "unapproved-run" and len(list(script.calls())) < 2:
        caveat = f'"{violation.tool}" is gated since it is reviewed elsewhere. To exempt this call, use Gate(when=...).'
    return violation.model_copy(update={"hint": " ".join(filter(None, [violation.hint, caveat])) or None})
