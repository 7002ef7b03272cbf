"""Saves a finding as a case, plays one again, and says when it no longer fits the agent."""

import re
from collections.abc import Iterator, Mapping
from shlex import join
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.secrets import MARK
from simhuman.checks import CHECKS, COMPARED_CHECKS, COMPARED_WARNINGS
from simhuman.endings import Blocked, CutByCondition, DeadEnd, StoppedAtEffect
from simhuman.engine.agent import Agent
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.engine.outcome import Outcome
from simhuman.errors import UsageError
from simhuman.findings import Remark, remark
from simhuman.results import Result, Violation, add_note
from simhuman.search.arguments import ArgumentPools
from simhuman.search.asking import AskingPlaces
from simhuman.search.conditions import with_cause
from simhuman.search.player import Player
from simhuman.spec.plan import Options, Plan
from simhuman.spec.scenarios import Case, Fuzz, SavedCase
from simhuman.spec.script import FREE_TEXT, PREFACE, Script
from simhuman.spec.target import Outside
from simhuman.transcript import Disruption

_MOST_REPEATS = 20


def save_case(plan: Plan, entry: Fuzz, options: Options, result: Result, script: Script, played: Outcome) -> None:
    """Write the case of a search's finding, and put its path and its command into the result."""
    if plan.flags and "learned" in plan.flags:
        result.violations = [_with_caveat(item, script, plan.flags) for item in result.violations]
    violation = result.violations[0]
    case = SavedCase(check=violation.check, suite=plan.label, flags=plan.flags, tool=violation.tool, script=script)
    case.message, case.start_of = violation.message, entry.name if entry.start else None
    case.outside, case.allow = played.scope.outside, list(entry.outside.allow)
    case.proposed_at = _places_of(script, played)
    opt_out = ["--outside", "report"] if case.outside == "report" else []
    try:
        result.case = case.save().as_posix()
        result.rerun = join(["simhuman", "replay", result.case, *opt_out, *options.replay_flags()])
    except UsageError as error:
        add_note(result, remark("case-not-saved", error=error))


def _with_caveat(violation: Violation, script: Script, flags: Mapping[str, Any]) -> Violation:
    """Says where a finding rests on what was learned."""
    learned = flags["learned"]
    is_input_guessed = any(learned.get(name) for name in ("input", "config", "context"))
    if violation.check == "agent-crash" and is_input_guessed:
        caveat = "The input was a guess, and may have caused this. Give yours with --input, --config or --context."
    elif violation.check == "agent-crash" and re.search("KeyError|NoneType|configur", violation.message):
        caveat = "If your client sends more than messages, give that with --input, --config or --context."
    elif violation.check == "unapproved-run" and len(list(script.calls())) < 2 and not flags.get("gated"):
        caveat = (
            f'"{violation.tool}" is gated since the agent marks it for review, or reviews it elsewhere. If it needs no '
            "approval, name only the others in --gated. To exempt this call, use Gate(when=...)."
        )
    else:
        return violation
    return violation.model_copy(update={"hint": f"{violation.hint or ''} {caveat}".strip()})


def _places_of(script: Script, played: Outcome) -> dict[str, list[str]]:
    """For each tool of a script, the nodes whose models proposed it."""
    seen = sorted(played.remarks.visits.proposed_at)
    return {call.tool: [path for tool, path in seen if tool == call.tool] for call in script.calls()}


def _why_stale(case: SavedCase, played: Outcome, pools: ArgumentPools) -> list[Remark]:
    if name := next((mark["name"] for mark in MARK.finditer(case.script.model_dump_json()) if mark["name"]), None):
        return [remark("stale-case", "secret", name=name)]
    is_meant = isinstance(played.ending, CutByCondition) and played.ending.condition == "tool-failure"
    if isinstance(played.ending, DeadEnd) and not isinstance(played.ending, StoppedAtEffect) and not is_meant:
        return [remark("case-cut-short", why=played.ending.message)]
    missed = next(_missed(case, played, pools), None)
    return [remark("stale-case", missed=missed)] if missed else []


def _missed(case: SavedCase, played: Outcome, pools: ArgumentPools) -> Iterator[str]:
    transcript, script, places = played.transcript, case.script, _places_of(case.script, played)
    if played.ending is None:
        for tool in (tool for tool, paths in places.items() if not paths):
            yield f'No model was offered "{tool}"'
        for tool, paths in case.proposed_at.items():
            yield from (
                f'The model in "{path}" was not offered "{tool}"' for path in paths if path not in places.get(tool, ())
            )
    reached = {run.tool for run in transcript.runs} | {item.tool for item in transcript.requests if not item.invalid}
    for tool in (*places, *filter(None, [case.tool])):
        if tool not in reached and (tool == case.tool or tool in played.agent.target.gates):
            yield f'No call of "{tool}" came to a gate or to the tool'
    tools = played.agent.tools.latest
    for call in (call for call in script.calls() if tools.coerce(call.tool, call.args) is None):
        yield f'"{call.tool}" no longer takes the arguments {call.args}'
    for condition in sorted(script.conditions - transcript.conditions - {"size"}):
        yield f'The condition "{condition}" did not come about'
    for turn in script.turns:
        for name, values in turn.outputs.items():
            pool = pools.named(name)
            if name not in (FREE_TEXT, PREFACE) and values and (pool is None or not all(map(pool.is_valid, values))):
                yield f'No model was asked for an output "{name}" that takes {values[0]}'
        if turn.reviews and not transcript.requests and not reached:
            yield "No approval was asked for"
        if turn.answers and not transcript.questions:
            yield "No question was asked"
        if turn.disruption and not transcript.of(Disruption):
            yield "The agent did not pause"


def replay(agent: Agent, plan: Plan, entry: Case, options: Options) -> Result:
    saved, name = entry.saved.restored(), entry.saved.start_of
    if name is not None and name not in plan.starts:
        raise UsageError(f'{entry.path} begins at the start= of Fuzz("{name}"), which the suite no longer has.')
    # A case cannot turn the guard off. An old one says "report" although nobody chose that.
    outside = Outside("block" if saved.outside == "block" else plan.outside.mode, (*saved.allow, *plan.outside.allow))
    player = Player(agent, options.seed, outside, trace=options.trace, start=plan.starts.get(name or ""))
    played = play_script(player, saved.script)
    if not played.violations and not played.errors:
        played = _repeated(player, saved, played)
    is_about_an_answer = saved.check in (*COMPARED_CHECKS, *COMPARED_WARNINGS, "repeated-question")
    if is_about_an_answer and not played.violations and not saved.script.conditions:
        played = _with_answers_compared(player, saved, played)
    if saved.check not in CHECKS:
        played.violations += [warning for warning in played.warnings if warning.check == saved.check]
        played.warnings = [warning for warning in played.warnings if warning.check != saved.check]
    if any(violation.check == saved.check for violation in played.violations):
        played.violations = [with_cause(violation, played.transcript) for violation in played.violations]
    if not played.violations and not played.errors and not isinstance(played.ending, Blocked):
        played.say(*_why_stale(saved, played, player.pools))
    played.say(*GatedNodes(agent, played.remarks.visits).notes("a saved case").values())
    return played.result(entry.name, kind="case", case=shown_path(entry.path))


def _repeated(player: Player, saved: SavedCase, played: Outcome) -> Outcome:
    """Threads may take another order next time, so a case that ran some in parallel has to pass again and again."""
    if not any(side.scope.life.ran_in_parallel for side in filter(None, (played, played.other))):
        return played
    if played.remarks.has_real_effect and played.scope.outside != "block":
        played.say(remark("case-not-repeated"))
        return played
    for times in range(2, 2 + _MOST_REPEATS):
        if player.agent.cancelled.is_set():
            break
        again = player.play(saved.script, order="any")
        # A call that is declined only by now may have met a limit that these repeats used up.
        may_be_used_up = saved.check == "approved-not-run" and again.scope.ledger.declined
        if any(item.check == saved.check for item in again.violations) and not may_be_used_up:
            again.say(remark("fails-now-and-then", times=times))
            return again
    return played


def _with_answers_compared(player: Player, saved: SavedCase, played: Outcome) -> Outcome:
    places = AskingPlaces(player, take=lambda script, played: None)
    for _, violation, other in places.compare_in(saved.script):
        if violation.check == saved.check:
            other.violations.append(violation)
            return other
    if saved.check != "repeated-question":
        played.say(*(remark("answer-not-followed", place=row.place, why=row.note) for row in places.rows if row.note))
        if not places.rows:
            played.say(remark("stale-case", missed="No question was asked"))
    return played


def play_script(player: Player, script: Script) -> Outcome:
    played = player.play_both_orders(script)
    if isinstance(played.ending, Blocked) and not played.doubts:
        played.say(remark("case-cut-short", why=played.ending.message))
    elif not played.doubts or played.ending is None:
        played.say(*player.agent.unknown_gates())
    return played
