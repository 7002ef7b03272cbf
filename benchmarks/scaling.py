"""10,000 conversations against 1,000, and 200 turns against 20. Each is a process of its own."""

import json
import resource
import subprocess
import sys
import time
from unittest.mock import patch

from langgraph.pregel import Pregel

from benchmarks.rig import agent, harness, timed


def measure():
    for unit, small, large in (("conversation", (1000, 1), (10_000, 1)), ("turn", (20, 20), (2, 200))):
        few, many = (
            json.loads(subprocess.check_output([sys.executable, "-m", __name__, *map(str, size)]))
            for size in (small, large)
        )
        yield (
            f"own time per {unit}: {many['own'] / few['own']:.2f} times as much at ten times the size "
            f"({few['own'] * 1000:.2f} ms, then {many['own'] * 1000:.2f} ms); peak memory {many['megabytes']:.0f} MB"
        )


def _own_time(conversations, turns):
    """The wall time of a run, less that inside LangGraph's stream, per turn."""
    inside, stream, graph = [0.0], Pregel.stream, agent()

    def clocked(*args, **kwargs):
        parts = stream(*args, **kwargs)
        while True:
            started = time.perf_counter()
            part = next(parts, None)
            inside[0] += time.perf_counter() - started
            if part is None:
                return
            yield part

    harness(graph, 5)
    with patch.object(Pregel, "stream", clocked):
        total = timed(lambda: harness(graph, conversations, turns))
    return (total - inside[0]) / (conversations * turns)


if __name__ == "__main__":
    own = _own_time(*map(int, sys.argv[1:]))
    print(json.dumps({"own": own, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
