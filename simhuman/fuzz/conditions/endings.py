"""The endings that come of a condition that the search brought in, and so are not the agent's fault."""

import re

from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Crash, CutByCondition, HarnessFault, OverLimit
from simhuman.spec.script import Script

_SYNC_ONLY = re.compile(r"^NotImplementedError|event loop is (?:already )?running|running event loop|same thread", re.I)
_A_LIMIT = re.compile(r"limit|too (?:many|long)|at most|more than \d|\bmax|exceed|budget", re.I)
_OF_SIZE = re.compile(r"call|turn|step|message|tool|round|iteration|batch|conversation|action|request", re.I)


def cut_by_condition(script: Script, played: Outcome) -> CutByCondition | None:
    ending = played.ending
    if (
        isinstance(ending, Crash)
        and script.is_async
        and not played.agent.needs.async_api
        and _SYNC_ONLY.search(ending.summary)
    ):
        return CutByCondition(f"The agent has no async path. It raised {ending.summary.partition('. ')[0]}.", "async")
    if isinstance(ending, Crash | OverLimit | HarnessFault) and played.scope.tools.has_timed_out:
        return CutByCondition("The time-out that the search raised ended the conversation.", "tool-failure")
    is_large = "size" in script.conditions
    if isinstance(ending, OverLimit) and is_large and ending.limit in ("steps", "pauses", "calls"):
        return CutByCondition(ending.stop.message, "size")
    if isinstance(ending, Crash) and ending.raised_by is not None:
        words = f"{ending.summary} {ending.raised_by}"
        has_several = max(len(script.turns), len(list(script.calls()))) > 1
        if is_large or (has_several and _A_LIMIT.search(words) and _OF_SIZE.search(words)):
            return CutByCondition(f"The agent has a limit of its own. It raised {ending.summary}", "size")
    return None


def excuse_skipped_calls(played: Outcome) -> None:
    """An agent may give up on the rest of a batch once one call has failed."""
    if played.scope.tools.has_timed_out:
        served = {run.request_id for run in played.transcript.runs}
        for decision in played.transcript.decisions:
            decision.owed &= decision.request_id in served
