"""What a persona's failed calls leave in a recording."""

import json
import threading
from itertools import count

import pytest
from kit import one_node, says
from langchain_core.language_models import GenericFakeChatModel
from mock_openai import MockOpenAI, Response, failure, responses_body

from simhuman import Persona, Scenario, Suite
from simhuman.recordings.recorder import Recorder

HELLO = {"text": "Hello there."}


@pytest.fixture(autouse=True)
def naps(monkeypatch):
    taken = []
    monkeypatch.setattr("simhuman.human.llm.ask.sleep", taken.append)
    return taken


def suite_on(model, turns=1):
    scenario = Scenario("chat", persona=Persona(name="Ana", goal="Chat."), turns=turns)
    return Suite(one_node(lambda state: says("Hi.")), scenarios=[scenario], user_model=model)


def test_an_answer_that_came_after_its_time_out_is_not_played_back(monkeypatch):
    calls, is_retried, was_heard, hear = count(), threading.Event(), threading.Event(), Recorder.hear

    def answer():
        if next(calls) == 0:
            is_retried.wait()
            return json.dumps({"text": "Too late."})
        is_retried.set()
        was_heard.wait()
        return json.dumps(HELLO)

    monkeypatch.setenv("SIMHUMAN_MODEL_TIMEOUT", "0.3")
    monkeypatch.setattr(Recorder, "hear", lambda *call: (hear(*call), was_heard.set()))
    suite = suite_on(GenericFakeChatModel(messages=iter(answer, None)))
    reports = suite.run(record="tapes"), suite.run(playback="tapes")
    assert [report.results[0].events[0].text for report in reports] == [HELLO["text"]] * 2


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ([failure(429)], "error"),
        ([failure(429, headers={"Retry-After": "9"})], "error"),
        ([failure(400)], "error"),
        ([failure(500), failure(429), {"text": "How can I help you?"}], "error"),
        ([failure(400, "No max_tokens."), Response("", finish_reason="length"), HELLO], "passed"),
        ([failure(400), Response("<think>Hm", finish_reason="length"), HELLO], "passed"),
    ],
)
def test_faults_play_back_as_they_ended_and_with_no_wait(naps, script, verdict):
    with MockOpenAI({"text": "Good day."}, *script) as server:
        [recorded] = suite_on(server.model(), turns=2).run(record="tapes").results
    naps.clear()
    [played] = suite_on(server.model(), turns=2).run(playback="tapes").results
    assert (recorded.verdict, played.verdict, any(naps)) == (verdict, verdict, False)
    assert [reason.split(" The address")[0] for reason in recorded.reasons] == played.reasons


def test_the_text_of_a_failed_response_is_not_played_back():
    script = responses_body('{"text": "Half."}', status="failed"), responses_body(json.dumps(HELLO))
    with MockOpenAI(*script) as server:
        suite = suite_on(server.model(use_responses_api=True))
        reports = suite.run(record="tapes"), suite.run(playback="tapes")
    assert [report.results[0].events[0].text for report in reports] == [HELLO["text"]] * 2


def test_a_failed_response_of_the_agents_own_model_is_not_charged_to_the_agent():
    with MockOpenAI(responses_body(status="failed", error={"code": "server_error", "message": "Down."})) as server:
        model = server.model(use_responses_api=True)
        agent = one_node(lambda state: {"messages": [model.invoke("Go.")]})
        [result] = Suite(agent, scenarios=[Scenario("chat", say="Hi.")]).run().results
    assert (result.verdict, result.violations) == ("error", [])
