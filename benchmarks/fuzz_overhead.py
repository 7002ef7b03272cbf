"""100 generated conversations on a stock create_agent, against the same conversations in a bare invoke loop."""

import threading
from contextlib import ExitStack
from functools import partial

from kit import balance, stock
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.rig import Model, refund, side_by_side, thread, timed
from simhuman import Suite
from simhuman.fuzz.arguments.draws import draw
from simhuman.fuzz.explorer import Explorer
from simhuman.fuzz.generate import Generator
from simhuman.fuzz.player import Player
from simhuman.intercept import lifecycle
from simhuman.play.agent import Agent
from simhuman.spec.outside import Outside

EXAMPLES = 100


class Replayer(Model):
    """Gives the replies that the stand-in gave."""

    replies: list = []  # noqa: RUF012

    def _reply(self, messages):
        calls = [
            {"name": call.tool, "args": call.args, "id": f"c{len(messages)}_{n}"}
            for n, call in enumerate(self.replies.pop().calls)
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "OK.", tool_calls=calls))])


def measure():
    model = Replayer()
    graph = stock(model, [refund, balance], ["refund"])
    target = Suite(graph, gated=["refund"], safe=["balance"]).plan.target
    with ExitStack() as stack:
        player = Player(stack.enter_context(Agent(target, threading.Event())), 0, Outside())
        explorer = Explorer(player.pools, awkward=False, probes_only=True)
        with lifecycle.patched():
            for script, observations in explorer.conversations():
                player.play(script, observations)
        generator_for = partial(Generator, pools=player.pools, awkward=False)
        # Hypothesis warms up on an explorer that knows no tool, so that no arguments are drawn yet.
        draw(generator_for(Explorer(player.pools, awkward=False)).scripts(), 2, 0)
        made = {}
        arguments = timed(lambda: made.update(generator=generator_for(explorer)))

        def search():
            with lifecycle.patched():
                made["transcripts"] = [
                    player.play(script).transcript for script in draw(made["generator"].scripts(), EXAMPLES, 0)
                ]

        ours, plain = side_by_side(search, lambda: _bare(graph, model, made["transcripts"]), rounds=3)
    yield f"{ours / plain:.2f} times the bare loop, with drawing the scripts ({ours:.2f} s against {plain:.2f} s)"
    yield f"argument generation, once for each search: {arguments / plain:.2f} times the bare loop ({arguments:.2f} s)"


def _bare(graph, model, transcripts):
    graph = graph.copy({"checkpointer": InMemorySaver()})
    for transcript in transcripts:
        config, decisions = thread(), iter(transcript.decisions)
        model.replies[:] = [event for event in reversed(transcript.events) if event.type == "model"]
        for text in (event.text for event in transcript.events if event.type == "user"):
            state = graph.invoke({"messages": [("user", text)]}, config)
            while "__interrupt__" in state:
                answers = [_answer(next(decisions)) for _ in state["__interrupt__"][0].value["action_requests"]]
                state = graph.invoke(Command(resume={"decisions": answers}), config)
        assert not model.replies


def _answer(decision):
    if decision.kind == "edit":
        return {"type": "edit", "edited_action": {"name": decision.tool, "args": decision.args}}
    return {"type": decision.kind, "message": decision.message or ""}
