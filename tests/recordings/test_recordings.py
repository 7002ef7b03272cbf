import json
from itertools import count
from pathlib import Path

import pytest
from kit import REFUND, cli, one_node, says, stock
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from mock_openai import API_KEY, MockOpenAI, Response, failure
from pydantic import BaseModel

from simhuman import Persona, Policy, Scenario, Suite, UsageError, approve, expect

ANA = Persona(name="Ana", goal="Get my money back.")


def provider(numbers=None):
    """Plays all three roles. No two replies are alike, so a mix-up would show."""
    numbers = numbers or count()

    def respond(body):
        fields = body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
        if "passed" in fields:
            return {"reason": f"Reason {next(numbers)}.", "passed": True}
        if fields:
            return {"text": "" if "done" in fields else f"Refund{'!' * next(numbers)}", "done": True}
        is_first = body["messages"][-1]["role"] == "user"
        return (
            Response(tool_calls=[("refund", REFUND[1] | {"cents": next(numbers)})])
            if is_first
            else f"Sent {next(numbers)}."
        )

    return MockOpenAI(respond)


def suite_on(model, **scenario):
    scenario = {"persona": ANA, "policy": Policy({"refund": approve()}), "expect": expect.judge("refunds")} | scenario
    return Suite(
        stock(model), gated=["refund"], scenarios=[Scenario("refunds", **scenario)], user_model=model, judge_model=model
    )


def gist(report):
    return [(result.verdict, result.events, result.notes) for result in report.results]


@pytest.mark.parametrize("streaming", [False, True])
def test_every_role_plays_back_under_concurrency_and_repeats(streaming):
    with provider() as server:
        suite = suite_on(server.model(streaming=streaming))
        recorded = suite.run(record="tapes", repeat=6, concurrency=3)
        calls = len(server.requests)
        played = suite.run(playback="tapes", repeat=6, concurrency=6)
    assert (recorded.verdict, len(server.requests)) == ("passed", calls)
    assert gist(played) == gist(recorded)
    assert len({result.events[0].text for result in played.results}) == 6


def test_files_are_versioned_stable_and_free_of_keys():
    texts = []
    for folder in ("first", "second"):
        with provider() as server:
            suite_on(server.model(), say=f"My key is {API_KEY}, or sk-proj-Abc123Abc123Abc123.").run(record=folder)
        [path] = (path for path in Path(folder).rglob("*") if path.is_file())
        texts.append(path.read_text())
    assert texts[0] == texts[1]
    assert json.loads(texts[0])["version"] == 3
    assert API_KEY not in texts[0] and "Abc123" not in texts[0]


@pytest.mark.parametrize("reply", ["Noted.", "Noted. Is there anything else?"])
@pytest.mark.parametrize("last", ["By card, please.", ""])
def test_a_user_with_nothing_new_to_say_ends_there_in_playback_too(reply, last):
    with MockOpenAI({"text": "A refund."}, {"text": "By card."}, {"text": last}) as server:
        scenarios = [Scenario("ends", persona=ANA)]
        suite = Suite(one_node(lambda state: says(reply)), scenarios=scenarios, user_model=server.model())
        recorded = suite.run(record="tapes")
        assert gist(suite.run(playback="tapes")) == gist(recorded)
    [result] = recorded.results
    assert (result.verdict, result.ending, len(server.requests)) == ("passed", "done", 3)
    assert [event.text for event in result.events] == ["A refund.", reply, "By card.", reply]


class Label(BaseModel):
    label: str


@pytest.mark.parametrize(
    "call",
    [
        lambda model: "".join(chunk.text for chunk in model.stream("Go.")),
        lambda model: model.with_structured_output(Label).invoke("Go.").label,
        lambda model: " ".join(reply.text for reply in model.batch(["Go.", "Stop."])),
        lambda model: model.invoke("Go.").text + model.invoke("Go.").text,
    ],
)
def test_streams_structured_output_and_repeated_prompts(call):
    numbers = count()
    with MockOpenAI(lambda body: {"label": f"n{next(numbers)}"}) as server:
        model = server.model()
        suite = Suite(one_node(lambda state: says(call(model))), scenarios=[Scenario("calls", say="Go.")])
        recorded = suite.run(record="tapes")
    assert recorded.verdict == "passed"
    assert gist(suite.run(playback="tapes")) == gist(recorded)


def test_a_failure_that_the_agent_handles_is_played_back():
    def node(state):
        try:
            return {"messages": [model.invoke("Go.")]}
        except Exception as error:
            return {"messages": [AIMessage(f"Sorry: {error.status_code}.")]}

    with MockOpenAI(failure(503)) as server:
        model = server.model(max_retries=0)
        suite = Suite(one_node(node), scenarios=[Scenario("fails", say="Go.", expect=expect.reply_contains("503"))])
        suite.run(record="tapes")
    assert suite.run(playback="tapes").verdict == "passed"


def test_a_miss_is_an_error_that_shows_the_change_and_calls_nothing():
    def suite(prompt):
        return Suite(
            create_agent(server.model(), system_prompt="Be kind. " * 40 + prompt),
            scenarios=[Scenario("chat", say="Hi.")],
        )

    with MockOpenAI("Hello.") as server:
        suite("Be brief.").run(record="tapes")
        [result] = suite("Be thorough.").run(playback="tapes").results
    assert (result.verdict, len(server.requests)) == ("error", 1)
    minus, plus = (line for line in result.reasons[0].splitlines() if line.startswith("  "))
    assert minus.endswith("Be brief.") and plus.endswith("Be thorough.")


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (Path.unlink, "no recording"),
        (lambda path: path.write_text("{"), "not valid JSON"),
        (lambda path: path.write_text('{"version": 9}'), "Upgrade"),
    ],
)
def test_a_missing_or_bad_file_is_an_error(damage, problem):
    with provider() as server:
        suite = suite_on(server.model())
        suite.run(record="tapes")
    damage(next(Path("tapes").rglob("*.json")))
    [result] = suite.run(playback="tapes").results
    assert (result.verdict, problem in result.reasons[0]) == ("error", True)


def test_two_conversations_with_one_name_cannot_be_recorded():
    with pytest.raises(UsageError, match="Rename one"):
        Suite(one_node(lambda state: says("Hi.")), scenarios=[Scenario("same", say="Hi.")] * 2).run(record="tapes")


def test_playback_needs_no_key_no_server_and_no_model_flag():
    Path("suite.py").write_text(
        "from kit import *\nfrom simhuman import *\n"
        "scenario = Scenario('a', persona='terse', policy=Policy(default=approve()), expect=expect.judge('refunds'))\n"
        "suite = Suite(stock(ChatOpenAI(model='m')), gated=['refund'], scenarios=[scenario])"
    )
    with provider() as server:
        assert (
            cli(
                "run", "suite.py", "--model", "m", "--record", "tapes", "--seed", 5, "--json", "a.json", env=server.env
            ).returncode
            == 0
        )
    assert cli("run", "suite.py", "--playback", "tapes", "--json", "b.json").returncode == 0
    first, second = (json.loads(Path(name).read_text())["results"][0]["events"] for name in ("a.json", "b.json"))
    assert first == second


def secretive_suite(server, ending="Go."):
    text = "Use postgres://app:Zq7@db, Zq7Zq7Zq7, ?api_key=Zq7 and Bearer " + "Zq7" * 6 + f" {ending}"
    return Suite(create_agent(server.model()), scenarios=[Scenario("chat", say=[text, "Again."])])


def test_secrets_stay_out_of_a_recording_that_still_plays_back(monkeypatch):
    monkeypatch.setenv("DB_PASS", "Zq7Zq7Zq7")
    with MockOpenAI("It is password=Zq7.") as server:
        secretive_suite(server).run(record="tapes")
        assert secretive_suite(server).run(playback="tapes").verdict == "passed"
    assert "Zq7" not in next(Path("tapes").rglob("*.json")).read_text()


def test_a_recording_from_a_release_that_hid_less_plays_back(monkeypatch):
    monkeypatch.setenv("DB_PASS", "Zq7Zq7Zq7")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    with MockOpenAI("Hello.") as server:
        secretive_suite(server).run(record="tapes")
        path = next(Path("tapes").rglob("*.json"))
        recording = json.loads(path.read_text())
        for call in recording["calls"]:
            as_released = "Use [redacted]://[redacted]@db, Zq7Zq7Zq7, ?api_key=Zq7 and Bearer [redacted] Go."
            call["prompt"][0]["content"] = as_released
        path.write_text(json.dumps(recording))
        assert secretive_suite(server).run(playback="tapes").verdict == "passed"
        [miss] = secretive_suite(server, "Stop.").run(playback="tapes").results
    assert (miss.verdict, "Zq7" in miss.reasons[0]) == ("error", False)
