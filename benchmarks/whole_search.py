"""The whole default search of a sound stock agent, against only importing and building it."""

from kit import ROOT

from benchmarks.rig import command, side_by_side

AGENT = ROOT / "benchmarks/agents/stock.py"


def measure():
    search = ["-m", "simhuman", "fuzz", f"{AGENT}:graph"]
    *ours, plain = side_by_side(command(*search), command(*search, "--jobs", "1"), command(AGENT), rounds=3)
    for name, seconds in zip(("on all cores", "with --jobs 1"), ours, strict=True):
        yield f"{name}: {seconds / plain:.2f} times ({seconds:.2f} s against {plain:.2f} s)"
