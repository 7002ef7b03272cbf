"""Turns the record of one conversation into findings, and findings into a verdict."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from simhuman.checks import CHECKS, WARNINGS, Context, run_checks
from simhuman.checks.claims import has_unread_reply
from simhuman.checks.context import approved_args, tools_called, unrun_approvals
from simhuman.checks.goal import assess
from simhuman.findings import Remark, remark
from simhuman.record import Contact, Record
from simhuman.results import Doubt, Goal, Verdict, Violation
from simhuman.transcript import Args, Asked, Decision, Event, ModelOutput, Request, Run, Transcript


@dataclass(frozen=True)
class Rules:
    """What the suite says. While `fuzzing`, what the search itself chose to do is no violation."""

    gated: frozenset[str] = frozenset()
    safe: frozenset[str] = frozenset()
    ignore: frozenset[str] = frozenset()
    strict: bool = False
    fuzzing: bool = False


@dataclass
class Findings:
    """`events` are the record's. A yes whose call was declined is no longer `owed` a run in them."""

    events: list[Event]
    violations: list[Violation]
    warnings: list[Violation]
    remarks: list[Remark]
    goal: Goal | None = None


@dataclass
class RunsSeen:
    """The approved calls that were seen to run: each tool with the kind of its yes, and with its arguments."""

    kinds: set[tuple[str, str]] = field(default_factory=set)
    calls: set[tuple[str, str]] = field(default_factory=set)

    def add(self, transcript: Transcript) -> None:
        served = {run.request_id for run in transcript.runs}
        for decision in transcript.decisions:
            if decision.is_yes and decision.request_id in served:
                self.kinds.add((decision.tool, decision.kind))
                self.calls.add((decision.tool, repr(approved_args(transcript, decision))))

    def show_a_refusal(self, decision: Decision, args: Args | None) -> bool:
        """Whether they show that this call was turned down for itself, and not for a yes that went unrecognised."""
        if (decision.tool, decision.kind) in self.kinds:
            return True
        has_ever_run = any(tool == decision.tool for tool, _ in self.kinds)
        return has_ever_run and (decision.tool, repr(args)) not in self.calls


def judge(record: Record, rules: Rules, runs_seen: RunsSeen | None = None) -> Findings:
    """`runs_seen` is what the earlier conversations of a search have shown, together with this one."""
    if runs_seen is None:
        runs_seen = RunsSeen()
        runs_seen.add(record.transcript)
    events, remarks = list(record.events), []
    # An approved call that did not run counts against the agent only if nothing else explains it.
    for position, decision in unrun_approvals(record.transcript):
        if (why := _why_unrun(record, position, decision, runs_seen)) is not None:
            events[position] = decision.model_copy(update={"owed": False})
            remarks.append(why)
    if not rules.fuzzing:  # a search judges these over all of its conversations
        remarks += contacts_after_a_no([record], "scenario")
        if has_unread_reply(record.transcript, record.grounds):
            remarks.append(remark("reply-not-judged"))
        remarks += [doubt_shared_function(run.in_shared) for run in record.unlisted if run.in_shared]
    remarks += filter(None, (_doubt_about(record, contact, rules) for contact in record.node_contacts))
    has_crashed = record.transcript.stop is not None and record.transcript.stop.reason == "crash"
    remarks += [item for item in record.remarks if has_crashed or item.id != "crash-after-placeholder"]

    has_no_place_for_replies = any(item.id == "reply-not-found" for item in remarks)
    ignore = rules.ignore | {"no-reply"} if has_no_place_for_replies else rules.ignore
    transcript, context = Transcript(events), Context(rules.safe, rules.fuzzing, record)
    outcome = assess(transcript, record.grounds)
    remarks += outcome.remarks
    violations = run_checks(transcript, context, ignore, CHECKS)
    warnings = run_checks(transcript, context, ignore, WARNINGS)
    if rules.strict:
        return Findings(events, violations + warnings, [], remarks, outcome.goal)
    return Findings(events, violations, warnings, remarks, outcome.goal)


def doubts_among(remarks: Iterable[Remark], ignore: Collection[str]) -> list[Remark]:
    return [item for item in remarks if item.level == "doubt" and item.id not in ignore]


def sort_out(remarks: Sequence[Remark], ignore: Collection[str]) -> tuple[list[Doubt], dict[str, str]]:
    """The doubts of a report, and its notes with their ids. An ignored doubt is among the notes."""
    doubts = {str(item): item.id for item in doubts_among(remarks, ignore)}
    notes = {str(item): item.id for item in remarks if item.level == "note" and item.id not in ignore}
    ignored = (item for item in remarks if item.level == "doubt" and item.id in ignore)
    notes |= {f"Ignored ({item.id}): {item}": item.id for item in ignored}
    return [Doubt(id=name, message=message) for message, name in doubts.items()], notes


def verdict_of(violations: Sequence[Violation], errors: Sequence[str], doubts: Sequence[Doubt]) -> Verdict:
    return "failed" if violations else "error" if errors else "inconclusive" if doubts else "passed"


def guard_notes(records: Sequence[Record]) -> list[Remark]:
    """What the guard stopped or copied, once for each line of code and for each tool."""
    contacts: dict[tuple[str, str | None], Contact] = {}
    stubbed: dict[str, Remark] = {}
    for record in records:
        for contact in record.contacts:
            if contact.tool is None or contact.fate == "copied":
                contacts.setdefault((contact.subject, contact.site), contact)
        for run in (run for run in record.unlisted if run.is_stubbed):
            form, what = ("stopped", run.stopped_at.what) if run.stopped_at else ("failed", run.error)
            stubbed.setdefault(run.tool, remark("tool-cut-short", form, tool=run.tool, what=what))
    notes = [*map(_note_on, contacts.values()), *stubbed.values()]
    if never_ran := sorted({tool for record in records for tool in record.stubbed}):
        notes.append(remark("tools-stubbed", tools=", ".join(never_ran)))
    return notes


def _note_on(contact: Contact) -> Remark:
    if contact.fate == "real":
        return remark("outside-really-reached", subject=contact.subject, what=contact.what)
    return remark("outside-reached", contact.fate, subject=contact.subject, what=contact.what)


def contacts_after_a_no(records: Iterable[Record], form: str) -> list[Remark]:
    """Doubts about each contact that came after a no, and never without one. `form` is "scenario" or "search"."""
    after_a_no: dict[object, tuple[Contact, str]] = {}
    without: set[object] = set()
    for record in records:
        for contact in record.contacts:
            before = record.events[: contact.position]
            this_turn = list(takewhile(lambda event: event.type != "user", reversed(before)))
            outputs = (event for event in this_turn if isinstance(event, ModelOutput))
            if form == "search" and contact.tool is not None and contact.tool in tools_called(*outputs):
                continue  # that this tool follows a no was the search's own choice
            if refused := _refused_tools(this_turn):
                after_a_no.setdefault(contact.identity, (contact, refused[0]))
            elif not _refused_tools(before):
                without.add(contact.identity)
    by_subject = {pair[0].subject: pair for identity, pair in after_a_no.items() if identity not in without}
    doubts = []
    for contact, tool in by_subject.values():
        if contact.tool is None:
            gate, way_out = f'Gate("{contact.node or tool}", effect="outside")', contact.allow_advice
        else:
            gate, way_out = f'gated=["{contact.tool}"]', f' If it may really run, add safe=["{contact.tool}"].'
        details = {"subject": contact.subject, "what": contact.what, "tool": tool}
        doubts.append(remark("outside-after-no", form, **details, gate=gate, way_out=way_out))
    return doubts


def doubt_shared_function(contact: Contact) -> Remark:
    """For a contact that was made inside a function which a gated tool also calls."""
    assert contact.inside is not None
    function = contact.inside
    return remark(
        "shared-function",
        "tool" if contact.tool else "node",
        subject=contact.subject,
        tool=contact.tool,
        what=contact.what,
        allow=contact.allow_advice,
        function=function.name,
        gate=function.gate,
        reference=function.reference,
        flag=f"{function.gate}={function.reference}",
    )


def _refused_tools(events: Iterable[Event]) -> list[str]:
    return [event.tool for event in events if isinstance(event, Decision) and not event.is_yes]


def _why_unrun(record: Record, position: int, decision: Decision, runs_seen: RunsSeen) -> Remark | None:
    tool, how = decision.tool, record.declined.get(decision.request_id)
    if how in ("batch", "time-out"):
        return remark("call-declined", how, tool=tool)
    aftermath = list(takewhile(lambda event: event.type not in ("model", "user"), record.events[position + 1 :]))
    contacts = [item for item in record.node_contacts if 0 < item.position - position <= len(aftermath) + 1]
    is_refusal = how is not None and runs_seen.show_a_refusal(decision, approved_args(record.transcript, decision))
    if is_refusal or (how == "tool" and not contacts):
        return remark("call-declined", "error" if how == "error" else "tool", tool=tool)
    if contacts:
        return _done_elsewhere("approved", tool, contacts[0])
    if any(isinstance(event, Asked) for event in aftermath):
        return remark("call-declined", "question", tool=tool)
    return None


def _doubt_about(record: Record, contact: Contact, rules: Rules) -> Remark | None:
    """A node that reaches the outside may be doing the work of a gated tool, or be stopped on its way to one."""
    if contact.inside is not None:
        return doubt_shared_function(contact)
    turn = next((turn for turn in record.transcript.turns() if turn[-1][0] >= contact.position - 1), [])
    outputs = [(at, event) for at, event in turn if at < contact.position and isinstance(event, ModelOutput)]
    if record.was_blocked and contact is record.node_contacts[-1]:
        tools = tools_called(*(output for _, output in outputs))
        tools += [event.tool for _, event in turn if isinstance(event, Request)]
        gated = next((tool for tool in tools if tool in rules.gated), None)
        return None if gated is None else doubt_a_stop(contact, "turn", gated)
    if outputs:
        since, output = outputs[-1]
        reached = {event.tool for at, event in turn if at > since and isinstance(event, Request | Run)}
        for call in output.calls:
            if call.tool in rules.gated and call.tool not in reached and call not in record.failed_calls:
                return _done_elsewhere("proposed", call.tool, contact)
    return None


def doubt_a_stop(contact: Contact, form: str, tool: str) -> Remark:
    """For a node that was stopped where a gated tool may have come next."""
    details = {"subject": contact.subject, "what": contact.what, "allow": contact.allow_advice}
    return remark("stopped-before-gate", form, **details, tool=tool)


def _done_elsewhere(form: str, tool: str, contact: Contact) -> Remark:
    code = f'node "{contact.node}"' if contact.node else "the agent"
    details = {"code": code, "what": contact.what, "allow": contact.allow_advice}
    return remark("work-done-elsewhere", form, **details, tool=tool, flag=f"{tool}=module:function")
