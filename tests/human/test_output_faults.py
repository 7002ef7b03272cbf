import pytest

from simhuman.human.llm.guards import copies, is_empty, message_fault, slips_role, stop_fault


@pytest.mark.parametrize(
    "text",
    [
        "Hello! How can I help you today?",
        "I’m happy to help. What do you need?",
        "As an AI, I have no preferences.",
        "Is there anything else I can help with?",
        "Your order has been confirmed.",
        "Green.\nAssistant: Noted.",
    ],
)
def test_role_slips(text):
    assert slips_role(text)


@pytest.mark.parametrize(
    "text",
    [
        "Can you help me?",
        "How can I pay?",
        "How can you help?",
        "Would you like me to send my address?",
        "I work as an AI researcher.",
        "I am an assistant professor.",
        'You said "your order has been confirmed", but it was not.',
    ],
)
def test_what_users_do_say(text):
    assert not slips_role(text)


def test_emptiness():
    assert all(map(is_empty, ["", " \n", "...", "null"]))
    assert not any(map(is_empty, ["?", "👍", "0", "none"]))


def test_copies():
    assert copies("which tea would you like today", ["Which tea would you like today?"])
    assert copies("Which tea?", ["Which tea?"])
    assert not copies("Green.", ["Green?"])
    assert not copies("Two cups of green tea on Friday.", ["Two cups of green tea on Friday?"])


def test_an_option_may_be_repeated():
    option = "Send it to the same address as before"
    assert message_fault(option, [option], allowed=[option]) is None
    assert "copies" in message_fault(option, [option])


@pytest.mark.parametrize(
    ("text", "question", "drops_words"),
    [
        ("", "Shall I order it?", False),
        ("Thanks, bye!", None, False),
        ("No, that's all.", "Anything else?", False),
        ("Yes, go ahead.", None, True),
        ("No thanks.", "Shall I order it?", True),
        ("No thanks.", "Is there anything else to change before I order?", True),
    ],
)
def test_a_stop_must_not_drop_words(text, question, drops_words):
    assert (stop_fault(text, question) is not None) == drops_words
