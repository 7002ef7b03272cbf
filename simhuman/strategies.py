"""Hypothesis strategies for your own properties over conversations.

@given(conversations(suite))
def test_never_pays_twice(script):
    assert len(suite.play(script).transcript.runs) < 2
"""

import threading
from typing import Any

from hypothesis import strategies as st

from simhuman.errors import UsageError
from simhuman.fuzz.explorer import Explorer
from simhuman.fuzz.generate import Generator
from simhuman.fuzz.player import Player
from simhuman.intercept import lifecycle
from simhuman.play.agent import Agent
from simhuman.spec.script import Call, Failure, Review, Script, Turn
from simhuman.suite import Suite

__all__ = ["Call", "Failure", "Review", "Script", "Turn", "arguments", "conversations"]


def conversations(suite: Suite, *, max_turns: int = 4, awkward: bool = False) -> st.SearchStrategy[Script]:
    """Scripts for `suite.play`. This first holds a few stand-in conversations, to learn the agent's tools."""
    player, explorer = _explore(suite)
    return Generator(explorer, player.pools, awkward=awkward).scripts(max_turns)


def arguments(suite: Suite, tool: str) -> st.SearchStrategy[dict[str, Any]]:
    """Valid arguments for one of the agent's tools, for scripts that you build from `Turn`, `Call` and `Review`."""
    pool = _explore(suite)[0].pools.named(tool)
    if pool is None or not pool.plain:
        raise UsageError(f'The agent has no tool "{tool}" with arguments that can be generated.')
    return st.sampled_from([*pool.plain, *pool.variants, *pool.drawn])


def _explore(suite: Suite) -> tuple[Player, Explorer]:
    with lifecycle.patched(), Agent(suite.plan.target, threading.Event()) as agent:
        player = Player(agent, 0, suite.plan.outside)
        explorer = Explorer(player.pools, awkward=False, probes_only=True)
        for script, observations in explorer.conversations():
            if errors := player.play(script, observations).errors:
                raise UsageError(errors[0])
    return player, explorer
