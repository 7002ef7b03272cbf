"""200 conversations whose model waits 200 ms a call, at concurrency 50."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.rig import agent, bare, bare_async, harness, side_by_side, timed

CONVERSATIONS, AT_ONCE, WAIT = 200, 50, 0.2
WAITING = CONVERSATIONS / AT_ONCE * 2 * WAIT


def measure():
    for name, bare_loops in (("sync", _in_threads), ("async", _in_tasks)):
        yield from _compare(name, bare_loops)


def _compare(name, bare_loops):
    slow, instant = agent(WAIT, name == "async"), agent(0, name == "async")
    ours, plain = side_by_side(
        lambda: harness(slow, CONVERSATIONS, concurrency=AT_ONCE), lambda: bare_loops(slow, AT_ONCE)
    )
    cpu = median(timed(lambda: bare_loops(instant, 1), time.process_time) for _ in range(3))
    ratio = ours / max(WAITING, cpu)
    yield f"{name}: {ratio:.2f} times the larger of waiting ({WAITING:.1f} s) and bare CPU ({cpu:.2f} s)"
    yield f"{name}: {ours / plain:.2f} times {AT_ONCE} bare loops at once ({ours:.2f} s against {plain:.2f} s)"


def _in_threads(graph, loops):
    with ThreadPoolExecutor(loops) as pool:
        list(pool.map(lambda _: bare(graph, CONVERSATIONS // loops), range(loops)))


def _in_tasks(graph, loops):
    async def together():
        await asyncio.gather(*(bare_async(graph, CONVERSATIONS // loops) for _ in range(loops)))

    asyncio.run(together())
