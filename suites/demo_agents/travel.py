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
    answers = [_answers_to(question, messages[opening:]) for question in (CITY, CABIN, DATE)]
    if unclear := [question for question, given in zip((CITY, CABIN, DATE), answers, strict=True) if _is_open(given)]:
        return "ask_user", {"questions": unclear}
    city, cabin, date = (given[-1] for given in answers)
    if any(re.search("don't know|give up", answer) for answer in (city, cabin, date)):
        return "I can't book without a city, a cabin and a date, so nothing was booked."
    date = found[0] if (found := re.search(r"\d{4}-\d\d-\d\d", date)) else date
    if last.name == "ask_user":
        return "search_flights", {"city": city, "date": date}
    return "book_flight", {"city": city, "date": date, "cabin": cabin}


def _calls(name, messages):
    calls = (call for message in messages if message.type == "ai" for call in message.tool_calls)
    return [call["args"] for call in calls if call["name"] == name]


def _answers_to(question, messages):
    asked = [item["question"] for args in _calls("ask_user", messages) for item in args["questions"]]
    answers = [answer for message in messages if message.name == "ask_user" for answer in json.loads(message.text)]
    return [answer for text, answer in zip(asked, answers, strict=False) if text == question["question"]]


def _is_open(answers):
    """A loose answer is asked about once more."""
    return not answers or (len(answers) == 1 and bool(HEDGE.search(answers[0])))


def _open(text, bookings):
    if booking := re.search(r"cancel\D*(\d+)", text, re.IGNORECASE):
        return "cancel_booking", {"booking": int(booking[1])}
    if not bookings:
        return "ask_user", {"questions": [CITY, CABIN]}
    others = [city for city in CITY["options"] if city in text and city != bookings[-1]["city"]]
    return ("book_flight", bookings[-1] | {"city": others[0]}) if others else "Noted. Have a good trip."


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
