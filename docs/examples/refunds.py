"""A shop's support agent. A member of staff has to approve each refund."""

import os
import re
from urllib.request import urlopen

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt


@tool
def refund(order: int) -> str:
    """Pay an order back to the customer."""
    with urlopen(f"{os.environ['SHOP_URL']}/orders/{order}/refund", data=b"") as response:
        return response.read().decode()


class Rules(BaseChatModel):
    """A few rules in place of an LLM, so that no API key is needed."""

    @property
    def _llm_type(self):
        return "rules"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools, **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        last = messages[-1]
        if last.type == "tool":
            reply = AIMessage("Sorry, we cannot refund that." if last.text == "Rejected." else "It is refunded.")
        elif number := re.search(r"\d+", last.text):
            call = {"name": "refund", "args": {"order": int(number[0])}, "id": f"call_{len(messages)}"}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage("What is your order number?")
        return ChatResult(generations=[ChatGeneration(message=reply)])


model = Rules().bind_tools([refund])


def assistant(state):
    return {"messages": [model.invoke(state["messages"])]}


def review(state):
    calls = state["messages"][-1].tool_calls
    if not calls:
        return Command(goto=END)
    answer = interrupt({"question": "Refund this?", "calls": calls[:1]})
    if answer == "approve":
        return Command(goto="tools")
    refusals = [{"role": "tool", "content": "Rejected.", "tool_call_id": call["id"]} for call in calls]
    return Command(goto="assistant", update={"messages": refusals})


builder = StateGraph(MessagesState).add_node(assistant).add_node(review).add_node("tools", ToolNode([refund]))
graph = builder.add_edge(START, "assistant").add_edge("assistant", "review").add_edge("tools", "assistant").compile()
