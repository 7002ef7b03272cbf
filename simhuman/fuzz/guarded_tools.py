"""What the runs of an unlisted tool under the guard leave in doubt."""

from shlex import quote

from simhuman.intercept.remarks import GuardedRun
from simhuman.play.accounting import doubt_a_shared_function


def doubt_about(runs: list[GuardedRun]) -> str | None:
    """`runs` are all of one tool's in a search."""
    name = runs[0].tool
    if shared := next(filter(None, map(doubt_a_shared_function, runs)), None):
        return shared
    missed = _missed(runs)
    if missed is None:
        return None
    stopped = min(runs, key=lambda run: (not run.contact, not run.error, run.ran_an_agent))
    if not stopped.contact and not stopped.error:
        return f'"{name}" can {missed}, but did not with any arguments that were tried. {_ways_out(name)}'
    why = f"{stopped.contact}, and was stopped" if stopped.contact else stopped.error
    advice = stopped.contact.allow_advice if stopped.contact else ""
    return f'"{name}" {why} before it could {missed}.{advice} {_ways_out(name)}'


def _missed(runs: list[GuardedRun]) -> str | None:
    """What it may do to a gate, and was not seen to do."""
    leads, stops = runs[0].leads, [run for run in runs if run.contact]
    if gate := next((gate for gate in leads.gated if not any(gate in run.gates_run for run in runs)), None):
        return f'reach "{gate}"'
    for code, helper in leads.helpers.items():
        if helper.does_work and not any(code in run.entered or helper.gate in run.gates_run for run in runs):
            return f'call {helper.name}(), as "{helper.gate}" does'
    is_cut_short = bool(stops) or all(run.error for run in runs)
    if leads.hands_over and is_cut_short:
        return "hand work on"
    if (leads.runs_an_agent or leads.builds_an_agent) and not any(run.ran_an_agent for run in runs):
        return "hand work on" if is_cut_short or leads.builds_an_agent else None
    if leads.builds_an_agent and not all(run.ran_an_agent for run in stops):
        return "hand work on"
    return "change state that the agent reads" if leads.changes_shared_state and is_cut_short else None


def _ways_out(name: str) -> str:
    safe = f'safe=["{name}"] (--safe {quote(name)})'
    return f"If it does no harm, add {safe}. Otherwise put it in gated, or in stubs to leave it out."
