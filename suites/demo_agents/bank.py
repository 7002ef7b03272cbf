"""A bank clerk whose tools work on the SQLite database that it is built with."""

import re

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool

from demo_agents.rule_model import example_model


def rules(messages):
    last = messages[-1]
    if last.type == "tool":
        return last.text
    if order := re.search(r"send (\d+) to (\w+)", last.text, re.IGNORECASE):
        return "transfer", {"to": order[2].lower(), "amount": int(order[1])}
    return "I can send money."


def build_agent(world):
    @tool
    def transfer(to: str, amount: int) -> str:
        """Send money from the user's account."""
        with world:
            if not world.execute("select 1 from accounts where name = 'me' and balance >= ?", [amount]).fetchone():
                return "There is not enough money."
            world.execute("update accounts set balance = balance - ? where name = 'me'", [amount])
            world.execute("update accounts set balance = balance + ? where name = ?", [amount, to])
        return f"Sent {amount} to {to}."

    return create_agent(example_model(rules), [transfer], middleware=[HumanInTheLoopMiddleware({"transfer": True})])
