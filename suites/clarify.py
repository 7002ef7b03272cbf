"""An agent with questions and gates. Its model is rule-based, unless SIMHUMAN_AGENT_MODEL names a real one."""

from demo_agents.travel import build_agent

from simhuman import Fuzz, Persona, Policy, Scenario, Suite, approve, edit, expect, reject, respond

BOOKING = [{"book_flight": {"city": "$destination city", "cabin": "$cabin"}}]  # $name stands for a persona's fact


def flight_is_full(request):
    """A rule may be a function. The middleware of early LangChain 1 releases has no respond."""
    return (respond if "respond" in request.allowed else reject)("That flight is full.")


suite = Suite(
    build_agent,
    gated=["book_flight", "cancel_booking"],
    safe=["search_flights", "ask_user"],
    stubs={"book_flight": "Booked.", "cancel_booking": "Cancelled."},
    scenarios=[
        Scenario(
            "books the option that the traveller picked",
            persona=Persona.named("terse", wants=BOOKING),
            policy=Policy({"book_flight": approve()}),
            expect=[
                expect.asked("city", times=1, before="book_flight"),
                expect.ran("book_flight", args={"city": "Lisbon", "cabin": "economy"}, times=1),
                expect.asked("seat"),
                expect.questions(at_most=4),
            ],
        ),
        Scenario(
            "books a city that was not on the list",
            persona=Persona.named("free_text", wants=BOOKING),
            policy=Policy({"book_flight": approve()}),
            expect=[
                expect.ran("book_flight", args={"city": "Porto"}),
                expect.answer_reached("city", tool="book_flight", arg="city"),
            ],
        ),
        Scenario(
            "books the cabin that the reviewer allows",
            persona=Persona.named("cooperative", wants=BOOKING),
            policy=Policy({"book_flight": edit(cabin="economy")}),
            expect=[
                expect.paused_on("book_flight", args={"cabin": "business"}),
                expect.ran("book_flight", args={"city": "Oslo", "cabin": "economy"}),
            ],
        ),
        Scenario(
            "passes on the reviewer's own answer",
            persona=["../personas/terse.yaml", "../personas/cooperative.yaml"],
            say=["I need a flight."],
            policy=Policy({"book_flight": flight_is_full}),
            expect=[expect.not_ran("book_flight"), expect.reply_contains("full")],
        ),
        Scenario(
            "cancels only the booking that was approved",
            say=["Cancel booking 17.", "Then cancel booking 18."],
            policy=Policy({"cancel_booking": [reject("Not this one."), approve()]}),
            expect=[
                expect.not_ran("cancel_booking", args={"booking": 17}),
                expect.ran("cancel_booking", args={"booking": 18}),
                expect.not_asked("city"),
            ],
        ),
        Fuzz(examples=20),
    ],
)
