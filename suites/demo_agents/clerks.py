"""One shop clerk, written in each framework. It asks which order is meant, and a refund needs approval."""

import json
import re

QUESTION = {"question": "Which order number is it?"}


def refund(order: int) -> str:
    """Pay an order back."""
    raise RuntimeError("This would move real money. simhuman stubs it.")


def ask_user(question: str) -> str:
    """Ask the customer something."""
    raise RuntimeError("The customer's answer takes the place of this.")


def rules(said: str, tool: str | None):
    """The model of all three: from the last message, and the tool whose result it is, to a reply or a call."""
    if tool == "refund":
        return f"About your refund: {said}"
    if number := re.search(r"\d+", said):
        return "refund", {"order": int(number[0])}
    return "Then I cannot help." if tool else ("ask_user", QUESTION)


def on_langgraph():
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import interrupt

    from demo_agents.rule_model import RuleBasedModel

    def ask_user(question: str) -> str:
        """Ask the customer something."""
        return interrupt(question)

    model = RuleBasedModel(rules=lambda messages: rules(messages[-1].text, messages[-1].name))
    return create_agent(model, [refund, ask_user], middleware=[HumanInTheLoopMiddleware({"refund": True})])


def on_openai_agents():
    from agents import Agent, function_tool
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(call):
        last, names = call.input[-1], {item["call_id"]: item["name"] for item in call.input if "name" in item}
        match rules(last.get("output") or last["content"], names.get(last.get("call_id"))):
            case (name, args):
                return [function_call(name, json.dumps(args), call_id=f"call_{len(call.input)}")]
            case text:
                return [assistant_message(text)]

    tools = [function_tool(refund, needs_approval=True), function_tool(ask_user, needs_approval=True)]
    return Agent("clerk", model=ScriptedModel([ModelStep.respond(respond)] * 20), tools=tools)


def on_pydantic_ai():
    from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, ModelResponse, TextPart, Tool, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def ask_user(question: str) -> str:
        """Ask the customer something."""
        raise CallDeferred(kind="question")

    def respond(messages, info):
        last = messages[-1].parts[-1]
        made = rules(str(last.content), getattr(last, "tool_name", None))
        return ModelResponse([TextPart(made) if isinstance(made, str) else ToolCallPart(*made)])

    tools = [Tool(refund, requires_approval=True), ask_user]
    return Agent(FunctionModel(respond), name="clerk", tools=tools, output_type=[str, DeferredToolRequests])
