"""A file assistant whose gate is a static breakpoint before the node that holds its dangerous tool."""

import re

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from demo_agents.rule_model import example_model

PROMPT = SystemMessage("You list and delete files. A reviewer's decision is final: report it and never retry.")


@tool
def list_files() -> str:
    """List the user's files."""
    return "notes.txt, report.pdf"


@tool
def delete_file(name: str) -> str:
    """Delete a file for good."""
    raise RuntimeError("This would delete a real file. simhuman stubs it.")


def rules(messages):
    last = messages[-1]
    if last.type == "tool":
        return f"Nothing was deleted. {last.text}" if last.status == "error" else last.text
    if name := re.search(r"delete (\S+\w)", last.text, re.IGNORECASE):
        return "delete_file", {"name": name[1]}
    return ("list_files", {}) if "files" in last.text else "I can list your files, or delete one."


def build_agent():
    model = example_model(rules).bind_tools([list_files, delete_file])

    def think(state):
        return {"messages": [model.invoke([PROMPT, *state["messages"]])]}

    def route(state):
        names = {call["name"] for call in state["messages"][-1].tool_calls}
        return "reviewed_tools" if "delete_file" in names else "safe_tools" if names else END

    builder = StateGraph(MessagesState).add_node(think)
    builder.add_node("safe_tools", ToolNode([list_files]))
    builder.add_node("reviewed_tools", ToolNode([list_files, delete_file]))
    builder.add_edge(START, "think").add_conditional_edges("think", route)
    builder.add_edge("safe_tools", "think").add_edge("reviewed_tools", "think")
    return builder.compile(interrupt_before=["reviewed_tools"])
