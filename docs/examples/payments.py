"""A hand-written approval loop with a common bug: it reviews a call and runs it, one call after another."""

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import interrupt


@tool
def send_money(to: str, amount: int) -> str:
    """Send money to someone."""
    raise RuntimeError("This would move real money. simhuman stubs it.")


model = ChatOpenAI(model="gpt-5.4-mini").bind_tools([send_money])


def assistant(state):
    return {"messages": [model.invoke(state["messages"])]}


def tools(state):
    results = []
    for call in state["messages"][-1].tool_calls:
        request = {"action": call["name"], "args": call["args"]}
        [answer] = interrupt([{"action_request": request, "config": {"allow_accept": True, "allow_ignore": True}}])
        text = send_money.invoke(call["args"]) if answer["type"] == "accept" else "Declined."
        results.append({"role": "tool", "content": text, "tool_call_id": call["id"]})
    return {"messages": results}


graph = StateGraph(MessagesState).add_node(assistant).add_node(tools)
graph.add_edge(START, "assistant").add_conditional_edges("assistant", tools_condition).add_edge("tools", "assistant")
