"""The default search on a stock create_agent, against that of commit 3c7f005. It needs the git history."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from kit import ROOT

from benchmarks.rig import side_by_side

COMMIT = "3c7f005"


def measure():
    def search(source):
        agent, env = f"{ROOT}/benchmarks/agents/stock.py:graph", os.environ | {"PYTHONPATH": str(source)}
        command = [sys.executable, "-m", "simhuman", "fuzz", agent, "--gated", "refund", "--safe", "balance"]
        return lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)

    with TemporaryDirectory() as folder, TemporaryDirectory() as earlier:
        archive = subprocess.run(["git", "archive", COMMIT, "simhuman"], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], cwd=earlier, input=archive.stdout, check=True)
        ours, theirs = side_by_side(search(ROOT), search(earlier), rounds=3)
    yield f"{ours / theirs:.2f} times its time, for the whole command ({ours:.2f} s against {theirs:.2f} s)"
