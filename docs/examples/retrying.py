"""The stock gate and the stock retry. Each is fine alone, and together they can pay twice."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_openai import ChatOpenAI


def pay(to: str, amount: int) -> str:
    """Send money to someone."""
    raise RuntimeError("This would move real money. simhuman stubs it.")


graph = create_agent(
    ChatOpenAI(model="gpt-4o-mini"), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True}), ToolRetryMiddleware()]
)
