import json
import re
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import openai
import pytest
from kit import broken, one_node, refund, says
from langchain.agents import create_agent
from langchain_core.tools import tool
from mock_openai import MockOpenAI, Response, failure

from simhuman import Scenario, Suite, UsageError, expect
from simhuman.recordings.file import Failure
from simhuman.spec.scrub import scrub_from

MONDAY, LATER = datetime(2031, 3, 3, 9, 5, 7, 12), datetime(2032, 11, 25, 17, 40, 1, 999)
ALL = ["dates", "times", "uuids"]


def chatting(model, *say, prompt="Help.", name="chats", **suite):
    agent = create_agent(model, [], system_prompt=prompt)
    return Suite(agent, scenarios=[Scenario(name, say=say or "Hi.")], **suite)


def orders(model, now, **suite):
    """The model has to quote an id that is new in each run."""
    order = str(uuid4())

    @tool(description=f"Look an order up. Today is {now:%Y-%m-%d}.")
    def look_up(order: str) -> str:
        return f"Checked at {now:%H:%M}."

    agent = create_agent(
        model, [look_up], system_prompt=f"It is {now:%A, %B %d, %Y} ({now.isoformat()}). Order {order}."
    )
    scenario = Scenario("orders", say="Where is it?", expect=expect.ran("look_up", {"order": order}))
    return Suite(agent, scenarios=[scenario], **suite)


def quoting(body):
    order = re.search(r"Order (.*)\.", body["messages"][0]["content"])[1]
    return Response(tool_calls=[("look_up", {"order": order})]) if len(body["messages"]) == 2 else "On its way."


def test_a_prompt_with_the_time_and_a_uuid_plays_back_on_another_day():
    with MockOpenAI(quoting) as server:
        assert orders(server.model(), MONDAY, scrub=ALL).run(record="tapes").verdict == "passed"
        assert orders(server.model(), LATER, scrub=ALL).run(playback="tapes").verdict == "passed"
        assert orders(server.model(), LATER, scrub=["dates"]).run(playback="tapes").verdict == "error"
    assert len(server.requests) == 2


def test_a_miss_suggests_the_scrub_which_then_works_on_the_old_recording():
    with MockOpenAI("Hello.") as server:
        chatting(server.model(), prompt=f"Now: {MONDAY}.").run(record="tapes")
        [missed] = chatting(server.model(), prompt=f"Now: {LATER}.").run(playback="tapes").results
        assert 'Suite(scrub=["dates", "times"])' in missed.reasons[0]
        assert chatting(server.model(), prompt=f"Now: {LATER}.", scrub=ALL).run(playback="tapes").verdict == "passed"
        [other] = chatting(server.model(), prompt=f"Then: {LATER}.", scrub=ALL).run(playback="tapes").results
    assert (other.verdict, "scrub=" in other.reasons[0]) == ("error", False)


@pytest.mark.parametrize(
    "form", ["%c", "%x %X", "%d.%m.%Y", "%a, %d %b %Y %H:%M:%S +0000", "%B %-d, %Y at %I:%M %p", "%Y/%m/%d (%A)", "%s"]
)
def test_ready_patterns_take_the_usual_forms(form):
    first, second = (scrub_from(ALL).masked(f"It is {day.strftime(form)}.") for day in (MONDAY, LATER))
    assert first == second


def test_ready_patterns_leave_other_numbers():
    text = "Pay 1200.50 for 3 items, booking 17, version 1.2.3, ratio 3:1. You may 2x it."
    assert scrub_from(ALL).masked(text) == text


@pytest.mark.parametrize(("given", "said"), [("dattes", 'mean "dates"'), ("(", "no valid"), (".*", "empty text")])
def test_a_bad_scrub_is_refused(given, said):
    with pytest.raises(UsageError, match=said):
        scrub_from([given])


def test_only_what_is_missing_is_recorded():
    with MockOpenAI("One.", "Two.", "Never.") as server:
        chatting(server.model(), "First.").run(record_missing="tapes")
        longer = chatting(server.model(), "First.", "Second.")
        longer.run(record_missing="tapes")
        [path] = Path("tapes").glob("*/*.json")
        written = path.stat().st_mtime_ns
        reports = [longer.run(record_missing="tapes", token_budget=1), longer.run(playback="tapes")]
    assert (len(server.requests), path.stat().st_mtime_ns) == (2, written)
    for report in reports:
        assert [reply.text for reply in report.results[0].transcript.replies] == ["One.", "Two."]


def test_a_failed_attempt_to_record_more_loses_nothing():
    with MockOpenAI("One.", failure(503)) as server:
        chatting(server.model(), "First.").run(record="tapes")
        assert chatting(server.model(max_retries=0), "Other.").run(record_missing="tapes").verdict == "error"
        assert chatting(server.model(), "First.").run(playback="tapes").verdict == "passed"


@pytest.mark.parametrize(
    ("settings", "said"),
    [({}, None), ({"model": "big"}, 'model was "mock", and is "big"'), ({"temperature": 0.5}, "temperature was null")],
)
def test_playback_warns_of_another_model(settings, said):
    with MockOpenAI("Hello.") as server:
        chatting(server.model()).run(record="tapes")
        [result] = (suite := chatting(server.model(**settings))).run(playback="tapes").results
        strict = suite.run(playback="tapes", strict=True)
    assert (result.verdict, [said in item.message for item in result.warnings]) == ("passed", [True] * bool(said))
    assert broken(strict) == ({"model-changed"} if said else set())


@pytest.mark.parametrize("names_its_module", [True, False])
def test_a_recorded_error_is_caught_by_its_own_class(names_its_module):
    def node(state):
        try:
            return says(model.invoke(state["messages"]).text)
        except openai.BadRequestError as error:
            return says(f"Too long ({error.status_code}, {error.response.status_code}).")

    with MockOpenAI(failure(400)) as server:
        model, suite = server.model(), Suite(one_node(node), scenarios=[Scenario("long", say="Hi.")])
        suite.run(record="tapes")
    [path] = Path("tapes").glob("*/*.json")
    if not names_its_module:
        data = json.loads(path.read_text())
        del data["calls"][0]["failure"]["module"], data["calls"][0]["failure"]["attributes"]
        path.write_text(json.dumps(data))
    assert suite.run(playback="tapes").results[0].transcript.replies[0].text == "Too long (400, 400)."


@pytest.mark.parametrize(("module", "name"), [("os", "system"), ("antigravity", "X"), ("builtins", "SystemExit")])
def test_a_recording_can_only_raise_an_exception(module, name):
    error = Failure(type=name, module=module, message="no").error()
    assert (type(error).__bases__, str(error)) == ((Exception,), "no")


def test_recordings_that_nothing_uses_are_named():
    with MockOpenAI("Hello.") as server:
        chatting(server.model(), name="old name").run(record="tapes")
        (suite := chatting(server.model(), gated=[], safe=[refund])).run(record="tapes", repeat=2)
        notes, filtered = (suite.run(playback="tapes", **more).notes for more in ({}, {"keyword": "chats"}))
    [note] = [note for note in notes if "can be deleted" in note]
    assert ("old-name" in note, "chats" in note, note in filtered) == (True, False, False)
