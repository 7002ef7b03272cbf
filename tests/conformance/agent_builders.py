"""For each framework, how to build the agents that the conformance tests need. A new adapter adds a class here."""

from kit import needs_respond, provider, scripted, stock
from langchain_core.tools import tool
from langgraph.types import interrupt


class LangGraph:
    decisions = ("approve", "edit", "reject", *([] if needs_respond.args[0] else ["respond"]))

    def agent(self, steps, tools, gates=()):
        """`tools` are plain functions. With `steps=None` the model is a provider's, and calling it fails the test."""
        return stock(provider if steps is None else scripted(*steps), map(tool, tools), gates)

    def asking(self, question, options):
        def ask() -> str:
            """Ask the user."""
            return str(interrupt({"question": question, "options": options}))

        return ask

    def delegating_to(self, agent):
        def delegate(task: str) -> str:
            """Hand a task on."""
            return agent.invoke({"messages": [("user", task)]})["messages"][-1].text

        return delegate


BUILDERS = [LangGraph()]
