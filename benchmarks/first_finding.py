"""From the start of the process to the first finding, against only importing and building the agent."""

import os
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

from kit import ROOT

AGENTS = {"docs/examples/payments.py": "send_money", "benchmarks/agents/deep.py": "refund"}
ROUNDS = 5


def measure():
    for file, gated in AGENTS.items():
        search = ["-m", "simhuman", "fuzz", f"{ROOT / file}:graph", "--gated", gated]
        build = ["-c", f"import runpy; runpy.run_path({str(ROOT / file)!r}); print('built')"]
        times = [(_until("FAILED", search), _until("built", build)) for _ in range(ROUNDS + 1)][1:]
        ours, plain = (median(column) for column in zip(*times, strict=True))
        yield f"{ours / plain:.2f} times for {file} ({ours:.2f} s against {plain:.2f} s)"


def _until(word, args):
    """The seconds until a process prints a line that starts with the word."""
    env, started = os.environ | {"OPENAI_API_KEY": "unused"}, time.perf_counter()
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, *args], cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as process,
    ):
        assert any(line.startswith(word) for line in process.stdout)
        seconds = time.perf_counter() - started
        process.kill()
    return seconds
