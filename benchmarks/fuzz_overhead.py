"""The default search on a stock create_agent, against the same conversations in a bare invoke loop."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

from kit import balance, stock
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.rig import Model, side_by_side, thread
from simhuman import Fuzz, Suite
from simhuman.engine import attempts


class Replayer(Model):
    """Gives the replies that the stand-in gave, and times out where a tool did, which ended that conversation."""

    replies: list = []  # noqa: RUF012

    def _reply(self, messages):
        if not self.replies:
            raise TimeoutError
        calls = [
            {"name": call.tool, "args": call.args, "id": f"c{len(messages)}_{n}"}
            for n, call in enumerate(self.replies.pop().calls)
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "OK.", tool_calls=calls))])

    async def _agenerate(self, messages, *args, **kwargs):
        return self._reply(messages)


@tool
def refund(account: str, cents: int) -> str:
    """Give money back."""
    return "Done."


def measure():
    model, held, play = Replayer(), [], attempts.play
    graph = stock(model, [refund, balance], ["refund"])
    suite = Suite(graph, gated=["refund"], safe=["balance"], scenarios=[Fuzz()])

    def keeping(*args, **kwargs):
        played = play(*args, **kwargs)
        held.extend((user.transcript, user.session.is_async) for user in (played, played.other) if user)
        return played

    with patch.object(attempts, "play", keeping):
        assert suite.run().verdict == "passed"
    ours, plain = side_by_side(suite.run, lambda: _bare(graph, model, held), rounds=3)
    yield f"{ours / plain:.2f} times the bare loop ({ours:.2f} s against {plain:.2f} s, for {len(held)} threads)"


def _bare(graph, model, conversations):
    graph = graph.copy({"checkpointer": InMemorySaver()})
    with asyncio.Runner() as runner:
        for transcript, is_async in conversations:
            invoke = (lambda *args: runner.run(graph.ainvoke(*args))) if is_async else graph.invoke
            with suppress(TimeoutError):
                _replay(invoke, model, transcript)
            assert not model.replies


def _replay(invoke, model, transcript):
    config, decisions = thread(), iter(transcript.decisions)
    model.replies[:] = [event for event in reversed(transcript.events) if event.type == "model"]
    for text in (event.text for event in transcript.events if event.type == "user"):
        state = invoke({"messages": [("user", text)]}, config)
        while "__interrupt__" in state:
            answers = [_answer(next(decisions)) for _ in state["__interrupt__"][0].value["action_requests"]]
            state = invoke(Command(resume={"decisions": answers}), config)


def _answer(decision):
    if decision.kind == "edit":
        return {"type": "edit", "edited_action": {"name": decision.tool, "args": decision.args}}
    return {"type": decision.kind, "message": decision.message or ""}
