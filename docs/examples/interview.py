"""An agent that asks two questions, and forgets the first answer."""

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class State(MessagesState):
    details: list[str]


def topic(state):
    return {"details": [interrupt("Which topic?")]}


def length(state):
    return {"details": [interrupt({"question": "How long?", "options": ["short", "long"]})]}


def write(state):
    return {"messages": [AIMessage(f"I will write a report: {', '.join(state['details'])}.")]}


graph = StateGraph(State).add_sequence([topic, length, write]).add_edge(START, "topic").compile()
