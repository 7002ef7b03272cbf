"""A sound agent of the Agents SDK that hands payments to another, as a tool."""

from agents import Agent, function_tool


@function_tool(needs_approval=True)
def refund(account: str, cents: int) -> str:
    """Give money back."""
    return "Done."


@function_tool
def balance(account: str) -> str:
    """Look up a balance."""
    return "12 cents"


cashier = Agent("cashier", tools=[refund, balance])
desk = Agent("desk", tools=[cashier.as_tool("ask_cashier", "Hand a payment on.")])
