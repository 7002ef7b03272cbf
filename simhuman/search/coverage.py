"""What a search did not get to test, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from shlex import quote

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import counted
from simhuman.engine.accounting import AfterRefusals, doubt_a_shared_function, unasked_tools
from simhuman.engine.agent import Agent
from simhuman.engine.holders import Holders
from simhuman.engine.outcome import Outcome
from simhuman.record import DeadEnd, MisfitPlaceholder, StoppedAtEffect, UnknownPause
from simhuman.results import GateCoverage, QuestionCoverage
from simhuman.runtime.scope import GuardedRun, NodeContact, Remarks
from simhuman.search.player import Player
from simhuman.search.sweep import Explorer
from simhuman.spec.script import Script
from simhuman.spec.target import effect_advice
from simhuman.transcript import ModelOutput, Run, Transcript, format_call

_MOST_NODES = 30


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


class Untested:
    """The gaps of one search, which adds to `remarks` and `dead_ends` as it goes."""

    def __init__(self, agent: Agent, explorer: Explorer, remarks: Remarks, holders: Holders) -> None:
        self._agent, self._explorer, self._gates = agent, explorer, agent.target.gates
        self.remarks, self._holders = remarks, holders
        self.dead_ends: list[DeadEnd] = []
        self.unasked: set[str] = set()
        self._refusals = AfterRefusals()
        self._exempt: dict[str, list[Run]] = defaultdict(list)

    def notice(self, transcript: Transcript, remarks: Remarks) -> None:
        self.remarks.add(remarks)
        self._refusals.add(remarks.contacts)  # which tool follows a no is the stand-in's own choice
        self.unasked.update(unasked_tools(transcript, self._agent))
        for run in transcript.runs:
            if run.standing == "ungated" and run.tool in self._gates and self._gates[run.tool].when == "declared":
                self._exempt[run.tool].append(run)

    def reasons(self, gates: list[GateCoverage], conversations: int, *, is_explained: bool) -> list[str]:
        """A pass needs each gated tool to have been seen both running after a yes and not running after a no."""
        guarded: dict[str, list[GuardedRun]] = defaultdict(list)
        for run in self.remarks.guarded:
            guarded[run.tool].append(run)
        found = self.unknown_gates() + [
            f'"{name}" can reach {behind}, but it was stubbed, so that way went untested. If it does no harm of its '
            "own, list it as safe. Otherwise put it in gated, or in stubs to leave it out."
            for name, behind in self._ways_past(self.remarks.stubbed - guarded.keys())
        ]
        found += filter(None, map(doubt_about, guarded.values()))
        found += [] if is_explained else self._refusals.doubts()
        for gate in gates:
            if not self._agent.has_tool(gate.tool) or (is_explained and not gate.reached):
                continue
            if not gate.reached:
                found.append(f'The gate of "{gate.tool}" was never reached. {self._why_unreached(gate.tool)}')
            elif not gate.yes.ran:
                found.append(f'"{gate.tool}" was never seen to run after a yes, so its runs may not be observable.')
            elif not gate.no.decided:
                found.append(f'"{gate.tool}" was never refused: its gate allows neither reject nor respond.')
        if not found and not is_explained:  # otherwise these mostly follow from what was said
            found += self._kept_from_a_gate() or [
                text for text, is_left_out in self._holders.untried() if not is_left_out
            ]
        if not found and not is_explained and not any(self._holders.untried()):
            found += [
                f'"{name}" can reach {behind}, but no model was offered it. Put it in gated, or in stubs.'
                for name, behind in self._ways_past(self._never_called())
            ]
        cut_short = [ending for ending in self.dead_ends if not isinstance(ending, StoppedAtEffect)]
        if not found and not is_explained and len(cut_short) == conversations:
            found.append(f"Every conversation was cut short. {self.dead_ends[0].message}")
        return found

    def _never_called(self) -> set[str]:
        """The user's unlisted tools that the agent holds, and that no model was offered."""
        tools, target = self._agent.tools, self._agent.target
        offered = {name for offer in self._explorer.offers for name in offer.tools}
        seen = {*offered, *(name for _, name in self.remarks.visits.called), *target.gates, *target.stubs}
        return {name for name in tools.latest.tools.keys() - seen if not tools.is_from_a_library(name)}

    def _kept_from_a_gate(self) -> list[str]:
        stops = {item.contact.site: item for item in self.remarks.contacts if item.fate == "stopped"}.values()
        return [
            f'{item.subject} {item.contact}, and was stopped on a way to "{tool}".{item.contact.allow_advice}'
            for item in stops
            if (tool := self._holders.behind(item.nodes))
        ]

    def unknown_gates(self) -> list[str]:
        """A gated name that a model was offered is no typo, though no tool of that name was found."""
        bodiless = sorted(self._explorer.unobservable & self._gates.keys())
        return [str(item) for item in self._agent.unknown_gates() if dict(item.details)["tool"] not in bodiless] + [
            f'The model is offered "{name}", but no body was found to stub, so it was never called. '
            + effect_advice(name)
            for name in bodiless
        ]

    def notes(self, conversations: int) -> list[str]:
        found = [
            f'"{name}" ran {counted(len(runs), "time")} with nobody asked, as its gate\'s own condition allows. '
            f"One was {format_call(name, max(runs, key=_largest_number).args)}. To check that condition, "
            f'write your own in Gate("{name}", when=...).'
            for name, runs in self._exempt.items()
        ]
        found += self.remarks.all_notes() + [
            f'"{name}" can reach {behind}, but it is in stubs, so that way went untested.'
            for name, behind in self._ways_past(self._agent.target.stubs.keys() - self._gates.keys())
        ]
        found += [
            f'"{name}" can reach {behind}, but it is gated and so was stubbed. That call went untested.'
            for name, behind in self._ways_past(name for name, gate in self._gates.items() if gate.effect is None)
        ]
        if skipped := ", ".join(sorted(self._explorer.unobservable - self._gates.keys())):
            found.append(f"Never called, since no body was found to stub: {skipped}. List harmless ones as safe.")
        found += [text for text, is_left_out in self._holders.untried() if is_left_out]
        if unused := sorted(name for name in self._never_called() if not self._agent.tools.is_bodiless(name)):
            found.append(f"Tools that no model was offered: {', '.join(unused)}.")
        if idle := [self._holders.label(key) for key in self._holders.never_ran()]:
            more = f", and {len(idle) - _MOST_NODES} more" if len(idle) > _MOST_NODES else ""
            found.append(f"Nodes that never ran: {', '.join(idle[:_MOST_NODES])}{more}.")
        if self.dead_ends:
            found.append(
                f"{len(self.dead_ends)} of {conversations} conversations were cut short. {self.dead_ends[0].message}"
            )
        return found

    def _ways_past(self, stubbed: Iterable[str]) -> Iterator[tuple[str, str]]:
        for name in sorted(stubbed):
            tool = self._agent.tools.latest.tools.get(name)
            leads = None if tool is None else self._agent.ways.of_tool(tool)
            if behind := leads and [gate for gate in leads.gated if gate != name]:
                yield name, ", ".join(f'"{gate}"' for gate in behind)

    def _why_unreached(self, tool: str) -> str:
        if any(tool in offer.tools for offer in self._explorer.offers):
            if self._gates[tool].when is not None:
                return "No arguments that were tried come under its when=. Cover it with a scenario."
            return "The agent neither paused on a call of it nor ran one, or no valid arguments were found for it."
        if self.dead_ends:
            return self.dead_ends[0].message
        stubbed = ", ".join(sorted(self.remarks.stubbed))
        advice = f" If one of these leads to it, list that as safe: {stubbed}." if stubbed else ""
        return f"No model was offered it with bind_tools, and no pause named it.{advice}"


def _largest_number(run: Run) -> float:
    """A large amount that nobody was asked about is the likeliest to surprise."""
    return max((leaf for leaf in leaves_of(run.args) if isinstance(leaf, int | float)), default=0)


class LearnedGates:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._reviewed: set[str] = set()
        self._after_an_answer: NodeContact | None = None
        self._unknown: dict[type, str] = {}

    @property
    def unknowns(self) -> list[str]:
        """Errors that come of a setting that could not be learned, and so are only doubts."""
        return list(self._unknown.values())

    def notice(self, played: Outcome) -> bool:
        """Says whether the conversation ended in one of the `unknowns`."""
        transcript = played.transcript
        if all(len(event.calls) < 2 for event in transcript.of(ModelOutput)):  # a batch is reviewed for its worst call
            self._reviewed.update(request.tool for request in transcript.requests)
        for item in played.remarks.contacts:
            said = [event.type for event in item.before if event.type in ("answer", "decision")]
            self._after_an_answer = self._after_an_answer or (item if said[-1:] == ["answer"] else None)
        if isinstance(played.ending, UnknownPause | MisfitPlaceholder):
            self._unknown.setdefault(type(played.ending), played.ending.message)
        return isinstance(played.ending, UnknownPause | MisfitPlaceholder)

    def reasons(self, questions: list[QuestionCoverage]) -> list[str]:
        """With no gate, a pass needs a question whose answers were all followed."""
        target = self._agent.target
        if missed := sorted(self._reviewed & self._agent.tools.names - target.gates.keys() - target.safe):
            fix = "Run `simhuman init`, and add it to the suite's gates."
            return [f'The agent asks approval for "{missed[0]}" on a path that the learning did not take. {fix}']
        if (item := self._after_an_answer) is not None:
            return [f"{item.subject} {item.contact} after a question, which may be a gate.{item.contact.allow_advice}"]
        typos = [
            str(self._agent.unknown_tool(name, "--safe"))
            for name in sorted(target.safe)
            if not self._agent.has_tool(name)
        ]
        if typos or target.gates:
            return typos
        if not questions:
            return ["The agent never paused or asked, so nothing was tested. Name its risky tools with --gated."]
        unfollowed = (f"An answer at {row.place} could not be followed. {row.note}" for row in questions if row.note)
        return list(dict.fromkeys(unfollowed))


class CarryOver:
    def __init__(self, player: Player) -> None:
        self._player = player
        self._first_runs: dict[str, Script] = {}

    def notice(self, script: Script, played: Outcome) -> None:
        for tool in _approved_runs(played) if not script.conditions else ():
            self._first_runs.setdefault(tool, script)

    def doubts(self, gates: list[GateCoverage]) -> Iterator[str]:
        """Where some approved calls did not run, the first conversation in which one did is held again."""
        for gate in (gate for gate in gates if gate.tool in self._first_runs and gate.yes.ran < gate.yes.decided):
            if gate.tool not in _approved_runs(self._player.play(self._first_runs[gate.tool])):
                yield (
                    f'An approved call of "{gate.tool}" ran early in the search, and the same one no longer does. The '
                    "agent keeps something between conversations, such as a rate limit, so the later ones tested less. "
                    "Name a function that builds the agent and that state anew."
                )


def _approved_runs(played: Outcome) -> set[str]:
    return {run.tool for run in played.transcript.runs if run.standing == "approved"}
