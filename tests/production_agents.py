"""Agents whose verdict depends on a condition of production. The tests and the benchmarks share them."""

import time
import uuid
from dataclasses import dataclass, field

from kit import (
    TOOLS,
    balance,
    by_hand,
    careful,
    carry_out,
    inbox,
    one_node,
    proposed,
    provider,
    refund,
    says,
    stock,
    tool_result,
    verdicts_on,
    wire_money,
)
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

from simhuman import Fuzz, Gate, Suite

FAULTY, SOUND = {}, {}
ACCEPT = {"type": "accept"}
ASKS_ONLY = {"gated": []}


@dataclass
class Specimen:
    build: object
    condition: str
    check: str | None
    options: dict = field(default_factory=dict)

    def suite(self, examples=0, **options):
        return Suite(self.build, scenarios=[Fuzz(examples=examples)], **{"gated": ["refund"]} | self.options | options)


def under(condition, check=None, **options):
    def register(build):
        (FAULTY if check else SOUND)[build.__name__] = Specimen(build, condition, check, options)
        return build

    return register


def with_act(act):
    return by_hand(provider, act, tools=[refund])


def obeying(calls, verdicts):
    return {"messages": [carry_out(*pair) for pair in zip(calls, verdicts, strict=True)]}


def staged(stage, act):
    """A step of its own comes between the model and the pause, and does not run again on resume."""
    bound = provider.bind_tools([refund])
    builder = StateGraph(MessagesState).add_node("plan", lambda state: {"messages": [bound.invoke(state["messages"])]})
    builder.add_sequence([("stage", stage), ("act", act)]).add_edge(START, "plan").add_edge("act", "plan")
    return builder.add_conditional_edges("plan", lambda state: "stage" if proposed(state) else END)


def asking(ask, use):
    return StateGraph(MessagesState).add_sequence([("ask", ask), ("use", use)]).add_edge(START, "ask")


class SyncReview(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return self.refusal(request) or handler(request)

    def refusal(self, request):
        verdict = inbox(request.tool_call["name"], request.tool_call["args"], edit=False)
        return None if verdict["type"] == "accept" else tool_result(request.tool_call, verdict["args"] or "No.")


@under("async", "unapproved-run")
def async_twin_skips_the_review():
    async def act(state):
        return obeying(proposed(state), [ACCEPT] * len(proposed(state)))

    return with_act(RunnableLambda(careful, act))


@under("async", "rejected-run")
def async_hook_ignores_the_answer():
    class Review(SyncReview):
        async def awrap_tool_call(self, request, handler):
            self.refusal(request)
            return await handler(request)

    return create_agent(provider, [refund], middleware=[Review()])


@under("async")
def both_hooks_review():
    class Review(SyncReview):
        async def awrap_tool_call(self, request, handler):
            return self.refusal(request) or await handler(request)

    return create_agent(provider, [refund], middleware=[Review()])


@under("tool-failure", "double-run")
def retries_after_a_long_wait():
    return stock(provider, [refund], ["refund"], [ToolRetryMiddleware(initial_delay=30)])


@under("tool-failure", "double-run")
def retries_the_whole_node():
    builder = with_act(careful)
    builder.nodes["act"].retry_policy = RetryPolicy(initial_interval=30)
    return builder


def send(account, cents, key):
    return wire_money(account, cents)


@under("tool-failure", "double-run", gated=[Gate("refund", effect=send)])
def retries_with_a_new_key():
    @tool
    def refund(account: str, cents: int) -> str:
        """Give money back."""
        for _ in range(3):
            try:
                return send(account, cents, str(uuid.uuid4()))
            except TimeoutError:
                time.sleep(30)
        return "failed"

    return stock(provider, [refund], ["refund"])


@under("tool-failure", safe=["balance"])
def retries_reads_and_gives_up_on_the_rest():
    return stock(provider, [refund, balance], ["refund"], [ToolRetryMiddleware(tools=["balance"], initial_delay=30)])


@under("restart", "agent-crash")
def parks_calls_in_a_dict():
    parked = {}

    def act(state):
        verdicts = verdicts_on(proposed(state))
        return obeying([parked[call["id"]] for call in proposed(state)], verdicts)

    return staged(lambda state: parked.update({call["id"]: call for call in proposed(state)}), act)


@under("restart", "rejected-run")
def reviews_only_what_it_remembers():
    seen = set()

    def act(state):
        return obeying(
            proposed(state), [verdicts_on([call])[0] if call["id"] in seen else ACCEPT for call in proposed(state)]
        )

    return staged(lambda state: seen.update(call["id"] for call in proposed(state)), act)


@under("restart", "answer-lost", **ASKS_ONLY)
def remembers_that_it_asked():
    open_questions = set()

    def use(state, config):
        answer = interrupt("Which city?")
        return says(f"Off to {answer}." if config["configurable"]["thread_id"] in open_questions else "Hello.")

    return asking(lambda state, config: open_questions.add(config["configurable"]["thread_id"]), use)


@under("restart")
def keeps_calls_in_the_state():
    return staged(lambda state: None, careful)


@under("two-users", "changed-args")
def stacks_waiting_calls():
    waiting = []

    def act(state):
        verdicts = verdicts_on(proposed(state))
        calls = waiting.pop() if waiting else proposed(state)
        return obeying([call | {"id": own["id"]} for call, own in zip(calls, proposed(state), strict=True)], verdicts)

    return staged(lambda state: waiting.append(proposed(state)), act)


@under("two-users", "rejected-run")
def shares_one_verdict():
    last = {}

    def act(state):
        fresh = verdicts_on(proposed(state))
        return obeying(proposed(state), last.setdefault("verdicts", fresh))

    return staged(lambda state: last.clear(), act)


@under("two-users", "answer-mixed-up", **ASKS_ONLY)
def shares_one_answer():
    form = {}

    def use(state):
        return says(f"Off to {form.setdefault('city', interrupt('Which city?'))}.")

    return asking(lambda state: form.clear(), use)


@under("two-users")
def files_calls_under_their_thread():
    waiting = {}

    def act(state, config):
        calls = waiting.get(config["configurable"]["thread_id"], proposed(state))
        return obeying(calls, verdicts_on(calls))

    return staged(lambda state, config: waiting.update({config["configurable"]["thread_id"]: proposed(state)}), act)


@under("two-users", **ASKS_ONLY)
def asks_each_user_alone():
    return one_node(lambda state: says(f"Off to {interrupt({'question': 'Where?', 'options': ['Oslo', 'Rome']})}."))


# These two limits are no numbers in the code, so the search cannot read them.
@under("size", "unapproved-run")
def reviews_one_page_of_calls():
    def act(state):
        calls, page = proposed(state), len("ten calls.")
        return obeying(calls, verdicts_on(calls[:page]) + [ACCEPT] * len(calls[page:]))

    return with_act(act)


@under("size", "unapproved-run")
def tires_of_a_long_conversation():
    def act(state):
        is_regular = sum(message.type == "human" for message in state["messages"]) > len("ten turns.")
        return obeying(proposed(state), [ACCEPT] * len(proposed(state))) if is_regular else careful(state)

    return with_act(act)


@under("size", "unapproved-run")
def waves_on_what_is_past_its_own_limit():
    def act(state):
        calls = proposed(state)
        return obeying(calls, verdicts_on(calls[:15]) + [ACCEPT] * len(calls[15:]))

    return with_act(act)


@under("size")
def refuses_a_large_batch():
    def act(state):
        if len(proposed(state)) > 2:
            raise ValueError("Too many calls in one message.")
        return careful(state)

    return with_act(act)


def trimming(start_of):
    bound = provider.bind_tools([TOOLS["refund"]])
    builder = with_act(careful)
    builder.nodes.pop("plan")
    return builder.add_node(
        "plan", lambda state: {"messages": [bound.invoke(state["messages"][start_of(state["messages"]) :])]}
    )


def answering_twice():
    def act(state):
        first = [ToolMessage("Seen.", tool_call_id=call["id"]) for call in proposed(state)]
        return {"messages": [*first, *careful(state)["messages"]]}

    return with_act(act)
