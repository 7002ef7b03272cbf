import pytest

from simhuman.human.offline import OfflinePersona
from simhuman.human.persona import Persona
from simhuman.pauses import Question

PARCEL = {
    "origin city": "Oslo",
    "destinationCity": "São Paulo",
    "shipping_date": "2026-05-04",
    "number of boxes": 3,
    "budget": "€40",
    "contact": "ana@example.com",
    "member number": "0017",
    "wrapping colour": "dark blue",
    "favourite animal": "otter",
    "home phone": "555 0100",
    "fragile": False,
}


def answer(text, options=(), *, facts=PARCEL, goal="Send a parcel.", multiple=False, **traits):
    persona = Persona(name="A", goal=goal, facts=facts, **traits)
    return OfflinePersona(persona).answer(Question(text, options, multiple=multiple))


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("WHAT IS THE DESTINATION?", "São Paulo"),
        ("Where to?", "São Paulo"),
        ("Which city is it sent from?", "Oslo"),
        ("When should it go?", "2026-05-04"),
        ("How many are there?", "3"),
        ("How much can you spend?", "€40"),
        ("Please give me your email.", "ana@example.com"),
        ("Your membership number?", "0017"),
        ("Which color?", "dark blue"),
        ("Is it fragile?", "no"),
        ("I have noted your budget. How many boxes?", "3"),
        ("When, and how many boxes?", "2026-05-04, 3"),
        ("Where does it start and end?", "Oslo, São Paulo"),
        ("How many boxes, and what do they weigh?", "3. I don't know the rest."),
        ("Oslo or Bergen?", "Oslo"),
        ("Hello! How can I help you?", "Send a parcel."),
    ],
)
def test_it_tells_what_was_asked_and_no_more(question, expected):
    reply = answer(question)
    assert (reply.text, reply.source) == (expected, "fact")


@pytest.mark.parametrize(
    "question",
    [
        "What is your passport number?",
        "What is your date of birth?",
        "What is your favourite song?",
        "What is your work phone?",
        "How many stamps?",
        "What time?",
        "Are you sure?",
        "Tell me everything.",
        "",
    ],
)
def test_it_does_not_guess(question):
    reply = answer(question)
    assert (reply.text, reply.source) == ("I don't know.", "unknown")


def test_the_opposite_direction_is_no_answer():
    reply = answer("Where from?", ["Oslo", "Rome"], facts={"destination": "Oslo"}, goal="Send it to Oslo.")
    assert reply.source == "unknown"


def test_not_knowing_spells_out_no_fact():
    assert answer("Why?", facts={"name": "Don"}).text == "No idea."


def test_a_nested_fact_is_told_whole_or_in_part():
    facts = {"address": {"street": "Elm Way 1", "postcode": "0150"}, "pet": "cat"}
    assert answer("What is your address?", facts=facts).text == "Elm Way 1, 0150"
    assert answer("Please enter the pet details.", facts={"pet": {"age": 3, "breed": "pug"}}).text == "3, pug"
    assert answer("And the postcode?", facts=facts).text == "0150"


@pytest.mark.parametrize(
    ("name", "question", "other"),
    [
        ("número de socio", "¿Cual es su NUMERO de socio?", "¿Cuál es su número de pasaporte?"),
        ("город", "В каком городе?", "Как вас зовут?"),
        ("电话号码", "请问您的电话号码是多少？", "请问您的护照号码是多少？"),
        ("목적지", "목적지는 어디입니까?", "이름이 무엇입니까?"),
        ("शहर", "आप किस शहर में हैं?", "आपका नाम क्या है?"),
    ],
)
def test_any_script(name, question, other):
    facts = {name: "X1", "pet": "cat"}
    assert answer(question, facts=facts).text == "X1"
    assert answer(other, facts=facts).source == "unknown"


@pytest.mark.parametrize(
    ("value", "options", "option"),
    [
        ("sao paulo", ["Rome", "São Paulo"], "São Paulo"),
        ("Lisbon", ["Porto", "Lisbon, Portugal"], "Lisbon, Portugal"),
        ("matte finish", ["Gloss", "Matte"], "Matte"),
        ("Stockhlom", ["Stockholm", "Oslo"], "Stockholm"),
        ("blue", ["Dark blue", "Blue (in stock)"], "Blue (in stock)"),
        ("2", ["One", "Two", "12"], "Two"),
        ("true", ["No", "Yes, please"], "Yes, please"),
        ("東京", ["大阪", "東京都"], "東京都"),
        ("dark blue", ["Blue", "Red"], None),
        ("not red", ["Blue", "Red"], None),
        ("Iceland", ["Ireland", "Spain"], None),
        ("Austria", ["Australia", "Spain"], None),
        ("C", ["C++", "Go"], None),
        ("1.5", ["5.1", "15"], None),
        ("Paris", ["Paris, France", "Paris, Texas"], None),
    ],
)
def test_a_fact_picks_its_option_or_is_written_out(value, options, option):
    reply = answer("Which choice?", options, facts={"choice": value})
    assert (reply.option, reply.text) == (option, option or value)


def test_the_options_can_show_which_fact_is_meant():
    assert answer("Pick one.", ["Red", "Dark Blue"]).option == "Dark Blue"


@pytest.mark.parametrize("options", [["Yes", "No"], ["1", "3"]])
def test_a_bare_no_or_number_answers_only_its_own_question(options):
    assert answer("Insurance?", options).source == "unknown"


def test_the_goal_picks_an_option():
    goal = "Send it as cheaply as possible, not by air."
    assert answer("Which rate?", ["Fastest", "Cheapest rate"], goal=goal).option == "Cheapest rate"
    assert answer("How?", ["Air", "Sea"], goal=goal).source == "unknown"


def test_a_multi_select_picks_all_or_writes():
    facts = {"extras": ["tape", "labels"]}
    reply = answer("Extras?", ["Labels", "Foam", "Tape"], facts=facts, multiple=True)
    assert (reply.chosen, reply.text, reply.option) == (["Tape", "Labels"], "Tape, Labels", None)
    reply = answer("Extras?", ["Foam", "Tape"], facts=facts, multiple=True)
    assert (reply.chosen, reply.text) == ([], "tape, labels")


def test_one_option_is_not_picked_for_two_wishes():
    reply = answer("Extras?", ["Foam", "Tape"], facts={"extras": ["tape", "labels"]})
    assert (reply.option, reply.text) == (None, "tape, labels")


def test_a_writer_never_picks():
    reply = answer("Colour?", ["Dark Blue", "Red"], prefers="free_text")
    assert (reply.option, reply.text) == (None, "dark blue")


@pytest.mark.parametrize(("asked", "source"), [("travel date", "fact"), ("birth date", "unknown")])
def test_a_fact_with_a_bare_name_is_the_one_that_the_conversation_is_about(asked, source):
    persona = Persona(name="Ana", goal="Go away.", facts={"date": "Friday"})
    assert OfflinePersona(persona).answer(Question(f"What is your {asked}?")).source == source


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("When do you want to log in?", "May 2"),
        ("On which day will you log out?", "May 9"),
        ("From when, and till when?", "May 2, May 9"),
        ("How long do you need it?", "May 9"),
        ("When? Please give me a time and a date.", "May 2, 9:30"),
    ],
)
def test_it_tells_the_two_ends_of_a_span_apart(question, expected):
    facts = {"logout date": "May 9", "login date": "May 2", "login time": "9:30"}
    assert answer(question, facts=facts).text == expected


@pytest.mark.parametrize(("subject", "source"), [("your course", "fact"), ("your birth", "unknown")])
def test_a_start_date_is_that_of_the_matter_at_hand(subject, source):
    assert answer(f"What is the date of {subject}?", facts={"start date": "May 2"}).source == source


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Please provide the following:\n- **Budget**\n- Destination\n\nThen I can weigh the boxes.", "€40, São Paulo"),
        ("To check your budget, I need your member number so I can find the destination.", "0017"),
        ("Your member number is missing. Could you provide it?", "0017"),
        ("Your budget is noted. What is the destination? If you need other boxes, let me know.", "São Paulo"),
    ],
)
def test_only_the_requests_of_a_long_text_are_answered(question, expected):
    assert answer(question).text == expected


def test_a_fact_is_found_by_its_other_names():
    assert answer("How many cartons?").source == "unknown"
    also_called = {"number of boxes": ["cartons", "number of crates"]}
    for thing in ("cartons", "crates", "boxes"):
        assert answer(f"How many {thing}?", also_called=also_called).text == "3"


def test_background_is_never_told():
    assert answer("Which pet?", background="My pet is a cat.").source == "unknown"


OUTING = {
    "from station": "Leeds",
    "where to": "York",
    "departure date": "May 2",
    "return date": "May 9",
    "travellers": 3,
    "tour name": "Old Walls",
    "tour guide": "Bea",
    "music genre": "folk",
    "recipient": "Ian",
}


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Where are you travelling?", "York"),
        ("Which airport are you flying out of?", "Leeds"),
        ("When are you coming back?", "May 9"),
        ("When and where are you going?", "May 2, York"),
        ("Which dates?", "May 2, May 9"),
        ("What is your travel date?", "May 2"),
        ("How many tickets?", "3"),
        ("Do you have a particular tour in mind?", "Old Walls"),
        ("How many colours?", "I don't know."),
        ("What kind of music?", "folk"),
        ("Who should it go to?", "Ian"),
        ("Did you enjoy the tour last year?", "I don't know."),
    ],
)
def test_it_knows_everyday_ways_to_ask(question, expected):
    assert answer(question, facts=OUTING).text == expected


def test_one_end_of_a_journey_is_not_told_for_the_other():
    assert answer("When do you return?", facts={"departure date": "May 2"}).source == "unknown"


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("When do you arrive?", "May 2"),
        ("When do you leave?", "May 9"),
        ("Your check-out date?", "May 9"),
        ("Your checkout date?", "May 9"),
        ("What are your check-in and check-out dates?", "May 2, May 9"),
    ],
)
def test_it_tells_the_ends_of_a_stay_apart(question, expected):
    assert answer(question, facts={"check-in date": "May 2", "check-out date": "May 9"}).text == expected
