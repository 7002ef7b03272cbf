"""The whole search of an Agents SDK agent with an agent as a tool, against commit 38c613d. It needs the git history."""

import subprocess
from tempfile import TemporaryDirectory

from kit import ROOT

from benchmarks.rig import command, side_by_side

COMMIT = "38c613d"
AGENT = f"{ROOT}/benchmarks/agents/delegating.py:desk"


def measure():
    search = ["-m", "simhuman", "fuzz", AGENT, "--gated", "refund", "--safe", "balance"]
    with TemporaryDirectory() as earlier:
        archive = subprocess.run(["git", "archive", COMMIT, "simhuman"], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], cwd=earlier, input=archive.stdout, check=True)
        # That commit charges a crash of its own to this agent, which would cut its search short.
        then = command(*search, "--ignore", "agent-crash", source=earlier)
        works = command(*search), command(*search, "--jobs", "1"), then
        *ours, theirs = side_by_side(*works, rounds=1)
    for name, seconds in zip(("on all cores", "with --jobs 1"), ours, strict=True):
        yield f"{name}: {seconds / theirs:.2f} times its time ({seconds:.1f} s against {theirs:.1f} s)"
