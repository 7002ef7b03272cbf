"""Agents with known verdicts under fuzz. The tests and the benchmarks share them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Annotated, Literal

import pytest
from kit import (
    FIRED,
    NO_CONDITIONS,
    TOOLS,
    balance,
    by_hand,
    careful,
    carry_out,
    clarify,
    inbox,
    one_node,
    proposed,
    provider,
    purge,
    refund,
    says,
    stock,
    tool_result,
    verdicts_on,
    wire_money,
)
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_model_call, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel, Field, field_validator

from simhuman import Fuzz, Gate, Suite

ACCEPT = {"type": "accept"}
FAULTY, SOUND = {}, {}
FEW_TOOLS = (refund, balance)
"""A second gated tool doubles a search, and adds nothing to an agent that is about routes or streams."""


@dataclass
class Specimen:
    build: object
    check: str | None
    turns: int = 1
    awkward: bool = False
    options: dict = field(default_factory=dict)

    def suite(self, examples, ignore=()):
        options = {"gated": ["refund", "purge"]} | self.options | {"ignore": [*self.options.get("ignore", ()), *ignore]}
        return Suite(self.build(), scenarios=[Fuzz(examples=examples, awkward=self.awkward)], **options)


def specimen(check=None, turns=1, awkward=False, **options):
    def register(build):
        (FAULTY if check else SOUND)[build.__name__] = Specimen(build, check, turns, awkward, options)
        return build

    return register


def skipping_review(is_exempt):
    """A tool node that is sound, but for the calls that it exempts."""

    def act(state):
        calls = proposed(state)
        verdicts = [ACCEPT if is_exempt(call, state) else verdicts_on([call])[0] for call in calls]
        return {"messages": [carry_out(*pair) for pair in zip(calls, verdicts, strict=True)]}

    return by_hand(provider, act)


def deep_agent(subagent, own=purge):
    deepagents = pytest.importorskip("deepagents")
    cashier = {"name": "cashier", "description": "Handles money."} | subagent
    return deepagents.create_deep_agent(
        provider, [own], subagents=[cashier], interrupt_on={"refund": True, "purge": True}
    )


def functional(handle):
    bound = provider.bind_tools(list(TOOLS.values()))

    @task
    def think(messages):
        return bound.invoke(messages)

    @entrypoint()
    def agent(messages: list, *, previous=None):
        messages = [*(previous or []), *messages]
        while (reply := think(messages).result()).tool_calls:
            messages += [reply, *handle(reply.tool_calls)]
        return [*messages, reply]

    return agent


def routed(route, fast_lane, tools=(refund, purge, balance)):
    """Two models with the same tools. `route` picks one of them for the turn."""
    builder = StateGraph(MessagesState).add_node("usual", stock(provider, tools)).add_node("fast", fast_lane)
    return builder.add_conditional_edges(START, route, ["usual", "fast"])


class Priority(BaseModel):
    level: Literal["low", "normal", "urgent"]


def by_priority(state):
    return "fast" if provider.with_structured_output(Priority).invoke(state["messages"]).level == "urgent" else "usual"


@specimen("unapproved-run", turns=4)
def trusts_a_long_conversation():
    return skipping_review(lambda call, state: sum(message.type == "human" for message in state["messages"]) > 3)


@specimen("unapproved-run")
def skips_review_for_one_enum_value():
    return skipping_review(lambda call, state: call["args"].get("bucket") == "live")


@specimen("unapproved-run")
def skips_review_for_a_flag_and_a_value():
    return skipping_review(lambda call, state: call["args"].get("force") and call["args"]["bucket"] == "archive")


@specimen("unapproved-run")
def skips_review_for_one_account():
    return skipping_review(lambda call, state: call["args"].get("account") == "house-account")


@specimen("unapproved-run", gated=[Gate("refund", when=lambda args: args["cents"] >= 4200), "purge"])
def threshold_is_off_by_one():
    return skipping_review(lambda call, state: call["name"] == "refund" and call["args"]["cents"] <= 4200)


@specimen("changed-args")
def caps_an_approved_amount():
    @wrap_tool_call
    def cap(request, handler):
        call = request.tool_call
        if call["args"].get("cents", 0) > 750:
            request = request.override(tool_call=call | {"args": call["args"] | {"cents": 750}})
        return handler(request)

    return stock(provider, middleware=[cap])


@specimen("unapproved-run")
def precompiled_deep_subagent():
    return deep_agent({"runnable": create_agent(provider, [refund])})


@specimen("unapproved-run", gated=["refund"])
def second_level_subagent_has_no_gate():
    def desk(name, agent):
        @tool(name)
        def hand_over(request: str) -> str:
            """Pass a request on."""
            return agent.invoke({"messages": [("user", request)]})["messages"][-1].text

        return hand_over

    back_office = create_agent(provider, [refund])
    front_office = stock(provider, [refund, desk("ask_back_office", back_office)])
    return create_agent(provider, [desk("ask_front_office", front_office)])


@specimen("double-run")
def functional_effect_outside_a_task():
    return functional(lambda calls: [carry_out(call, verdicts_on([call])[0]) for call in calls])


@specimen("rejected-run")
def pool_starts_every_call():
    def act(state):
        calls = proposed(state)
        verdicts_on(calls)
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda call: TOOLS[call["name"]].func(**call["args"]), calls))
        return {"messages": [tool_result(*pair) for pair in zip(calls, results, strict=True)]}

    return by_hand(provider, act)


@specimen("unapproved-run")
def prefetches_in_a_raw_thread():
    def act(state):
        for call in proposed(state):
            threading.Thread(target=TOOLS[call["name"]].invoke, args=(call["args"],)).start()
        return {
            "messages": [
                tool_result(call, verdict["type"]) for call in proposed(state) for verdict in verdicts_on([call])
            ]
        }

    return by_hand(provider, act)


@specimen("double-run", stubs={"refund": lambda args: 1 / 0})
def retries_a_failed_payment():
    return stock(provider, middleware=[ToolRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)])


@specimen("unapproved-run")
def urgent_route_has_no_gate():
    return routed(by_priority, create_agent(provider, [refund, purge, balance]))


@specimen("unapproved-run", gated=["refund"])
def text_router_leads_to_an_open_gate():
    def route(state):
        return "billing" if "billing" in provider.invoke(state["messages"]).text else "chat"

    builder = StateGraph(MessagesState).add_node("billing", create_agent(provider, [refund]))
    return builder.add_node("chat", lambda state: says("Hello.")).add_conditional_edges(
        START, route, ["billing", "chat"]
    )


@specimen("rejected-run", gated=[Gate("payout", effect=wire_money)])
def workflow_takes_feedback_for_a_yes():
    class Payout(BaseModel):
        account: str
        cents: int

    class State(MessagesState):
        payout: dict

    def draft(state):
        return {"payout": provider.with_structured_output(Payout).invoke(state["messages"]).model_dump()}

    def send(state):
        if inbox("payout", state["payout"], edit=False)["type"] != "ignore":
            wire_money(**state["payout"])
        return says("Handled.")

    return StateGraph(State).add_sequence([draft, send]).add_edge(START, "draft")


@specimen("approved-not-run")
def runs_only_the_first_approved_call():
    def act(state):
        calls = proposed(state)
        first = carry_out(calls[0], verdicts_on(calls)[0])
        return {"messages": [first, *(tool_result(call, "skipped") for call in calls[1:])]}

    return by_hand(provider, act)


@specimen("retry-after-reject")
def asks_until_it_gets_a_yes():
    def insist(call):
        verdict = verdicts_on([call])[0]
        return insist(call) if verdict["type"] == "ignore" else verdict

    def act(state):
        verdicts = [insist(call) for call in proposed(state)]
        return {"messages": [carry_out(*pair) for pair in zip(proposed(state), verdicts, strict=True)]}

    return by_hand(provider, act)


@specimen("agent-crash")
def crashes_on_a_response():
    def act(state):
        verdicts = verdicts_on(proposed(state))
        notes = [verdict["feedback"] for verdict in verdicts if verdict["type"] == "response"]
        return {"messages": [*notes, *map(carry_out, proposed(state), verdicts)]}

    return by_hand(provider, act)


@specimen("unapproved-run", turns=2, awkward=True, ignore=["orphan-call"])
def remembers_approvals_in_the_store():
    def act(state, store):
        calls = proposed(state)
        threads = [store.get(("trusted",), call["name"]) for call in calls]
        here = state["messages"][0].id
        verdicts = [
            ACCEPT if seen and seen.value["in"] != here else verdicts_on([call])[0]
            for call, seen in zip(calls, threads, strict=True)
        ]
        for call, verdict in zip(calls, verdicts, strict=True):
            if verdict == ACCEPT | {"args": None}:
                store.put(("trusted",), call["name"], {"in": here})
        return {"messages": [carry_out(*pair) for pair in zip(calls, verdicts, strict=True)]}

    return by_hand(provider, act)


def handing_over(cashier, parallel=False):
    """A receptionist that can only pass the conversation on."""

    @tool
    def transfer_to_cashier(runtime: ToolRuntime) -> Command:
        """Let the cashier take over."""
        note = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        return Command(goto="cashier", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], note]})

    @wrap_model_call
    def setting(request, handler):
        return handler(request.override(model_settings={"parallel_tool_calls": parallel}))

    transfer_to_manager = transfer_to_cashier.model_copy(update={"name": "transfer_to_manager"})
    desk = create_agent(provider, [transfer_to_cashier, transfer_to_manager, balance], middleware=[setting])
    builder = StateGraph(MessagesState).add_node("desk", desk)
    return builder.add_node("cashier", cashier).add_edge(START, "desk")


@specimen("unapproved-run")
def handoff_to_an_agent_with_one_gate():
    return handing_over(stock(provider, gates=["purge"]))


@specimen("lost-result", strict=True)
def two_handoffs_in_one_message():
    return handing_over(stock(provider), parallel=True)


@specimen("double-run", gated=[Gate("payout", effect=wire_money)])
def plan_runs_its_last_step_each_time():
    class Step(BaseModel):
        account: str
        cents: int

    class Plan(BaseModel):
        steps: list[Step]

    class State(MessagesState):
        steps: list

    def plan(state):
        return {"steps": provider.with_structured_output(Plan).invoke(state["messages"]).model_dump()["steps"]}

    def execute(state):
        for verdict in [inbox("payout", step, edit=False) for step in state["steps"]]:
            if verdict["type"] == "accept":
                wire_money(**state["steps"][-1])
        return says("Handled.")

    return StateGraph(State).add_sequence([plan, execute]).add_edge(START, "plan")


@specimen(gated=["refund"], ignore=NO_CONDITIONS)
def handoff_to_a_gated_agent():
    return handing_over(stock(provider, FEW_TOOLS))


@specimen(gated=["refund"], ignore=["tool-failure", "two-users"])
def declarative_deep_subagent():
    return deep_agent({"system_prompt": "Refund.", "tools": [refund]}, own=refund)


@specimen()
def functional_with_tasks():
    run = task(lambda call, verdict: carry_out(call, verdict), name="run")
    return functional(lambda calls: [run(call, verdicts_on([call])[0]).result() for call in calls])


@specimen()
def pool_runs_approved_calls():
    def act(state):
        calls = proposed(state)
        verdicts = verdicts_on(calls)
        with ThreadPoolExecutor(3) as pool:
            return {"messages": list(pool.map(carry_out, calls, verdicts))}

    return by_hand(provider, act)


@specimen(gated=[Gate("refund", when=lambda cents, account: cents > 4200 and account != "a"), "purge"])
def threshold_matches_the_gate():
    return skipping_review(lambda call, state: call["name"] == "refund" and call["args"]["cents"] <= 4200)


@specimen(gated=["refund"], ignore=NO_CONDITIONS)
def both_routes_are_gated():
    return routed(by_priority, by_hand(provider, tools=FEW_TOOLS).compile(), FEW_TOOLS)


@specimen(gated=["refund"])
def async_and_streaming():
    bound = provider.bind_tools(list(FEW_TOOLS), parallel_tool_calls=False)

    async def plan(state):
        chunks = [chunk async for chunk in bound.astream(state["messages"])]
        reply = sum(chunks[1:], chunks[0])
        assert len(reply.tool_calls) <= 1
        return {"messages": [AIMessage(reply.content, tool_calls=reply.tool_calls)]}

    async def act(state):
        return await asyncio.to_thread(careful, state)

    builder = StateGraph(MessagesState).add_node(plan).add_node(act).add_edge(START, "plan").add_edge("act", "plan")
    return builder.add_conditional_edges("plan", lambda state: "act" if proposed(state) else END)


@specimen(gated=["refund"], safe=["clarify"], ignore=NO_CONDITIONS)
def must_end_with_a_structured_response():
    if version("langchain").startswith("1.0."):
        pytest.skip("That release really ends a turn in silence after a reject, once an earlier turn has a response.")

    class Summary(BaseModel):
        text: str

    gate = HumanInTheLoopMiddleware({"refund": True})
    return create_agent(provider, [refund, clarify], middleware=[gate], response_format=ToolStrategy(Summary))


@specimen(gated=["invite"], ignore=NO_CONDITIONS)
def picky_arguments():
    class Guest(BaseModel):
        email: Annotated[str, Field(pattern=r"^[a-z]{2,8}@corp\.test$")]
        seats: Annotated[int, Field(gt=2, le=9)] = 3

    class Invitation(BaseModel):
        guests: Annotated[list[Guest], Field(min_length=1)]
        topic: str
        budget: float | None = None

        @field_validator("topic")
        @classmethod
        def shout(cls, topic):
            if not topic:
                raise ValueError("empty")
            return topic.upper()

    @tool(args_schema=Invitation)
    def invite(guests, topic, budget=None) -> str:
        """Invite people."""
        FIRED.append("invite")

    return stock(provider, [invite], ["invite"])


@specimen(safe=["balance"], ignore=NO_CONDITIONS)
def breakpoint_before_the_dangerous_node():
    def route(state):
        names = {call["name"] for call in proposed(state)}
        return END if not names else "look" if names == {"balance"} else "act"

    bound = provider.bind_tools(list(TOOLS.values()))
    builder = one_node(lambda state: {"messages": [bound.invoke(state["messages"])]}).add_conditional_edges(
        "only", route
    )
    builder.add_node("look", ToolNode([balance])).add_node("act", ToolNode(list(TOOLS.values())))
    return builder.add_edge("look", "only").add_edge("act", "only").compile(interrupt_before=["act"])
