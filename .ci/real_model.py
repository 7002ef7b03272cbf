"""Have a real, tiny model play the personas, then play that run back with no server and no key.

The model is a poor actor, so expectations may fail. But nothing may crash, and playback has to match.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

SUITE = Path(__file__).resolve().parent.parent / "suites" / "clarify.py"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "SIMHUMAN_"))}
START_SECONDS = 600  # the first start downloads the server and the model
RUN_SECONDS = 300
MOST_TOKENS = 48  # it rambles
SCENARIOS = "books"  # options, free text and a question in a reply; the others only add time
AT_ONCE = 4  # the server is quicker on a batch of requests


@contextmanager
def serving(script, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        server = subprocess.Popen([script, str(port)], env=ENVIRONMENT, stdout=output, stderr=output, process_group=0)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_healthy(url):
            assert server.poll() is None and time.monotonic() < deadline, f"No server:\n{log.read_text()}"
            time.sleep(0.5)
        yield f"{url}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_healthy(url):
    with suppress(OSError), build_opener(ProxyHandler({})).open(f"{url}/health", timeout=5):
        return True
    return False


def run(folder, flags, **variables):
    command = [sys.executable, "-m", "simhuman", "run", SUITE, "--json", "report.json", *flags]
    command += ["-k", SCENARIOS, "--concurrency", str(AT_ONCE)]
    variables["SIMHUMAN_MODEL_MAX_TOKENS"] = str(MOST_TOKENS)
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=RUN_SECONDS
    )
    output = done.stdout + done.stderr
    assert done.returncode in (0, 1, 3) and "Traceback" not in output, output
    print(flags[0], done.stdout.splitlines()[-1])
    report = folder / "report.json"
    results = json.loads(report.read_text())["results"]
    report.unlink()
    return results


def count_valid_answers(result):
    """How many answers the model gave. The conversation may stop short only for want of a usable one."""
    unanswered, count = [], 0
    for event in result["events"]:
        if event["type"] == "question":
            unanswered.append(event)
        elif event["type"] == "answer":
            assert event["option"] in [None, *unanswered.pop()["options"]], result
            count += event["source"] == "model"
        elif event["type"] == "stop":
            assert event["reason"] == "error" and "got no usable answer from its model" in event["message"], result
    return count


def record_and_play_back(script):
    with TemporaryDirectory() as name:
        folder = Path(name)
        with serving(script, folder / "server.log") as url:
            live = run(folder, ["--record", "tapes", "--model", "tiny"], OPENAI_BASE_URL=url, OPENAI_API_KEY="unused")
        answers = sum(map(count_valid_answers, live))
        assert answers, "The model answered no question."
        played = run(folder, ["--playback", "tapes"], OPENAI_BASE_URL=url)
    for before, after in zip(live, played, strict=True):
        for key in ("name", "persona", "verdict", "events"):
            assert before[key] == after[key], f"{before['name']}: playback changed {key}.\n{before[key]}\n{after[key]}"
    print(f"{answers} valid answers from the model, and {len(live)} results played back unchanged.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", help="takes a port, and serves the OpenAI API on loopback")
    record_and_play_back(parser.parse_args().script)
