import pytest

from simhuman.human.llm.guards import invented, repeats_opening

KNOWN = ["day: 2027-03-12", "budget: 1500 euros", "order: AB-1234", "phone: 020 7946 0958", "at: 19:30", "guests: four"]


@pytest.mark.parametrize(
    "text",
    [
        "On March 12th, 2027.",
        "12/03/2027",
        "El 12 de marzo.",
        "That Friday.",
        "Up to €1,500.00.",
        "1.5k at most",
        "It is ab1234.",
        "02079460958",
        "It ends in 0958.",
        "7:30 pm",
        "4 of us, at one table.",
        "May I have a second?",
        "1. the date\n2. the price",
    ],
)
def test_a_known_value_may_come_in_any_format(text):
    assert invented(text, KNOWN) is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("On March 13th.", "march 13th"),
        ("2028-03-12", "2028-03-12"),
        ("On Monday.", "monday"),
        ("Up to 150 euros.", "150"),
        ("Nine of us.", "nine"),
        ("It is XY1234.", "xy1234"),
        ("At 9 pm.", "9 pm"),
        ("Write to ana@example.com.", "ana@example.com"),
    ],
)
def test_a_value_from_nowhere_is_found(text, value):
    assert invented(text, KNOWN) == value


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("Hi, I need a flight!", True),
        ("It has to be cheap. Thanks. It has to be cheap.", True),
        ("I need a flight to Oslo.", False),
        ("No. No.", False),
    ],
)
def test_a_repeated_opening(text, repeats):
    assert repeats_opening(text, "I need a flight.") is repeats
