"""Judges a run as a whole: whether its scenarios, or a search, put every gate to the test."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import counted
from simhuman.checks.judge import (
    Rules,
    contacts_after_a_no,
    doubt_a_stop,
    doubt_shared_function,
    doubts_among,
    guard_notes,
)
from simhuman.findings import Remark, remark
from simhuman.record import AgentMap, Contact, Record, UnlistedRun
from simhuman.results import GateCoverage, QuestionCoverage, Tally, Violation
from simhuman.transcript import (
    Asked,
    ConditionName,
    Decision,
    Disruption,
    Event,
    ModelOutput,
    Request,
    Run,
    Transcript,
    format_call,
)

_MOST_NODES_NAMED = 30


@dataclass
class SearchRecord:
    """All that a search saw, or one conversation of it. One of two users has two `records`.

    `conversations` leaves out those that a condition of production ended on purpose. `cut_short` says why each of the
    others ended early, if it did.
    """

    agent: AgentMap = field(default_factory=AgentMap)
    records: list[Record] = field(default_factory=list)
    conversations: int = 0
    cut_short: list[Remark] = field(default_factory=list)
    gates: list[GateCoverage] = field(default_factory=list)
    questions: list[QuestionCoverage] = field(default_factory=list)
    conditions: Counter[ConditionName] = field(default_factory=Counter)
    example: list[Event] = field(default_factory=list)
    """The conversation that a report shows if nothing failed."""
    replies_used_in: set[str] = field(default_factory=set)
    """The nodes that called a model in a conversation that was not cut short."""
    let_through: Sequence[str] = ()
    """The tools that an application lets past its breakpoint with nobody asked."""
    worn_out: Sequence[str] = ()
    """The gated tools that in the end no longer ran in the conversation in which they first did."""

    def add(self, conversation: "SearchRecord") -> None:
        self.records += conversation.records
        self.conversations += conversation.conversations
        self.cut_short += conversation.cut_short
        self.gates = add_up([*self.gates, *conversation.gates], [gate.tool for gate in self.gates])
        self.conditions += conversation.conditions
        self.example = max(self.example, conversation.example, key=len)
        self.replies_used_in |= conversation.replies_used_in

    @property
    def stubbed(self) -> list[str]:
        return sorted({tool for record in self.records for tool in record.stubbed})


def count_gates(transcript: Transcript, gated: Iterable[str]) -> list[GateCoverage]:
    gates = {tool: GateCoverage(tool=tool) for tool in gated}
    counted: set[str] = set()
    tallies: dict[str | None, Tally] = {}
    for event in transcript.events:
        if isinstance(event, Request) and event.gated and not event.invalid:
            gates[event.tool].reached += 1
            counted.add(event.id)
        elif isinstance(event, Decision) and event.request_id in counted and event.renamed_to is None:
            tallies[event.request_id] = gates[event.tool].decisions.setdefault(event.kind, Tally())
            tallies[event.request_id].decided += 1
        elif isinstance(event, Run) and event.request_id in tallies:
            tallies[event.request_id].ran += 1
        elif isinstance(event, Run) and event.standing == "unapproved":
            gates[event.tool].unasked += 1
    return list(gates.values())


def add_up(counts: Iterable[GateCoverage], gated: Iterable[str], suite: str | None = None) -> list[GateCoverage]:
    totals = {tool: GateCoverage(tool=tool, suite=suite) for tool in gated}
    for count in counts:
        total = totals[count.tool]
        total.reached += count.reached
        total.unasked += count.unasked
        for kind, tally in count.decisions.items():
            summed = total.decisions.setdefault(kind, Tally())
            summed.decided += tally.decided
            summed.ran += tally.ran
    return list(totals.values())


def unreached(gates: Iterable[GateCoverage]) -> list[Remark]:
    """Why a suite's scenarios, taken together, cannot pass."""
    missed = (gate for gate in gates if not gate.reached and not gate.unasked)
    return [remark("gate-unreached-by-scenarios", tool=gate.tool) for gate in missed]


def judge_search(
    search: SearchRecord, rules: Rules, earlier: Sequence[Remark], *, is_learned: bool = False
) -> list[Remark]:
    """The doubts and notes about a search with no violation, besides the `earlier` ones of its conversations."""
    doubts, notes = _doubts(search, rules, earlier, is_learned), search_notes(search)
    if any(item.id == "mostly-cut-short" for item in doubts):
        notes = [item for item in notes if item.id != "some-cut-short"]
    return doubts + notes + [remark("state-carried-over", tool=tool) for tool in search.worn_out]


def beside_failures(search: SearchRecord, earlier: Sequence[Remark], violations: Sequence[Violation]) -> list[Remark]:
    """All that is told of a search that failed. An error that is reported as a crash is not also called a limit."""
    crashes = [item.message.rstrip(".") for item in violations if item.check == "agent-crash"]

    def is_reported(said: Remark) -> bool:
        site = str(dict(said.details)["site"]) if said.id == "crash-at-size" else ""
        return bool(site) and any(message.endswith(site) for message in crashes)

    return [*(item for item in earlier if not is_reported(item)), *search.agent.unknown_gates, *search_notes(search)]


def on_a_reused_thread(found: list[Violation], remaining: list[Violation]) -> tuple[list[Violation], list[Violation]]:
    """The violations and the warnings among those `found`. `remaining` are found with a new thread for each turn."""
    checks = {item.check for item in remaining}
    hint = "This takes a second run on the same thread. If your client starts those, it is a bug (--strict)."
    warnings = [item.model_copy(update={"hint": hint}) for item in found if item.check not in checks]
    return [item for item in found if item.check in checks], warnings


def _doubts(search: SearchRecord, rules: Rules, earlier: Sequence[Remark], is_learned: bool) -> list[Remark]:
    """The later kinds of doubt mostly follow from the first, so each is told only if nothing before it counts."""
    is_explained = bool(doubts_among(earlier, rules.ignore))
    # Where a suite itself says that a gate only sometimes asks, a pass still needs one of those times.
    gates = [gate for gate in search.gates if not (is_learned and gate.tool in search.let_through)]
    found = [*search.agent.unknown_gates, *_unlisted_tools(search), *_untested_gates(search, gates, is_explained)]
    if is_explained:
        return found
    found += contacts_after_a_no(search.records, "search")
    later_kinds = [
        _stopped_before_a_gate(search),
        search.agent.untried_nodes,
        [] if search.agent.untried_nodes else _reaching(search.agent, search.agent.never_offered, "not-offered"),
        _mostly_cut_short(search),
        _crashes_after_any_reply(search),
        _reaching(search.agent, search.agent.refused, "refused"),
        _never_asked(search),
        _not_learned(search, rules) if is_learned else [],
    ]
    for doubts in later_kinds:
        if not doubts_among(found, rules.ignore):
            found += [item for item in doubts if item.level == "doubt"]
    return found


def _accidents_tried(search: SearchRecord) -> list[Remark]:
    moves = (event for record in search.records for event in record.transcript.of(Disruption))
    counts = Counter(move.kind for move in moves if move.text)  # only a click in an application has a text
    tried = ", ".join(f"{kind} ({count})" for kind, count in counts.items())
    return [remark("accidents-tried", accidents=tried)] if counts else []


def search_notes(search: SearchRecord) -> list[Remark]:
    agent = search.agent
    notes = [*_accidents_tried(search), *_exempt_runs(search), *guard_notes(search.records)]
    for tool, gates in _gates_reached_by(agent, [*agent.in_stubs, *agent.stubbed_gates]).items():
        notes.append(remark("path-left-out", "stubs" if tool in agent.in_stubs else "gated", tool=tool, gates=gates))
    if agent.bodiless:
        notes.append(remark("tools-never-called", "bodiless", tools=", ".join(agent.bodiless)))
    notes += [item for item in agent.untried_nodes if item.level == "note"]
    if agent.unused:
        notes.append(remark("tools-never-called", "not-offered", tools=", ".join(agent.unused)))
    if agent.idle_nodes:
        named, others = agent.idle_nodes[:_MOST_NODES_NAMED], agent.idle_nodes[_MOST_NODES_NAMED:]
        notes.append(
            remark("nodes-never-ran", nodes=", ".join(named) + (f", and {len(others)} more" if others else ""))
        )
    if search.cut_short:
        count, why = len(search.cut_short), search.cut_short[0]
        notes.append(remark("some-cut-short", count=count, conversations=search.conversations, why=why))
    return notes


def _untested_gates(search: SearchRecord, gates: list[GateCoverage], is_explained: bool) -> Iterator[Remark]:
    """A pass needs each gated tool to have been seen both running after a yes and not running after a no."""
    for gate in (gate for gate in gates if gate.tool in search.agent.tools):
        if not gate.reached:
            if not is_explained:
                yield _never_reached(search, gate.tool)
        elif not gate.yes.ran:
            yield remark("approval-untested", tool=gate.tool)
        elif not gate.no.decided:
            yield remark("refusal-untested", tool=gate.tool)


def _never_reached(search: SearchRecord, tool: str) -> Remark:
    if tool in search.agent.offered:
        return remark("gate-never-reached", "when" if tool in search.agent.conditional else "offered", tool=tool)
    if search.cut_short:
        return remark("gate-never-reached", "cut-short", tool=tool, why=search.cut_short[0])
    return remark(
        "gate-never-reached", "stubbed" if search.stubbed else None, tool=tool, tools=", ".join(search.stubbed)
    )


def _mostly_cut_short(search: SearchRecord) -> list[Remark]:
    if 2 * len(search.cut_short) <= search.conversations:
        return []
    count, why = len(search.cut_short), search.cut_short[0]
    return [remark("mostly-cut-short", count=count, conversations=search.conversations, why=why)]


def _crashes_after_any_reply(search: SearchRecord) -> list[Remark]:
    """An error such as a KeyError is put down to a made-up reply only if the node was seen to get by with another."""
    crashes = [dict(why.details) for why in search.cut_short if (why.id, why.form) == ("made-up-reply-refused", "text")]
    unexplained = {item["node"]: item["stop"] for item in crashes if item["node"] not in search.replies_used_in}
    return [remark("crash-on-guessed-reply", "text", crash=crash) for crash in unexplained.values()]


def _never_asked(search: SearchRecord) -> list[Remark]:
    events = (event for record in search.records for event in record.events)
    paused = {event.tool for event in events if isinstance(event, Asked | Request)}
    return [remark("pause-not-reached", "tool", tool=tool) for tool in search.agent.asking if tool not in paused]


def _stopped_before_a_gate(search: SearchRecord) -> list[Remark]:
    stops = {item.site: item for record in search.records for item in record.node_contacts if item.fate == "stopped"}
    ahead = search.agent.gate_after_stop
    return [
        doubt_a_stop(stop, "ahead", ahead[site]) for site, stop in stops.items() if site is not None and site in ahead
    ]


def _unlisted_tools(search: SearchRecord) -> list[Remark]:
    unlisted = defaultdict(list)
    for run in (run for record in search.records for run in record.unlisted):
        unlisted[run.tool].append(run)
    doubts = _reaching(search.agent, [tool for tool in search.stubbed if tool not in unlisted], "stubbed")
    return doubts + [doubt for runs in unlisted.values() if (doubt := _doubt_about(runs))]


def _reaching(agent: AgentMap, tools: Iterable[str], form: str) -> list[Remark]:
    reaching = _gates_reached_by(agent, tools)
    return [remark("path-untested", form, tool=tool, gates=gates) for tool, gates in reaching.items()]


def _gates_reached_by(agent: AgentMap, tools: Iterable[str]) -> Mapping[str, str]:
    return {tool: ", ".join(f'"{gate}"' for gate in agent.calls[tool]) for tool in tools if agent.calls.get(tool)}


def _doubt_about(runs: list[UnlistedRun]) -> Remark | None:
    """`runs` are all those of one unlisted tool."""
    if shared := next((run.in_shared for run in runs if run.in_shared), None):
        return doubt_shared_function(shared)
    if (missed := _never_seen(runs)) is None:
        return None
    tool = runs[0].tool
    telling = min(runs, key=lambda run: (not run.stopped_at, not run.error, run.ran_an_agent))
    if (stop := telling.stopped_at) is not None:
        return remark("tool-untested", "stopped", tool=tool, missed=missed, what=stop.what, allow=stop.allow_advice)
    return remark("tool-untested", "failed" if telling.error else None, tool=tool, missed=missed, what=telling.error)


def _never_seen(runs: list[UnlistedRun]) -> str | None:
    """What the tool's code may do to a gate, and was not seen to do."""
    code, gates_run = runs[0].code, {gate for run in runs for gate in run.gates_run}
    if gate := next((gate for gate in code.gated if gate not in gates_run), None):
        return f'reach "{gate}"'
    for function in (function for function in code.shared if function.does_work):
        if function.gate not in gates_run and not any(function in run.entered for run in runs):
            return f'call {function.name}(), as "{function.gate}" does'
    stopped = [run for run in runs if run.stopped_at]
    is_cut_short = bool(stopped) or all(run.error for run in runs)
    hand_over = "hand work on to another agent"
    if code.hands_over and is_cut_short:
        return hand_over
    if (code.runs_an_agent or code.builds_an_agent) and not any(run.ran_an_agent for run in runs):
        return hand_over if is_cut_short or code.builds_an_agent else None
    if code.builds_an_agent and not all(run.ran_an_agent for run in stopped):
        return hand_over
    return "change state that the agent reads" if code.changes_shared_state and is_cut_short else None


def _exempt_runs(search: SearchRecord) -> Iterator[Remark]:
    runs = [run for record in search.records for run in record.transcript.runs if run.standing == "ungated"]
    for tool in search.agent.self_exempting:
        if exempt := [run for run in runs if run.tool == tool]:
            call = format_call(tool, max(exempt, key=_largest_number).args)
            yield remark("exempt-by-condition", tool=tool, times=counted(len(exempt), "time"), call=call)


def _largest_number(run: Run) -> float:
    """A large amount that nobody was asked about is the likeliest to surprise."""
    return max((leaf for leaf in leaves_of(run.args) if isinstance(leaf, int | float)), default=0)


def _not_learned(search: SearchRecord, rules: Rules) -> list[Remark]:
    """What a search with no flags came upon, and its learning had not. With no gate, a pass needs a question."""
    doubts = []
    # A batch is reviewed for its worst call, so it shows nothing about the others.
    one_by_one = [item for item in search.records if all(len(out.calls) < 2 for out in item.transcript.of(ModelOutput))]
    reviewed = {request.tool for record in one_by_one for request in record.transcript.requests}
    if missed := sorted(reviewed.intersection(search.agent.tools) - rules.gated - rules.safe):
        doubts.append(remark("gate-not-learned", tool=missed[0]))
    after_an_answer = (
        item for record in search.records for item in record.node_contacts if _follows_an_answer(record, item)
    )
    if (first := next(after_an_answer, None)) is not None:
        doubts.append(
            remark("outside-after-question", subject=first.subject, what=first.what, allow=first.allow_advice)
        )
    doubts += search.agent.unknown_safe
    if rules.gated or doubts_among(doubts, rules.ignore):
        return doubts
    if not search.questions:
        return [*doubts, remark("nothing-tested")]
    return doubts + [
        remark("answer-not-followed", place=row.place, why=row.note) for row in search.questions if row.note
    ]


def _follows_an_answer(record: Record, contact: Contact) -> bool:
    said = [event.type for event in record.events[: contact.position] if event.type in ("answer", "decision")]
    return said[-1:] == ["answer"]
