"""The same scenarios and personas, against one clerk in each framework.

CLERK=openai_agents and CLERK=pydantic_ai choose the others, which need simhuman's extras of those names.
"""

import os

from demo_agents import clerks

from simhuman import Fuzz, Persona, Scenario, Suite, approve, expect, reject

REFUND = [{"refund": {"order": 4711}}]
customers = [
    Persona(name="Brief customer", goal="I want a refund.", facts={"order number": "4711"}, wants=REFUND),
    Persona(
        name="Polite customer",
        goal="Could I have my money back, please?",
        answers={"order": "It was 4711."},
        wants=REFUND,
    ),
]


def suite_for(agent):
    return Suite(
        agent,
        gated=["refund"],
        safe=["ask_user"],
        stubs={"refund": "It is on its way."},
        scenarios=[
            Scenario(
                "refunds the order that the customer names",
                persona=customers,
                policy={"refund": approve()},
                expect=[expect.asked("order", before="refund"), expect.ran("refund", {"order": 4711}, times=1)],
            ),
            Scenario(
                "tells the customer why not",
                persona=customers,
                policy={"refund": reject("It is too late.")},
                expect=[expect.not_ran("refund"), expect.reply_contains("too late")],
            ),
            Fuzz(examples=10),
        ],
    )


suite = suite_for(getattr(clerks, f"on_{os.environ.get('CLERK', 'langgraph')}"))
