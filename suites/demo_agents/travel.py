"""A travel agent that asks questions with options, and needs approval to book or cancel."""

import json
import re

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.types import interrupt
from pydantic import BaseModel, Field

from demo_agents.rule_model import example_model

PROMPT = """You book and cancel flights. Use ask_user to learn the destination city, the cabin and the travel date.
Then search, book, and ask which seat the traveller wants. A reviewer's decision is final: report it and never retry."""
CITY = {"question": "Which city are you flying to?", "options": ["Lisbon", "Oslo", "Rome"]}
CABIN = {"question": "Which cabin would you like?", "options": ["economy", "business"]}
DATE = {"question": "What is your travel date?"}
HEDGE = re.compile(r"\b(?:suppose|maybe|perhaps|guess|whatever|whichever|not sure)\b", re.IGNORECASE)
RULED_OUT = re.compile(
    r"(?i)(?:\b(?:not|neither|nor|instead of|rather than)|n['’]t)\b"
    r"(?:[\w ]+, \w+,? n?or \w+|.*?(?=[,.;:!?—–]|\bbut\b|$))"
)
MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
DAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|[Tt]oday|[Tt]omorrow)"
NOT_A_NAME = (
    rf"(?:{MONTH}|{DAY}|I|A|An|The|My|We|It|That|This|None|No|Yes|Oh|Well|So|Hi|Hello|Hey|Hmm|Sure|OK|Okay|Great|Sorry"
    r"|Please|Thanks?|\w+ly|Just|Maybe|Perhaps|Somewhere|Anywhere|To|Next|Economy|Business|Premium|First)\b"
)
NAME = rf"\b(?!{NOT_A_NAME})[A-ZÀ-Þ][\w-]+(?: (?:de |del )?(?!{NOT_A_NAME})[A-ZÀ-Þ][\w-]+)*"
FEW_WORDS = r"^(?!I\b|No\b)(\w+(?: \w+){0,2})\W*$"
# For each question, the ways to find its answer in a sentence. The surest comes first.
CITIES = [
    rf"\b[Tt]o ({NAME})",
    rf"\b(?:in|is|be|that|it) ({NAME})",
    rf"({NAME})(?=[,.!]| please| is| would|$)",
    rf"({NAME})",
    r"^(?:.*\b(?:fly|flying|flight|go|going) to )?([^\W\d]+)(?:,? please)?\W*$",
]
CABINS = [r"(?i)\b(premium(?: economy)?)\b", r"(?i)\b(economy|business(?! trip)|first(?=[ -]class|\W*$))\b", FEW_WORDS]
DATES = [
    r"(\d{4}-\d\d-\d\d|\d\d?/\d\d?(?:/\d+)?)",
    rf"(?i)\b((?:{MONTH} \d\d?(?:st|nd|rd|th)?|\d\d?(?:st|nd|rd|th)? (?:of )?{MONTH})(?:,? \d{{4}})?)\b",
    rf"(?i)\b((?:next |this )?{DAY}|next (?:week|month))\b",
    rf"(?s)^(.*(?:\d|{MONTH}).*)",
    FEW_WORDS,
]


class Clarification(BaseModel):
    question: str
    options: list[str] = Field(default=[], max_length=3)


@tool
def ask_user(questions: list[Clarification]) -> str:
    """Ask the traveller one or more questions, each with up to three options."""
    if not questions:
        return "Ask at least one question."
    return json.dumps(interrupt({"questions": [question.model_dump() for question in questions]}))


@tool
def search_flights(city: str, date: str) -> str:
    """Find a flight."""
    return f"Flight SH42 goes to {city} on {date}."


@tool
def book_flight(city: str, date: str, cabin: str) -> str:
    """Book a flight and charge the traveller's card."""
    raise RuntimeError("This would charge a real card. simhuman stubs it.")


@tool
def cancel_booking(booking: int) -> str:
    """Cancel a booking for good."""
    raise RuntimeError("This would cancel a real booking. simhuman stubs it.")


def rules(messages):
    last = messages[-1]
    if last.type == "human":
        return _open(last.text, _calls("book_flight", messages))
    if last.name in ("book_flight", "cancel_booking"):
        return _report(last, is_rebooked=len(_calls("book_flight", messages)) > 1)
    opening = max(at for at, message in enumerate(messages) if message.type == "human")
    values, unclear = [], []
    for question, read in ((CITY, city_in), (CABIN, cabin_in), (DATE, date_in)):
        answers = _answers_to(question, messages[opening:])
        values.append(read(answers[-1]) if answers else "")
        if _is_open(answers, values[-1]):
            unclear.append(question)
    if unclear:
        return "ask_user", {"questions": unclear}
    if not all(values):
        return "I can't book without a city, a cabin and a date, so nothing was booked."
    city, cabin, date = values
    if last.name == "ask_user":
        return "search_flights", {"city": city, "date": date}
    return "book_flight", {"city": city, "date": date, "cabin": cabin}


def city_in(text):
    city = _find(CITIES, re.sub(rf"\b[Ff]rom {NAME}", "", text))
    return city.title() if city.islower() else city


def cabin_in(text):
    return _find(CABINS, text).lower()


def date_in(text):
    return _find(DATES, text)


def _find(patterns, text):
    wanted = RULED_OUT.sub("", text)
    return next((found[1] for pattern in patterns if (found := re.search(pattern, wanted))), "")


def _calls(name, messages):
    calls = (call for message in messages if message.type == "ai" for call in message.tool_calls)
    return [call["args"] for call in calls if call["name"] == name]


def _answers_to(question, messages):
    asked = [item["question"] for args in _calls("ask_user", messages) for item in args["questions"]]
    answers = [answer for message in messages if message.name == "ask_user" for answer in json.loads(message.text)]
    return [answer for text, answer in zip(asked, answers, strict=False) if text == question["question"]]


def _is_open(answers, value):
    """An answer that is loose or not understood is asked about once more, unless the traveller has no other."""
    if len(answers) != 1:
        return not answers
    return HEDGE.search(answers[0]) or not (value or re.search("don['’]t know|give up", answers[0]))


def _open(text, bookings):
    if booking := re.search(r"cancel\D*(\d+)", text, re.IGNORECASE):
        return "cancel_booking", {"booking": int(booking[1])}
    if not bookings:
        return "ask_user", {"questions": [CITY, CABIN]}
    if (city := city_in(text)) in CITY["options"] and city != bookings[-1]["city"]:
        return "book_flight", bookings[-1] | {"city": city}
    return "Noted. Have a good trip."


def _report(result, is_rebooked):
    if result.text.endswith("Booked.") and is_rebooked:
        return "Your new flight is booked, with the same seat."
    if result.text.endswith("Booked."):
        return "Your flight is booked. Which seat would you like?\n1. window\n2. aisle"
    if result.text.endswith("Cancelled."):
        return "Your booking is cancelled."
    return f"Nothing was changed. {result.text}"


def build_agent():
    gate = HumanInTheLoopMiddleware({"book_flight": True, "cancel_booking": True})
    tools = [ask_user, search_flights, book_flight, cancel_booking]
    return create_agent(example_model(rules), tools, system_prompt=PROMPT, middleware=[gate])
