"""What the user says in playback, once the agent or the persona is no longer the recorded one."""

import json
from pathlib import Path

import pytest
from kit import one_node, says, scripted, stock
from langgraph.types import interrupt
from mock_openai import MockOpenAI

from simhuman import Persona, Scenario, Suite

SCRIPT = {"text": "A trip."}, {"text": "Oslo."}


def asking(question="Which city?", city="Oslo", **suite):
    def node(state):
        return says(question if len(state["messages"]) == 1 else f"Noted: {state['messages'][-1].text}")

    persona = Persona(name="Ana", goal="Book a trip.", facts={"city": city})
    return Suite(one_node(node), scenarios=[Scenario("asks", persona=persona, turns=2)], **suite)


def last_reply(report):
    return report.results[0].transcript.replies[-1].text


@pytest.mark.parametrize(
    ("change", "shown"), [({"question": "Which town?"}, "Which town?"), ({"city": "Rome"}, "Rome")]
)
def test_another_question_or_persona_is_a_miss_until_it_is_recorded(change, shown):
    with MockOpenAI(*SCRIPT, {"text": "By train."}) as server:
        asking(user_model=server.model()).run(record="tapes")
        changed = asking(user_model=server.model(), **change)
        [missed] = changed.run(playback="tapes").results
        assert (missed.verdict, shown in missed.reasons[0], len(server.requests)) == ("error", True, 2)
    with MockOpenAI(lambda body: {"text": "By train." if "Which" in str(body) else "A trip."}) as server:
        asking(user_model=server.model(), **change).run(record_missing="tapes")
    assert len(server.requests) == (1 if "question" in change else 2)
    assert last_reply(changed.run(playback="tapes")) == "Noted: By train."


def test_an_edited_offline_persona_answers_afresh():
    asking().run(record="tapes")
    assert last_reply(asking(city="Rome").run(playback="tapes")) == "Noted: Rome"


def test_its_new_words_are_a_miss_for_the_agents_model():
    def suite(city):
        persona = Persona(name="Ana", goal="Book a trip.", facts={"city": city})
        return Suite(stock(scripted("Which city?"), [], []), scenarios=[Scenario("asks", persona=persona)])

    suite("Oslo").run(record="tapes")
    assert [suite(city).run(playback="tapes").verdict for city in ("Oslo", "Rome")] == ["passed", "error"]


def test_version_1_plays_back_though_no_prompt_shows_the_users_own_words():
    def suite(**answers):
        def node(state):
            return says(model.invoke(f"Note that the stay ends: {interrupt('Until when?')}").text)

        persona = Persona(name="Ana", goal="Book.", facts={"first day": "May 2", "last day": "May 9"})
        return Suite(one_node(node), scenarios=[Scenario("asks", persona=persona, **answers)])

    model = scripted("Noted.")
    suite(answers=["I don't know."]).run(record="tapes")  # as the persona of version 1 answered
    data = json.loads((path := next(Path("tapes").rglob("*.json"))).read_text())
    path.write_text(json.dumps(data | {"version": 1, "words": []}))
    [played], [today] = suite().run(playback="tapes").results, suite().run().results
    assert (played.verdict, played.transcript.answers[0].text) == ("passed", "I don't know.")
    assert today.transcript.answers[0].text == "May 9"


def test_a_scrubbed_value_in_the_users_words_is_this_runs():
    with MockOpenAI({"text": "A trip."}, {"text": "Yes, 2031-03-03."}) as server:
        asking("On 2031-03-03?", user_model=server.model()).run(record="tapes")
    played = asking("On 2032-11-25?", user_model=server.model(), scrub=["dates"]).run(playback="tapes")
    assert last_reply(played) == "Noted: Yes, 2032-11-25."


def test_a_secret_fact_stays_out_of_the_file_and_still_reaches_the_agent():
    key, heard = "sk-proj-Abc123Abc123Abc123", []
    persona = Persona(name="Ana", goal="Log in.", facts={"key": key})
    agent = one_node(lambda state: heard.append(state["messages"][-1].text) or says("What is your key?"))
    suite = Suite(agent, scenarios=[Scenario("asks", persona=persona, turns=2)])
    suite.run(record="tapes")
    suite.run(playback="tapes")
    assert heard == ["Log in.", key] * 2
    assert "Abc123" not in next(Path("tapes").rglob("*.json")).read_text()


def test_playback_keeps_the_tokens_and_warns_of_another_model():
    with MockOpenAI(*SCRIPT) as server:
        [recorded] = asking(user_model=server.model()).run(record="tapes").results
    [played] = asking(user_model=server.model(model="big")).run(playback="tapes").results
    assert (played.tokens, [item.check for item in played.warnings]) == (recorded.tokens, ["model-changed"])
    assert recorded.tokens["persona"]


def test_damaged_words_are_an_error():
    asking().run(record="tapes")
    data = json.loads((path := next(Path("tapes").rglob("*.json"))).read_text())
    data["words"][0]["reply"] = {"said": 3}
    path.write_text(json.dumps(data))
    [result] = asking().run(playback="tapes").results
    assert (result.verdict, "damaged" in result.reasons[0]) == ("error", True)
