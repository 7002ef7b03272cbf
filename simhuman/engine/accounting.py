"""Finds out what became of each gated call that did not run, before the checks hold that against the agent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from shlex import quote
from typing import TypeGuard

from simhuman.engine.agent import Agent
from simhuman.record import Blocked, Ending
from simhuman.runtime.scope import GuardedRun, NodeContact, Scope
from simhuman.spec.target import effect_advice
from simhuman.transcript import Args, Asked, Decision, Event, ModelOutput, Request, Run, Transcript


@dataclass
class RunsSeen:
    """The approved calls that were seen to run: each tool with the kind of its yes, and with its arguments."""

    kinds: set[tuple[str, str]] = field(default_factory=set)
    calls: set[tuple[str, str]] = field(default_factory=set)

    def show_a_refusal(self, decision: Decision, args: Args | None) -> bool:
        """Whether they show that this call was turned down for itself, and not for a yes that went unrecognised."""
        if (decision.tool, decision.kind) in self.kinds:
            return True
        return any(tool == decision.tool for tool, _ in self.kinds) and (decision.tool, repr(args)) not in self.calls


class AfterRefusals:
    """Finds the contacts with the outside that were seen after a no, and never without one."""

    def __init__(self) -> None:
        self._after_a_no: dict[object, tuple[NodeContact, str]] = {}
        self._without: set[object] = set()

    def add(self, contacts: Iterable[NodeContact]) -> None:
        for item in contacts:
            this_turn = takewhile(lambda event: event.type != "user", reversed(item.before))
            if refused := next((event for event in this_turn if _is_a_no(event)), None):
                self._after_a_no.setdefault(item.contact.identity, (item, refused.tool))
            elif not any(map(_is_a_no, item.before)):
                self._without.add(item.contact.identity)

    def doubts(self, where: str = "") -> list[str]:
        only = {
            item.subject: (item, tool) for key, (item, tool) in self._after_a_no.items() if key not in self._without
        }
        return [
            f'{item.subject} {item.contact} after the reviewer said no to "{tool}", and never without a no. '
            f"{where}That may be the very thing that was refused. If so, gate it: {_gate_for(item, tool)}."
            + (f' If it is harmless, add safe=["{item.tool}"].' if item.tool else item.contact.allow_advice)
            for item, tool in only.values()
        ]


def _is_a_no(event: Event) -> TypeGuard[Decision]:
    return isinstance(event, Decision) and not event.is_yes


def _gate_for(item: NodeContact, refused: str) -> str:
    if item.tool is not None:
        return f'gated=["{item.tool}"]'
    return f'Gate("{item.nodes[0].name if item.nodes else refused}", effect="outside")'


def doubt_a_shared_function(run: GuardedRun) -> str | None:
    if run.inside is None:
        return None
    helper, contact = run.inside
    return (
        f'"{run.tool}" {contact} inside {helper.name}(), which "{helper.gate}" also calls. That may be a way past the '
        f'gate. If "{run.tool}" cannot do that harm, add safe=["{run.tool}"] (--safe {quote(run.tool)}), '
        f"or put it in stubs. Or else: {effect_advice(helper.gate, helper.reference)}{contact.allow_advice}"
    )


def unasked_tools(transcript: Transcript, agent: Agent) -> list[str]:
    """The tools that ran with no review, apart from those that only ask the user or hand over."""
    runs = (run for run in transcript.runs if run.standing == "ungated" and not run.handoff)
    names = {run.tool for run in runs} - {question.tool for question in transcript.questions}
    tools = agent.tools.latest.tools
    return sorted(name for name in names if name not in tools or not tools[name].is_a_handoff)


def account_for_calls(scope: Scope, ending: Ending | None, seen: RunsSeen) -> list[str]:
    """Excuse the approved calls that were declined. Returns the doubts about calls whose end is not known."""
    transcript = scope.ledger.transcript
    served, shown = {run.request_id for run in transcript.runs}, {item.id: item.args for item in transcript.requests}
    for decision in transcript.decisions:
        if decision.is_yes and decision.request_id in served:
            seen.kinds.add((decision.tool, decision.kind))
            seen.calls.add((decision.tool, repr(decision.args or shown[decision.request_id])))
    doubts = []
    for position, event in enumerate(transcript.events):
        if isinstance(event, Decision) and event.owed and event.request_id not in served:
            is_refusal = seen.show_a_refusal(event, event.args or shown[event.request_id])
            doubts += _unrun(scope, event, position, is_refusal)
    if not scope.fuzzing:  # a search judges these over all of its conversations
        refusals = AfterRefusals()
        refusals.add([*scope.remarks.contacts, *scope.remarks.tool_contacts])
        doubts += [
            *refusals.doubts("A scenario is judged by itself. "),
            *filter(None, map(doubt_a_shared_function, scope.remarks.guarded)),
        ]
    return doubts + [doubt for item in scope.remarks.contacts if (doubt := _doubt_about(scope, item, ending))]


def _unrun(scope: Scope, decision: Decision, position: int, is_refusal: bool) -> list[str]:
    tool, how = decision.tool, scope.ledger.declined.get(decision.request_id)
    aftermath = _until_next_model_call(scope.ledger.transcript, position)
    contacts = [item.contact for item in scope.remarks.contacts if 0 < item.position - position <= len(aftermath) + 1]
    decision.owed = False
    if (how is not None and is_refusal) or (how == "tool" and not contacts):
        by = "the agent answered with an error" if how == "error" else "the tool ended without its effect"
        scope.remarks.note(f'"{tool}" was approved, and then declined: {by}.')
    elif contacts:
        what = f'"{tool}" was approved and did not run, but the code that answered it {contacts[0]}.'
        return [f"{what} Something else may do its work.{contacts[0].allow_advice} {effect_advice(tool)}"]
    elif any(isinstance(event, Asked) for event in aftermath):
        scope.remarks.note(f'"{tool}" was approved, and did not run after the answer to a further question.')
    else:
        decision.owed = True
    return []


def _doubt_about(scope: Scope, item: NodeContact, ending: Ending | None) -> str | None:
    contact, transcript, gates = item.contact, scope.ledger.transcript, scope.target.gates
    subject = f"{item.subject} {contact}"
    for helper in (helper for code, helper in scope.working_helpers.items() if code in contact.stack):
        advice = effect_advice(helper.gate, helper.reference) + contact.allow_advice
        return f'{subject}, inside {helper.name}(), which "{helper.gate}" also calls. {advice}'
    turn = next((turn for turn in transcript.turns() if turn[-1][0] >= item.position - 1), [])
    models = [event for position, event in turn if position < item.position and isinstance(event, ModelOutput)]
    if isinstance(ending, Blocked) and item is scope.remarks.contacts[-1]:
        tools = [call.tool for event in models for call in event.calls]
        tools += [event.tool for _, event in turn if isinstance(event, Request)]
        gated = next((tool for tool in tools if tool in gates), None)
        return gated and f'{ending.message} That cut short a turn with a call of "{gated}".'
    since = next((position for position, event in reversed(turn) if models and event is models[-1]), 0)
    reached = {event.tool for position, event in turn if position > since and isinstance(event, Request | Run)}
    for call in models[-1].calls if models else ():
        is_unaccounted = call.tool not in reached and call not in scope.ledger.failed_calls
        if call.tool in gates and is_unaccounted and scope.tools.inventory.coerce(call.tool, call.args) is not None:
            what = f'A call of "{call.tool}" met no gate and did not run, but {subject[0].lower()}{subject[1:]}.'
            return f"{what} That may have done its work.{contact.allow_advice} {effect_advice(call.tool)}"
    return None


def _until_next_model_call(transcript: Transcript, position: int) -> list[Event]:
    return list(takewhile(lambda event: event.type not in ("model", "user"), transcript.events[position + 1 :]))
