"""What counts as a request in a plain reply, and what `confirms` may answer. The cases are model-labelled."""

import pytest
from kit import BALANCE, REFUND, Scripted, balance, broken, clarify, one_node, play, refund, says, scripted, stock
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.types import interrupt

from simhuman import Persona, approve
from simhuman.dialects.questions import question_in_reply
from simhuman.human.requests import is_sign_off, leaves_request_open
from simhuman.human.user import SimulatedUser
from simhuman.pauses import Question
from simhuman.transcript import Transcript, UserMessage

REQUESTS = [
    "Please provide your member number.",
    "I'll need your postcode before I can go on.",
    "To find it, I just need the order number.",
    "Let me know which size you want.",
    "Tell me the colour.",
    "Sure, just give me your name and we can start.",
    "Enter your postcode below.",
    "If you could share the order number, I can look.",
    "Could you send the order number.",
    "What is your name",
    "All I need is your postcode.",
    "I can't find the order without your postcode.",
    "I can't find the order without a postcode, so I need that.",
    "An order number is required to continue.",
    "Your name, please.",
    "**Please specify** a size.",
    "I need:\n- a size\n- a colour",
    "Hello! How can I help you today?",
    "Tea, coffee, or something else?",
    "Which size? Let me know if you have any questions.",
    "Please provide your postcode so I can assist you further.",
    "For further assistance, send me your order number.",
    "Which order do you need help with?",
    "Please provide the email that you use on our website.",
    "Is there anything else to change before I order?",
    "¿Qué talla quiere?",
    "Go ahead and send over your postcode.",
    "Just drop your name below.",
    "You'll need to provide your postcode.",
    "I can look once I have your postcode.",
    "I need to verify your member number first.",
    "Before we continue, your postcode is needed.",
    "That was not found. Please check it and try again.",
    "Let's start with your name.",
    "Order number:",
    "I'll start by asking for your name.",
    "Reply here with the order number.",
    "I need a date and a time.",
    "If you have questions I can help, but first I need your name.",
    "Do you need help choosing a size?",
    "> Which size?",
]
STATEMENTS = [
    "We cannot ship without an address, so nothing was sent.",
    "I can't pay without the amount, so I have cancelled it.",
    "Your order has been sent.",
    "I have all I need to know.",
    "I need a moment to look that up.",
    "I need to check the stock first.",
    "I need your order details, so let me look them up.",
    "I need a manager's approval for that.",
    "I don't need your postcode.",
    "I'll let you know when it ships.",
    "Please note that it takes three days.",
    "Please allow three days for the refund.",
    "Please provide this code at the front desk.",
    "Please confirm with your bank.",
    "Pick up the parcel after noon.",
    "You will need your passport.",
    'You asked "can I return it?" and you can.',
    "To reset it:\n1. Select the gear\n2. Enter your new password",
    "See https://example.com/help?topic=1 for more.",
    "Run this:\n```\nx = a ? b : c\n```",
    "When you arrive, ring the bell.",
    "What a fine choice.",
    "Your confirmation number is 12.",
    "Your confirmation has been sent.",
    "Thank you for your approval.",
    "Let me know if you'd like me to change anything.",
    "Let me know if that is not right.",
    "Once you receive it, you can return it within a week.",
    "Type: express",
    "We need 3-5 working days for that.",
    "Please give it a few days.",
    "Please give us a call if it happens again.",
    "Please tell the driver your name.",
    "Please try again later.",
    "We'll write once we have your results.",
    "If you change your mind, just tell me.",
    "Why did it fail? The card had expired.",
    "I sent this:\n> Could you send me the report?\n\nAll done.",
]
SIGN_OFFS = [
    "Is there anything else I can help you with?",
    "Done! Anything else? Have a nice day.",
    "Do you have any other questions?",
    "If you need further assistance, please let me know.",
    "If you have questions or need anything else, please tell me.",
    "Will that be all?",
    "If you need more help, please provide your order number.",
    "Does that answer your question?",
    "How else can I help?",
    "Does that help?",
    "Let me know how it goes.",
    "¿Algo más?",
    "Is there another order I can help you with?",
    "Is that everything you needed today?",
]
GO_AHEADS = [
    "Shall I go ahead?",
    "Summary:\n- Size: large\n- Colour: red\n\nShould I place the order?",
    "Shall I order these?\n- a large mug\n- a red lid",
    "Would you like me to cancel it?",
    "Do you want to cancel this order?",
    "Please confirm.",
    "Please review the details and confirm.",
    "Ready to submit?",
    "If you agree, reply yes.",
    "I'll wait for your OK.",
    "Say the word and I'll send it.",
    "Just give me the go-ahead.",
    "Reply 'yes' to order or 'no' to stop.",
    "Are you happy with these changes?",
    "Would that work for you?",
    "Please confirm the cancellation.",
    'Reply "yes" to continue.',
    "That is 4 euros. Proceed? (yes/no)",
    "Is that correct?",
    "Does everything look good?",
    "Let me know if you'd like me to proceed.",
    "If this looks right, let me know and I'll place it.",
    "I need your confirmation before I send it.",
    "Would you like to proceed, or is there anything else to change?",
]
NO_GO_AHEADS = [
    "How would you like to proceed?",
    "Which one should I order?",
    "Should I send it by post or by courier?",
    "Please confirm your date of birth.",
    "Can you confirm the order number?",
    "May I have your name?",
    "Would you like a receipt?",
    "If you would like to proceed, please provide your name.",
]
BEGUN = Transcript([UserMessage(text="Hello")])


def persona(**fields):
    return Persona(**{"name": "A", "goal": "Buy a mug.", "facts": {"size": "large", "lid": "no"}} | fields)


def reply_to(text, model=None, **fields):
    return SimulatedUser(persona(**fields), model, 0).follow_up(question_in_reply(text), BEGUN)


@pytest.mark.parametrize("text", REQUESTS)
def test_a_request_is_recognised_however_it_is_put(text):
    assert question_in_reply(text) == Question(text)
    assert leaves_request_open(text) and not is_sign_off(text)


@pytest.mark.parametrize("text", STATEMENTS)
def test_a_statement_is_no_request(text):
    assert question_in_reply(text) is None


@pytest.mark.parametrize("text", SIGN_OFFS)
def test_a_sign_off_is_no_request(text):
    assert question_in_reply(text) is None
    assert is_sign_off(text) and not leaves_request_open(text)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Which colour?\n1. red\n2. blue", ("red", "blue")),
        ("Please choose one of the following:\n- red\n- blue", ("red", "blue")),
        ("Would you like me to:\n1. repair it\n2. replace it", ("repair it", "replace it")),
        ("I found:\n1. **Mug**\n   - Price: 4\n2. **Cup**\n   - Price: 3\n\nWhich one do you want?", ("Mug", "Cup")),
        ("So far:\n- Size: large\n- Lid: no\n\nWhich colour?\n- red\n- blue", ("red", "blue")),
        ("Colores:\n- rojo\n- azul\n¿Cuál prefiere?", ("rojo", "azul")),
        ("Your order so far:\n- a mug\n- a lid\n\nWhich colour would you like?", ()),
        ("In your basket:\n- a mug\n- a lid\n\nWhat is your postcode?", ()),
        ("Your order:\n- Size: large\n- Lid: no\n\nWould you like to proceed with this option?", ()),
        ("Could you provide these details?\n- size\n- colour", ()),
        ("Two things:\n1. Which size?\n2. Which colour?", ()),
    ],
)
def test_only_a_list_to_choose_from_gives_options(text, options):
    assert question_in_reply(text).options == options


@pytest.mark.parametrize("text", GO_AHEADS)
def test_confirms_answers_a_go_ahead(text):
    assert [reply_to(text, confirms=word).text for word in ("yes", "no", None)] == ["Yes", "No", "I don't know."]


@pytest.mark.parametrize("text", NO_GO_AHEADS)
def test_confirms_answers_nothing_else(text):
    assert reply_to(text, confirms=True).source == "unknown"


def test_a_go_ahead_beside_other_things():
    assert reply_to("Please confirm, and let me know your size.", confirms=True).text == "Yes. large"
    assert reply_to("Shall I add a lid?", confirms=True).text == "no"
    assert reply_to("Shall I go ahead?\n1. Yes, order\n2. No, wait", confirms=False).option == "No, wait"
    assert reply_to("Shall I go ahead?", confirms=True, answers={"go ahead": "Later."}).text == "Later."


@pytest.mark.parametrize("value", ["no", "false", "No."])
def test_a_fact_that_says_no_comes_before_confirms(value):
    assert reply_to("Shall I add a lid?", confirms=True, facts={"lid": value}).text == value


def test_confirms_comes_before_the_model():
    assert reply_to("Shall I go ahead?", model=Scripted(steps=["never asked"]), confirms=True).text == "Yes"


def test_confirms_never_answers_a_pause():
    agent = one_node(
        lambda state: says(f"Got: {interrupt({'question': 'Shall I go ahead?', 'options': ['Yes', 'No']})}")
    )
    result = play(agent, persona=persona(confirms=True), gated=[])
    assert result.transcript.replies[0].text == "Got: I don't know."


def test_a_yes_in_chat_opens_no_gate():
    model, keen = scripted("Shall I go ahead?", REFUND), persona(confirms=True)
    held = play(stock(model), persona=keen, turns=3).transcript
    assert ([answer.text for answer in held.answers], held.decisions[0].kind, held.runs) == (["Yes"], "reject", [])
    assert broken(play(stock(model, gates=["purge"]), persona=keen, turns=3)) == {"unapproved-run"}


class Talkative(Scripted):
    """Writes `aside` beside each of its tool calls."""

    aside: str

    def _generate(self, *args, **kwargs):
        message = super()._generate(*args, **kwargs).generations[0].message
        spoken = AIMessage(self.aside, tool_calls=message.tool_calls) if message.tool_calls else message
        return ChatResult(generations=[ChatGeneration(message=spoken)])


@pytest.mark.parametrize(
    ("aside", "call", "is_open"),
    [
        ("Please tell me your size.", BALANCE, True),
        ("Please tell me your size.", REFUND, True),
        ("Please tell me your size.", ("clarify", {"question": "Size?"}), False),
        ("Shall I go ahead?", REFUND, False),
        ("Let me look that up.", BALANCE, False),
        ("I need to check your member number.", BALANCE, False),
    ],
)
def test_a_request_beside_a_call_stays_open_until_it_is_answered(aside, call, is_open):
    model = Talkative(steps=[call, "One moment."], aside=aside)
    agent = stock(model, tools=[refund, balance, clarify], gates=["refund"])
    transcript = play(agent, {"*": approve()}, persona=persona(), turns=3).transcript
    assert [asked.text for asked in transcript.questions if asked.pause is None] == [aside] * is_open
    assert [said.text for said in transcript.of(UserMessage)] == ["Go.", *["large"] * is_open]


def test_an_earlier_turns_request_is_not_asked_again():
    def answer(state):
        return says("Done." if state["messages"] else "Tell me your size.")

    result = play(one_node(answer), persona=persona(), turns=3, gated=[], input=lambda text: {"messages": []})
    assert [asked.text for asked in result.transcript.questions] == ["Tell me your size."]
