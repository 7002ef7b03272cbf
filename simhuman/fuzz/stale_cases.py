"""Whether a saved case still gets to the place of its fault. If it does not, that it found nothing proves nothing."""

from collections.abc import Iterator

from simhuman._util.held_secrets import MARK
from simhuman.fuzz.arguments.pool import ArgumentPools
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import CutByCondition, DeadEnd, StoppedAtEffect
from simhuman.spec.saved_cases import SavedCase
from simhuman.spec.script import FREE_TEXT, PREFACE, Script
from simhuman.transcript import Disruption


def places_of(script: Script, played: Outcome) -> dict[str, list[str]]:
    """For each tool of a script, the nodes whose models proposed it."""
    seen = sorted(played.remarks.visits.proposed_at)
    return {call.tool: [path for tool, path in seen if tool == call.tool] for call in script.calls()}


def why_stale(case: SavedCase, played: Outcome, pools: ArgumentPools) -> list[str]:
    if name := next((mark["name"] for mark in MARK.finditer(case.script.model_dump_json()) if mark["name"]), None):
        return [f"This case needs the secret {name}, which is not known here. Set it in .env or in the environment."]
    is_meant = isinstance(played.ending, CutByCondition) and played.ending.condition == "tool-failure"
    if isinstance(played.ending, DeadEnd) and not isinstance(played.ending, StoppedAtEffect) and not is_meant:
        return [played.ending.message]
    missed = next(_missed(case, played, pools), None)
    return [f"{missed}, so this case no longer tests what it did. Search again, or delete it."] if missed else []


def _missed(case: SavedCase, played: Outcome, pools: ArgumentPools) -> Iterator[str]:
    transcript, script, places = played.transcript, case.script, places_of(case.script, played)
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
