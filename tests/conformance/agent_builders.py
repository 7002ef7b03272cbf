"""For each framework, how to build the agents that the conformance tests need. A new adapter adds a class here."""

import json
from importlib.util import find_spec

from kit import FIRED, needs_respond, provider, scripted, stock
from langchain_core.tools import tool
from langgraph.types import interrupt


class LangGraph:
    name = "langgraph"
    decisions = ("approve", "edit", "reject", *([] if needs_respond.args[0] else ["respond"]))
    nested_pauses_come_out = True

    def agent(self, steps, tools, gates=()):
        """`tools` are plain functions. With `steps=None` the model is a provider's, and calling it fails the test."""
        return stock(provider if steps is None else scripted(*steps), map(tool, tools), gates)

    def asking(self, question, options):
        """A tool, and a call of it."""

        def ask_user() -> str:
            """Ask the user."""
            return str(interrupt({"question": question, "options": options}))

        return ask_user, ("ask_user", {})

    def delegating_to(self, agent):
        def delegate(input: str) -> str:
            """Hand a task on."""
            return agent.invoke({"messages": [("user", input)]})["messages"][-1].text

        return delegate


def step_at(steps, number):
    """The text and the calls of a model that follows `kit.scripted` steps. Its calls have ids."""
    if steps is None:
        FIRED.append(("provider",))
        raise ConnectionError("the provider was called")
    step = steps[number] if number < len(steps) else "All done."
    made = [] if isinstance(step, str) else step if isinstance(step, list) else [step]
    return None if made else step, [(name, args, f"{name}{number}_{n}") for n, (name, args) in enumerate(made)]


class OpenAIAgents:
    name = "openai_agents"
    decisions = ("approve", "reject", "respond")
    nested_pauses_come_out = True

    def model(self, steps):
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

        def respond(call):
            is_models = [item.get("role") == "assistant" or item.get("type") == "function_call" for item in call.input]
            text, made = step_at(
                steps, sum(now > before for before, now in zip([0, *is_models], is_models, strict=False))
            )
            return [function_call(name, json.dumps(args), call_id=id) for name, args, id in made] or [
                assistant_message(text)
            ]

        return ScriptedModel([ModelStep.respond(respond)] * 40)

    def agent(self, steps, tools, gates=(), name="clerk", **options):
        from agents import Agent, function_tool

        def made(item):
            is_gated = item.__name__ in (*gates, "ask_user")
            return function_tool(item, needs_approval=is_gated, failure_error_function=None)

        tools = [made(item) if callable(item) else item for item in tools]
        return Agent(name, model=self.model(steps), tools=tools, **options)

    def asking(self, question, options):
        def ask_user(question: str, options: list[str]) -> str:
            """Ask the user."""
            raise AssertionError("The answer takes the place of this.")

        return ask_user, ("ask_user", {"question": question, "options": options})

    def delegating_to(self, agent):
        return agent.as_tool("delegate", "Hand a task on.")


class PydanticAI:
    name = "pydantic_ai"
    decisions = ("approve", "edit", "reject", "respond")
    nested_pauses_come_out = False

    def model(self, steps):
        from pydantic_ai import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        def respond(messages, info):
            text, made = step_at(steps, sum(message.kind == "response" for message in messages))
            return ModelResponse([ToolCallPart(*call) for call in made] or [TextPart(text)])

        return FunctionModel(respond)

    def agent(self, steps, tools=(), gates=(), **options):
        from pydantic_ai import Agent, DeferredToolRequests, Tool

        tools = [
            item if isinstance(item, Tool) else Tool(item, requires_approval=item.__name__ in gates) for item in tools
        ]
        return Agent(self.model(steps), tools=tools, **{"output_type": [str, DeferredToolRequests]} | options)

    def asking(self, question, options):
        from pydantic_ai import CallDeferred

        def ask_user() -> str:
            """Ask the user."""
            raise CallDeferred({"question": question, "options": options})

        return ask_user, ("ask_user", {})

    def delegating_to(self, agent):
        async def delegate(input: str) -> str:
            """Hand a task on."""
            return str((await agent.run(input)).output)

        return delegate


_EXTRAS = {"agents": OpenAIAgents, "pydantic_ai": PydanticAI}
BUILDERS = [LangGraph(), *(builder() for package, builder in _EXTRAS.items() if find_spec(package))]
