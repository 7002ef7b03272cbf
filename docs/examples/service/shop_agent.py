"""A shop's agent. It asks the customer what it needs to know, and a clerk has to approve each refund."""

from typing import Annotated

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from pydantic import Field


def ask_user(question: str, options: Annotated[list[str], Field(max_length=3)]) -> str:
    """Ask the customer. They pick one of up to three options, or write their own answer."""
    return interrupt({"question": question, "options": options}).strip() or "(no answer)"


class Rules(BaseChatModel):
    """A few rules in place of an LLM, so that no API key is needed. Put your own model in its place."""

    @property
    def _llm_type(self):
        return "rules"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools, **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        def calling(name, **args):
            return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{len(messages)}"}])

        match [message for message in messages if message.type == "tool"]:
            case []:
                reply = calling("ask_user", question="Which item?", options=["kettle", "toaster", "lamp"])
            case [item]:
                reply = calling("refund", item=item.text)
            case [*_, outcome]:
                reply = AIMessage("Sorry, I cannot refund that." if outcome.status == "error" else outcome.text)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build_agent(database):
    def refund(item: str) -> str:
        """Pay an item back to the customer."""
        with database:
            database.execute("insert into refunds values (?)", [item])
        return f"The {item} is refunded."

    gate = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"]}})
    return create_agent(Rules(), [ask_user, refund], middleware=[gate], checkpointer=InMemorySaver())
