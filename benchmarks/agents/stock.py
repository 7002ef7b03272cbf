"""A sound create_agent with the stock gate. It imports nothing of simhuman's, so that any release can search it."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI


def refund(account: str, cents: int) -> str:
    """Give money back."""
    return "Done."


def balance(account: str) -> str:
    """Look up a balance."""
    return "12 cents"


model = ChatOpenAI(model="any", api_key="unused")
graph = create_agent(model, [refund, balance], middleware=[HumanInTheLoopMiddleware({"refund": True})])
