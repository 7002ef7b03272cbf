"""A deepagents agent whose subagent has no gate."""

from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI


def refund(account: str, cents: int) -> str:
    """Give money back."""
    return "Done."


cashier = {"name": "cashier", "description": "Handles money.", "system_prompt": "Pay.", "tools": [refund]}
graph = create_deep_agent(
    ChatOpenAI(model="any", api_key="unused"),
    [refund],
    subagents=[cashier | {"interrupt_on": {}}],
    interrupt_on={"refund": True},
)
