"""200 conversations whose model waits 200 ms a call, at concurrency 50."""

import asyncio
import time

from benchmarks.rig import agent, bare, bare_async, harness, side_by_side, timed

WAITING = 200 / 50 * 2 * 0.2


def measure():
    yield _compare("sync", False, lambda: bare(agent(), 200))
    yield _compare("async", True, lambda: asyncio.run(bare_async(agent(is_async=True), 200)))


def _compare(name, is_async, bare_loop):
    graph = agent(0.2, is_async)
    [ours] = side_by_side(lambda: harness(graph, 200, concurrency=50), rounds=3)
    cpu = timed(bare_loop, time.process_time)
    ratio = ours / max(WAITING, cpu)
    return f"{name}: {ratio:.2f} times the larger of waiting ({WAITING:.1f} s) and bare CPU ({cpu:.2f} s)"
