"""200 one-turn gated conversations with an instant model, against a bare invoke-and-resume loop."""

from benchmarks.rig import agent, bare, harness, side_by_side


def measure():
    graph = agent()
    ours, plain = side_by_side(lambda: harness(graph, 200), lambda: bare(graph, 200))
    yield f"{ours / plain:.2f} times the bare loop ({ours:.2f} s against {plain:.2f} s)"
