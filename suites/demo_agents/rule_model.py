"""The example agents' model. By default it is a handful of rules and not an LLM, so it needs no key."""

import os
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

Rules = Callable[[list[BaseMessage]], str | tuple[str, dict]]
"""From the conversation so far to a reply, or to a tool's name and arguments."""


class RuleBasedModel(BaseChatModel):
    """A chat model that follows fixed rules."""

    rules: Rules

    @property
    def _llm_type(self):
        return "rule-based"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools, **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        match self.rules(messages):
            case (name, args):
                message = AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{len(messages)}"}])
            case text:
                message = AIMessage(text)
        return ChatResult(generations=[ChatGeneration(message=message)])


def example_model(rules: Rules) -> BaseChatModel:
    """The real model that SIMHUMAN_AGENT_MODEL names, or else the rules."""
    if name := os.environ.get("SIMHUMAN_AGENT_MODEL"):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name)
    return RuleBasedModel(rules=rules)
