"""Runs `python -m MODULE` in a fork of a process that has done the slow imports, which saves seconds each time."""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

PRELOADED = ["pytest", "hypothesis.strategies", "langchain.agents", "langchain_openai", "openai.resources.chat.chat"]
KEYS_AND_SETTINGS = ("OPENAI_", "SIMHUMAN_", "LANGSMITH_", "LANGCHAIN_", "GITHUB_STEP")
# The extras may be missing. Streamlit also makes a folder on import, which the first fork to end would delete.
_NOT_PRELOADED = re.compile(r"__main__|\.openai_agents|\.pydantic_ai|\.apps\.page")
_AT_START = dict(os.environ)
_lock = threading.Lock()


def run_module(module, *args, env, cwd=None, timeout=120, fresh=False):
    """Like `subprocess.run`. Forks share their imports and their hash seed, so a test of either asks for `fresh`."""
    command = [sys.executable, "-m", module, *map(str, args)]
    if fresh or sys.platform != "linux" or _start_settings(env) != _start_settings(_AT_START):
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout, check=False)
    with _lock, tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        job = [command[2:], env, os.path.abspath(cwd or "."), timeout, list(map(str, outputs))]
        print(json.dumps(job), file=_server().stdin, flush=True)
        code = int(_server().stdout.readline())
        printed = [path.read_text() for path in outputs]
    if code == -signal.SIGALRM:
        raise subprocess.TimeoutExpired(command, timeout, *printed)
    return subprocess.CompletedProcess(command, code, *printed)


def _start_settings(env):
    """What an interpreter reads only as it starts."""
    return {name: env[name] for name in env.keys() - {"PYTHONPATH"} if name.startswith(("PYTHON", "LC_"))}


@cache
def _server():
    env = {name: value for name, value in _AT_START.items() if not name.startswith((*KEYS_AND_SETTINGS, "PYTHONPATH"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, __file__], env=env, text=True, **pipes)
    atexit.register(server.communicate)
    return server


def _preload():
    sys.path[0] = str(Path(__file__).parent.parent)
    gc.disable()
    own = pkgutil.walk_packages(importlib.import_module("simhuman").__path__, "simhuman.")
    for name in [*PRELOADED, *(module.name for module in own if not _NOT_PRELOADED.search(module.name))]:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _become(argv, env, cwd, timeout, outputs):
    for number, (path, mode) in enumerate(zip([os.devnull, *outputs], "rww", strict=True)):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:1] = [cwd, *map(os.path.abspath, filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))]
    sys.argv = argv
    signal.alarm(timeout)
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)


def _serve():
    _preload()
    for line in sys.stdin:
        if not (child := os.fork()):
            _become(*json.loads(line))
            return  # a fork ends as any interpreter does: it waits for its threads, and runs its exit handlers
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
