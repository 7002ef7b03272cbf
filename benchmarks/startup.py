"""`simhuman --help`, against `import langgraph.graph`."""

import subprocess
import sys

from benchmarks.rig import side_by_side


def measure():
    def python(*args):
        return lambda: subprocess.run([sys.executable, *args], check=True, capture_output=True)

    ours, theirs = side_by_side(python("-m", "simhuman", "--help"), python("-c", "import langgraph.graph"))
    yield f"{ours / theirs:.2f} times its time ({ours:.2f} s against {theirs:.2f} s)"
