from typing import Literal

import pytest
from mock_openai import MockOpenAI
from pydantic import BaseModel, Field

from simhuman.errors import SimulatorError
from simhuman.human.persona import Persona
from simhuman.human.user import SimulatedUser
from simhuman.pauses import Question
from simhuman.transcript import (
    Answer,
    Asked,
    Decision,
    ModelOutput,
    Reply,
    Request,
    Run,
    ToolCall,
    Transcript,
    UserMessage,
)

TEAS = Question("Which tea would you like today?", ["Black", "Green", "Mint", "Oolong"])
FACTS = {"tea": "green", "cups": 2}
ENDED = Transcript([UserMessage(text="Tea, please."), Reply(text="It is ordered.")])
CHAT = Transcript(
    [
        UserMessage(text="Some tea, please."),
        Asked(text="Black or green tea?", options=["Black", "Green"], pause=1),
        Answer(text="Green", option="Green", source="model"),
        Asked(text="Loose or in bags?", pause=2),
        Answer(text="Loose leaves", source="model"),
        UserMessage(text="Send it from home to work. No sugar."),
        UserMessage(text="要热的"),
        Reply(text="It is ordered."),
    ]
)


class Order(BaseModel):
    tea: Literal["Black", "Green"]
    cups: int = Field(gt=0)
    note: str = "none"


def user(server, seed=0, **traits):
    return SimulatedUser(Persona(name="A", goal="Buy tea.", facts=FACTS, **traits), server.model(), seed)


def pose(server, question=TEAS, method="answer", **settings):
    asked = Asked(text=question.text, options=list(question.options), pause=1)
    return getattr(user(server, **settings), method)(question, Transcript([UserMessage(text="Hello"), asked]))


def assert_strict(schema):
    assert set(schema) <= {
        "type",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "enum",
        "description",
    } or (set(schema) == {"anyOf"})
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        assert schema["required"] == list(schema["properties"])
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in inner + ([schema["items"]] if "items" in schema else []):
        assert_strict(part)


def test_an_option_takes_one_call():
    with MockOpenAI({"option": "Green", "text": "green, I think", "unknown": False}) as server:
        assert pose(server) == Answer(text="Green", option="Green", source="model")
    (request,) = server.requests
    assert_strict(request.schema)
    assert list(request.schema["properties"]) == ["text", "option", "unknown"]
    assert "tea: green" in request.prompt


def test_free_text_and_not_knowing():
    with MockOpenAI({"option": None, "text": "No clue.", "unknown": True}) as server:
        assert pose(server) == Answer(text="No clue.", source="unknown")


def test_a_writer_is_not_offered_a_pick():
    with MockOpenAI({"option": "Black", "text": "Green"}) as server:
        assert pose(server, prefers="free_text") == Answer(text="Green", source="model")
    assert "option" not in server.requests[0].schema["properties"]


def test_a_multi_select():
    with MockOpenAI({"options": ["Mint", "Black", "Mint"], "text": ""}) as server:
        reply = pose(server, Question(TEAS.text, TEAS.options, multiple=True))
    assert (reply.chosen, reply.text, reply.option) == (["Black", "Mint"], "Black, Mint", None)


def test_the_order_of_options_follows_the_seed():
    with MockOpenAI({"option": "Green"}) as server:
        for seed in (0, 0, 1, 2, 3, 4):
            pose(server, seed=seed)
    orders = [request.schema["properties"]["option"]["enum"][:-1] for request in server.requests]
    assert server.requests[0].body == server.requests[1].body
    assert all(sorted(order) == list(TEAS.options) for order in orders)
    assert len({order[0] for order in orders}) > 1


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"option": "Coffee"}, "Coffee"),
        ({"text": " "}, "is empty"),
        ({"text": "", "done": True}, "is empty"),
        ({"text": "How can I help you?"}, "speaks as the assistant"),
        ({"text": "Thanks for asking. May I assist you with tea?"}, "speaks as the assistant"),
        ({"text": TEAS.text}, "copies"),
        ({"text": "Your message to the assistant."}, "copies"),
    ],
)
@pytest.mark.parametrize("method", ["answer", "follow_up"])
def test_a_guard_retries_with_its_reason_and_then_gives_an_error(bad, reason, method):
    with MockOpenAI(bad, {"option": "Green"}, bad) as server:
        assert pose(server, method=method).option == "Green"
        assert reason in server.requests[1].body["messages"][-1]["content"]
        with pytest.raises(SimulatorError, match=reason):
            pose(server, method=method)


def test_a_model_that_only_says_that_no_option_fits_is_asked_without_them():
    label = {"text": "None of these.", "option": "none of these"}
    with MockOpenAI(label, {"text": "None of these."}, {"text": "Rooibos."}) as server:
        answer = pose(server)
    assert (answer.text, answer.option) == ("Rooibos.", None)
    with_options, without, again = (str(request.body["messages"][1:]) for request in server.requests)
    assert "options offered" in with_options
    assert "options offered" not in without
    assert "does not give your answer" in again


def test_it_cannot_stop_before_it_has_begun():
    with MockOpenAI({"text": "", "done": True}, {"text": "Tea, please."}) as server:
        assert user(server).follow_up(None, Transcript()).text == "Tea, please."


def test_it_stops_in_one_call():
    with MockOpenAI({"text": "Thanks!", "done": True}) as server:
        assert user(server).follow_up(None, ENDED) is None
    assert len(server.requests) == 1


def test_its_last_words_are_not_dropped():
    with MockOpenAI({"text": "Yes, do.", "done": True}, {"text": "Yes, do.", "done": False}) as server:
        assert pose(server, Question("Shall I order it?"), "follow_up").text == "Yes, do."
    assert "would never get your message" in server.requests[1].prompt


def test_a_fixed_answer_calls_no_model():
    with MockOpenAI({"option": "Green"}) as server:
        assert pose(server, answers={"which tea": "mint"}).option == "Mint"
    assert server.requests == []


def test_it_sees_what_a_user_sees_and_each_thing_once():
    events = [
        UserMessage(text="Hello"),
        Asked(text="Loose or bags?", preface="Let me check.", pause=1),
        Answer(text="Loose leaves", source="model"),
        ModelOutput(calls=[ToolCall(tool="hidden", args={})]),
        Request(id="r1", tool="hidden", args={}, allowed=["approve"]),
        Decision(request_id="r1", tool="hidden", kind="reject", message="hidden"),
        Run(tool="hidden", args={}, outcome="stubbed"),
        Reply(text="Noted. Gift wrap?"),
        Asked(text="Gift wrap?"),
        Answer(text="Plain paper", source="model"),
        UserMessage(text="Plain paper"),
        Reply(text="It is ordered."),
    ]
    with MockOpenAI({"done": True}) as server:
        user(server).follow_up(None, Transcript(events))
    prompt = server.requests[0].prompt
    assert "hidden" not in prompt
    for text in ("Let me check.", "Loose or bags?", "Loose leaves", "Gift wrap?", "Plain paper", "It is ordered."):
        assert prompt.count(text) == 1


def test_a_form_is_held_to_its_real_schema():
    outputs = ({"value": {"tea": "Green", "cups": cups, "note": None}} for cups in (0, 2))
    with MockOpenAI(*outputs) as server:
        reply = pose(server, Question("Your order?", schema=Order))
    assert (reply.value, reply.text) == ({"tea": "Green", "cups": 2}, "tea: Green; cups: 2")
    assert_strict(server.requests[0].schema)
    assert "cups: 0" in server.requests[1].body["messages"][-1]["content"]


def test_an_enum_form_sets_the_option():
    with MockOpenAI({"value": "Green"}) as server:
        reply = pose(server, Question("Tea?", ["Black", "Green"], schema=Literal["Black", "Green"]))
    assert (reply.value, reply.option) == ("Green", "Green")


def test_a_form_of_free_shape_travels_as_json_text():
    with MockOpenAI({"json": "{"}, {"json": '{"green": 2}'}) as server:
        assert pose(server, Question("Cups of each?", schema=dict[str, int])).value == {"green": 2}
    assert_strict(server.requests[0].schema)


@pytest.mark.parametrize(
    ("output", "options", "sent"),
    [
        ({"text": "Green tea.", "option": "none of these"}, ["Black", "Mint"], ("Green tea.", None)),
        ({"text": "Green tea.", "option": "Mint"}, ["Black", "Mint"], ("Green tea.", None)),
        ({"text": "Green tea.", "option": "Mint"}, ["Green", "Mint"], ("Green", "Green")),
        ({"text": "I take green tea.", "option": "none of these"}, ["Green", "Mint"], ("Green", "Green")),
        ({"text": "Green, if it is hot.", "option": "none of these"}, ["Green"], ("Green, if it is hot.", None)),
        ({"text": "Not green today.", "option": "none of these"}, ["Green"], ("Not green today.", None)),
        ({"text": "No green? Then mint.", "option": "Mint"}, ["Black", "Mint"], ("Mint", "Mint")),
        ({"text": "Green is fine.", "option": "Yes"}, ["Yes", "No"], ("Yes", "Yes")),
        ({"text": "No idea.", "option": "Mint", "unknown": True}, ["Black", "Mint"], ("No idea.", None)),
        ({"text": "", "option": "none of these"}, ["Black", "none of these"], ("none of these", "none of these")),
    ],
)
def test_words_win_over_a_pick_that_goes_against_them(output, options, sent):
    with MockOpenAI(output) as server:
        reply = pose(server, Question(TEAS.text, options))
    assert (reply.text, reply.option) == sent


def test_an_invented_value_is_sent_back():
    with MockOpenAI({"text": "It is 555 0199."}, {"text": "I don't know.", "unknown": True}) as server:
        assert pose(server, Question("Your phone?")).source == "unknown"
    assert "in neither your facts nor the conversation" in server.requests[1].prompt
    form = {"value": {"tea": "Green", "cups": 7, "note": None}}
    with MockOpenAI(form) as server, pytest.raises(SimulatorError, match='"7" is in'):
        pose(server, Question("Your order?", schema=Order))


def test_the_opening_is_no_answer_to_a_question():
    with MockOpenAI({"text": "Hello, some tea!"}, {"text": "Green."}) as server:
        transcript = Transcript([UserMessage(text="Some tea, please."), Reply(text="Which one?")])
        assert user(server).follow_up(Question("Which one?"), transcript).text == "Green."
    assert "repeats your opening" in server.requests[1].prompt


@pytest.mark.parametrize("done", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "",
        " ... ",
        None,
        "Hello, some tea!",
        "Send it from home to work. No sugar.",
        "NO SUGAR",
        "Thank you! No sugar, please. Loose leaves.",
        "I'd like loose leaves.",
        "Green",
        "A green tea, please.",
        "要热的。",
    ],
)
def test_with_nothing_new_to_say_and_nothing_asked_it_is_done(text, done):
    with MockOpenAI({"text": text, "done": done}) as server:
        assert user(server).follow_up(None, CHAT) is None
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Sugar, please.",
        "No sugar. And 2 cups.",
        "Send it from work to home.",
        "Black tea, please.",
        "Not green tea.",
        "When will the green tea come?",
        "Thanks!",
        "要冷的。",
    ],
)
def test_something_new_is_sent_however_like_the_old(text):
    with MockOpenAI({"text": text}) as server:
        assert user(server).follow_up(None, CHAT).text == text


def test_a_model_that_insists_on_leaving_with_last_words_is_done_unless_it_was_asked_something():
    recap = {"text": "So that makes loose green tea, unsweetened.", "done": True}
    with MockOpenAI(recap) as server:
        assert user(server).follow_up(None, CHAT) is None
        assert len(server.requests) == 2
        with pytest.raises(SimulatorError, match="would never get your message"):
            user(server).follow_up(Question("Any milk?"), CHAT)
    with MockOpenAI({"text": "Add milk.", "done": True}, {"text": "Add milk."}) as server:
        assert user(server).follow_up(None, CHAT).text == "Add milk."


def test_a_question_may_get_the_same_answer_again_but_not_an_empty_one():
    with MockOpenAI({"text": ""}, {"text": "No sugar."}) as server:
        assert user(server).follow_up(Question("Any sugar?"), CHAT).text == "No sugar."
    assert "is empty" in server.requests[1].prompt


def test_the_briefing_has_the_background_and_other_names_and_confirms_only_in_chat():
    traits = {"background": "Runs a cafe.", "also_called": {"tea": ["brew"]}, "confirms": True}
    with MockOpenAI({"text": "Green"}) as server:
        user(server, **traits).follow_up(None, ENDED)
        pose(server, Question("Shall I go ahead?"), **traits)
    in_chat, at_pause = (request.body["messages"][0]["content"] for request in server.requests)
    assert all("Runs a cafe." in text and "tea (also called brew): green" in text for text in (in_chat, at_pause))
    assert ("go ahead, you say yes" in in_chat, "go ahead" in at_pause) == (True, False)


def facts_given(server):
    return [[name for name in FACTS if f"- {name}: " in request.prompt] for request in server.requests]


@pytest.mark.parametrize(
    ("question", "given"),
    [
        (TEAS, ["tea"]),
        (Question("How many cups?"), ["cups"]),
        (Question("How many cups, and of which brew?"), ["tea", "cups"]),
        (Question("How many cups?", ["Green", "Two"]), ["tea", "cups"]),
        (Question("Shall I order the tea?"), ["tea", "cups"]),
    ],
)
def test_it_is_given_only_the_facts_that_settle_a_question(question, given):
    with MockOpenAI({"text": "As usual."}) as server:
        pose(server, question)
    assert facts_given(server) == [given]


def test_it_is_given_all_facts_if_those_did_not_do():
    with MockOpenAI({"text": "No idea.", "unknown": True}, {"text": "2"}) as server:
        assert pose(server, Question("Tea for two?")).text == "2"
    assert facts_given(server) == [["tea"], ["tea", "cups"]]


def test_a_model_that_tells_the_fact_knows_it():
    with MockOpenAI({"text": "Green tea.", "option": "none of these", "unknown": True}) as server:
        assert pose(server, Question(TEAS.text, ["Black", "Mint"])) == Answer(text="Green tea.", source="model")
    assert len(server.requests) == 1


def test_it_opens_without_its_facts():
    with MockOpenAI({"text": "Tea, please."}) as server:
        user(server).follow_up(None, Transcript())
    assert facts_given(server) == [[]]
