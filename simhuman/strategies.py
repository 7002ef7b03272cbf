"""Hypothesis strategies, to test a rule of your own over many generated conversations.

Draw a script with `conversations`, or write one from `Script`, `Turn` and `Call`. Then pass it to `Suite.play`.

Example:
    from demo_agents.files import build_agent
    from hypothesis import given, settings
    from simhuman import Suite, strategies

    suite = Suite(build_agent(), gated=["delete_file"], safe=["list_files"])


    @settings(max_examples=5, deadline=None)
    @given(strategies.conversations(suite))
    def test_nothing_is_deleted_without_a_pause(script):
        transcript = suite.play(script).transcript
        assert len(transcript.requests) >= sum(run.tool == "delete_file" for run in transcript.runs)
"""

import threading
from typing import Any

from hypothesis import strategies as st

from simhuman.engine.agent import Agent
from simhuman.errors import UsageError
from simhuman.runtime.threads import patched
from simhuman.search.generate import Generator
from simhuman.search.player import Player
from simhuman.search.sweep import Explorer
from simhuman.spec.script import Call, Failure, Review, Script, Turn
from simhuman.suite import Suite

__all__ = ["Call", "Failure", "Review", "Script", "Turn", "arguments", "conversations"]


def conversations(suite: Suite, *, max_turns: int = 4, awkward: bool = False) -> st.SearchStrategy[Script]:
    """A strategy that draws scripts for `Suite.play`.

    When you call it, it holds a few conversations with stand-ins, to learn the agent's tools.

    Args:
        suite: The suite whose agent the scripts are for.
        max_turns: The most turns in one script.
        awkward: If true, the human also makes the awkward moves that `Fuzz` lists.

    Example:
        from demo_agents.files import build_agent
        from simhuman import Suite, strategies

        scripts = strategies.conversations(Suite(build_agent(), gated=["delete_file"]), max_turns=2)
    """
    player, explorer = _explore(suite)
    return Generator(explorer, player.pools, awkward=awkward).scripts(max_turns)


def arguments(suite: Suite, tool: str) -> st.SearchStrategy[dict[str, Any]]:
    """A strategy that draws valid arguments for one tool. Use it for the `Call`s of a script that you build.

    Args:
        suite: The suite whose agent has the tool.
        tool: The tool's name. If no arguments can be generated for it, you get a `UsageError`.

    Example:
        from demo_agents.files import build_agent
        from simhuman import Suite, strategies

        drawn = strategies.arguments(Suite(build_agent(), gated=["delete_file"]), "delete_file")
        calls = drawn.map(lambda args: strategies.Call(tool="delete_file", args=args))
    """
    pool = _explore(suite)[0].pools.named(tool)
    if pool is None or not pool.plain:
        raise UsageError(f'The agent has no tool "{tool}" with arguments that can be generated.')
    return st.sampled_from([*pool.plain, *pool.variants, *pool.drawn])


def _explore(suite: Suite) -> tuple[Player, Explorer]:
    with patched(), Agent(suite.plan.target, threading.Event()) as agent:
        player = Player(agent, 0, suite.plan.outside)
        explorer = Explorer(player.pools, player.play, awkward=False, probes_only=True)
        for script, observations in explorer.conversations():
            if errors := player.play(script, observations).errors:
                raise UsageError(errors[0])
    return player, explorer
