"""Learns an agent from start to end: its settings, its gates, its reply, and what stays open."""

from dataclasses import dataclass

from simhuman.errors import did_you_mean
from simhuman.intercept import lifecycle
from simhuman.intercept.declared_gates import declared_in
from simhuman.intercept.inventory import Inventory
from simhuman.intercept.model_texts import texts_of_model
from simhuman.intercept.remarks import Remarks
from simhuman.intercept.scope import Scope
from simhuman.learn import gaps
from simhuman.learn.exploring import Exploration
from simhuman.learn.gates import GateFinder
from simhuman.learn.inputs import InputGuesser
from simhuman.learn.learned import Learned, LearnedGate
from simhuman.learn.replies import learn_reply
from simhuman.learn.trials import Trials
from simhuman.protocol.tool import Tool
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.target import Target
from simhuman.transcript import Asked, Transcript

_MOST_PASSES = 24


@dataclass
class Lesson:
    """`unasked` are the tools and nodes that work with nobody asked. `untried` are further answers, by place.

    Of all its `tools`, the `passing_tools` only ask the user or hand work on, as far as was seen.
    """

    learned: Learned
    unsettled: list[str]
    remarks: list[str]
    unasked: list[str]
    untried: dict[str, list[object]]
    questions: list[Asked]
    written_by_stand_ins: set[str]
    errors: list[str]
    tools: set[str]
    pausing_tools: set[str]
    passing_tools: set[str]


def learn(given: Target, entry: Fuzz, seed: int) -> Lesson:
    trials = Trials(given, seed, entry.outside.allow)
    learned, inputs = trials.learned, InputGuesser(trials)
    with lifecycle.patched():
        declared = _read(inputs.begin().scope.tools.inventory, trials)
        for _ in range(_MOST_PASSES):
            last = Exploration(trials, inputs, entry.say)
            if not (last.is_stale or (gaps.never_paused(last.agent, last.seen) and inputs.try_large_numbers())):
                break
        inputs.doubt_a_first_crash(trials.held[0].outcome)
        GateFinder(trials).find()
        learn_reply(trials)
    seen = Remarks()
    for trial in trials.held:
        seen.add(trial.outcome.remarks)
    tools = last.agent.tools.names.union(*(offer.tools for offer in last.explorer.offers))
    for name in (name for name in declared if name not in tools):
        del learned.gated[name]
        advice = (
            did_you_mean(name, sorted(tools - learned.gated.keys())) or f" Its tools are: {', '.join(sorted(tools))}."
        )
        trials.doubt(f'The gate\'s configuration names "{name}", but the agent has no tool of that name.{advice}')
    transcripts = [trial.outcome.transcript for trial in trials.held]
    asked = [question for transcript in transcripts for question in transcript.questions]
    ran = {run.tool for transcript in transcripts for run in transcript.runs} - {question.tool for question in asked}
    nodes = {item.nodes[0].name for item in seen.contacts if item.nodes} - _behind_gates(trials)
    scopes = (trial.outcome.scope for trial in trials.held)
    found = {name: (scope, tool) for scope in scopes for name, tool in scope.tools.inventory.tools.items()}
    ran -= {name for name, (_, tool) in found.items() if tool.is_a_handoff}
    return Lesson(
        learned,
        unsettled=[*trials.unsettled, *gaps.doubts(trials, last.agent, seen)],
        remarks=list(trials.remarks),
        unasked=[*sorted(ran - learned.gated.keys() - given.safe), *(f'node "{name}"' for name in sorted(nodes))],
        untried={place: heard.found.others for place, heard in trials.listener.heard.items()},
        questions=asked,
        written_by_stand_ins={text for transcript in transcripts for text in texts_of_model(transcript)},
        errors=[error for trial in trials.held for error in trial.outcome.errors],
        tools={*tools, *found} - {name for name, (_, tool) in found.items() if tool.is_bodiless},
        pausing_tools={name for name, (scope, tool) in found.items() if scope.tools.inventory.traits(tool).pauses},
        passing_tools=_passing_tools(found, transcripts, seen),
    )


def _passing_tools(found: dict[str, tuple[Scope, Tool]], transcripts: list[Transcript], seen: Remarks) -> set[str]:
    """A call of `invoke` is no sign of a subagent, since it may be any client's."""
    asking = {item.tool for transcript in transcripts for item in transcript.questions if item.tool and item.in_tool}
    delegating = {
        name
        for name, (scope, tool) in found.items()
        if scope.tools.inventory.traits(tool).reach.graphs or scope.leads_of(tool).builds_an_agent
    }
    stopped = {item.tool for item in seen.tool_contacts}
    handing_over = {run.tool for transcript in transcripts for run in transcript.runs if run.handoff}
    return (asking - stopped) | delegating | handing_over


def _read(inventory: Inventory, trials: Trials) -> list[str]:
    """Take what the built agent shows without a run. Returns the names in its gates' configurations."""
    learned, safe = trials.learned, trials.given.safe
    for name, when in declared_in(inventory):
        if name not in safe and (when or name not in learned.gated):
            learned.gated[name] = LearnedGate(when="declared" if when else None)
    return list(learned.gated)


def _behind_gates(trials: Trials) -> set[str]:
    """The nodes that reached the outside after a review."""
    outcomes = (trial.outcome for trial in trials.held if trial.outcome.transcript.decisions)
    return {item.nodes[0].name for played in outcomes for item in played.remarks.contacts if item.nodes}
