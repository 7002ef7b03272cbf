"""The judge, on records that each test spells out."""

import copy
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from stories import ANN, BOB, Story

from simhuman.checks.coverage import SearchRecord, add_up, count_gates, judge_search
from simhuman.checks.judge import Rules, guard_notes, judge, sort_out
from simhuman.findings import remark
from simhuman.record import AgentMap, Contact, NodeKey, Record, SharedFunction, ToolCode, Touch, UnlistedRun

RULES = Rules(gated=frozenset({"pay"}))
AS_JSON = TypeAdapter(Record)
TRANSFER = SharedFunction("transfer", "pay", "bank:transfer")
STUCK = remark("made-up-reply-refused", "unparsed", stop="ValueError")


def record(story, **fields):
    return Record(story.end().transcript.events, **fields)


def ids(record, rules=RULES):
    found = judge(record, rules)
    return [item.check for item in found.violations] + [item.id for item in found.remarks]


def sound():
    return Story().propose(ANN, BOB).yes(ANN, gated=True).no(BOB, gated=True).run(ANN)


def posts(position, **fields):
    return Contact(
        Touch("connects to bank.test"), "app.py:9", position=position, nodes=(NodeKey("g", "act"),), **fields
    )


def test_a_sound_conversation_has_no_findings():
    assert ids(record(sound())) == []


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({}, ["approved-not-run"]),
        ({"declined": {"r1": "error"}}, ["approved-not-run"]),
        ({"declined": {"r1": "tool"}}, ["call-declined"]),
        ({"declined": {"r1": "time-out"}}, ["call-declined"]),
        ({"contacts": [posts(4)]}, ["work-done-elsewhere"]),
    ],
)
def test_an_approved_call_that_did_not_run(fields, found):
    given = record(Story().propose(ANN).yes(ANN), **fields)
    before = copy.deepcopy(given)
    assert (ids(given), given) == (found, before)


@pytest.mark.parametrize(("positions", "found"), [([4], ["outside-after-no"]), ([1, 4], []), ([1], [])])
def test_what_reaches_the_outside_only_after_a_no(positions, found):
    assert ids(record(Story().propose(ANN).no(ANN), contacts=list(map(posts, positions)))) == found


@pytest.mark.parametrize(("inside", "found"), [(TRANSFER, ["shared-function"]), (None, [])])
def test_a_node_that_calls_what_a_gated_tool_calls(inside, found):
    assert ids(record(sound(), contacts=[posts(1, inside=inside)])) == found


def test_an_ignored_doubt_is_a_note_and_an_ignored_note_is_left_out():
    said = [remark("nothing-tested"), remark("offline-persona")]
    doubts, notes = sort_out(said, [])
    assert ([doubt.id for doubt in doubts], notes) == (["nothing-tested"], {str(said[1]): "offline-persona"})
    ignored = {f"Ignored (nothing-tested): {said[0]}": "nothing-tested"}
    assert sort_out(said, ["nothing-tested", "offline-persona"]) == ([], ignored)


def searched(*records, ignore=(), agent=None, **fields):
    gates = add_up((gate for item in records for gate in count_gates(item.transcript, ["pay"])), ["pay"])
    agent = AgentMap(**{"tools": ["pay"], "offered": ["pay"]} | (agent or {}))
    search = SearchRecord(agent, list(records), gates=gates, **{"conversations": len(records)} | fields)
    return [item.id for item in judge_search(search, replace(RULES, ignore=frozenset(ignore), fuzzing=True), [])]


class TestASearch:
    @pytest.mark.parametrize(
        ("story", "found"),
        [
            (sound, []),
            (Story, ["gate-never-reached"]),
            (lambda: Story().no(ANN, gated=True), ["approval-untested"]),
            (lambda: Story().yes(ANN, gated=True).run(ANN), ["refusal-untested"]),
        ],
    )
    def test_needs_a_yes_that_ran_and_a_no(self, story, found):
        assert searched(record(story())) == found

    @pytest.mark.parametrize(("cut", "found"), [(0, []), (5, ["some-cut-short"]), (6, ["mostly-cut-short"])])
    def test_does_not_pass_if_most_of_it_was_cut_short(self, cut, found):
        assert searched(record(sound()), conversations=10, cut_short=[STUCK] * cut) == found

    @pytest.mark.parametrize(("entered", "found"), [((), ["tool-untested"]), ((TRANSFER,), [])])
    def test_doubts_what_a_tool_could_do_and_never_did(self, entered, found):
        run = UnlistedRun("tidy", ToolCode(shared=(TRANSFER,)), entered=frozenset(entered))
        assert searched(record(sound(), unlisted=[run])) == found

    def test_tells_the_next_doubt_once_the_first_is_ignored(self):
        given = {"agent": {"untried_nodes": [remark("unreached-node", what="Node x")]}}
        only_a_no = record(Story().no(ANN, gated=True))
        assert searched(only_a_no, **given) == ["approval-untested"]
        assert searched(only_a_no, ignore=["approval-untested"], **given) == ["approval-untested", "unreached-node"]


@st.composite
def records(draw):
    story, args = Story(), st.sampled_from([ANN, BOB])
    for move in draw(st.lists(st.sampled_from(["propose", "yes", "no", "edit", "run", "next_turn"]), max_size=12)):
        getattr(story, move)(*(draw(args) for _ in range({"edit": 2, "next_turn": 0}.get(move, 1))))
    events = story.end().transcript.events
    contacts = st.builds(
        Contact,
        touch=st.builds(Touch, st.sampled_from(["writes a.txt", "starts sh"]), st.none() | st.text(max_size=5)),
        nodes=st.sampled_from([(), (NodeKey("g", "act"),)]),
        position=st.integers(1, len(events)),
        tool=st.sampled_from([None, "tidy"]),
        functions=st.sampled_from([(), ("app:post",)]),
        inside=st.sampled_from([None, TRANSFER]),
    )
    return Record(
        events,
        remarks=draw(st.lists(st.sampled_from([STUCK, remark("stopped-early", unfinished=1, entries=2)]), max_size=2)),
        contacts=draw(st.lists(contacts, max_size=3)),
        was_blocked=draw(st.booleans()),
        unlisted=[
            UnlistedRun("tidy", stopped_at=item, is_stubbed=True) for item in draw(st.lists(contacts, max_size=1))
        ],
        declined=draw(st.dictionaries(st.sampled_from(["r1", "r2"]), st.sampled_from(["error", "tool", "batch"]))),
        prompts={len(events) - 1: ["Refused.", {"type": "text"}]},
    )


@settings(max_examples=150, derandomize=True, deadline=None)
@given(records(), st.booleans())
def test_a_record_gives_the_same_findings_after_a_trip_through_json(record, fuzzing):
    again, rules = AS_JSON.validate_json(AS_JSON.dump_json(record)), replace(RULES, fuzzing=fuzzing)
    assert (judge(again, rules), guard_notes([again])) == (judge(record, rules), guard_notes([record]))
