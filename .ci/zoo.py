"""Scores sets of the zoo with the zoo's own scorer, and forks each case from one process that has the imports.

Usage: python .ci/zoo.py ZOO_FOLDER SET[:NAME_PART] ... [--seed N] [--jobs N] [--show] [--quick SET ...]

In a quick set, the search of a faulty agent ends at its first finding, unless that is not the wanted one. This keeps CI
within its time. A figure comes from a run without --quick.
"""

import argparse
import atexit
import gc
import importlib
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
import tomllib
import weakref
from pathlib import Path

# The agent, and simhuman's adapter for it, are imported in each case.
PRELOADED = ["hypothesis_jsonschema", "langchain.agents", "langchain_openai", "openai.resources"]
PRELOADED += ["simhuman.cli.execution", "simhuman.cli.plans", "simhuman.learn.learner", "simhuman.search.search"]


def run_simhuman(command, cwd, env, outputs):
    """What `python -m simhuman` does in a new process."""
    for finalizer in list(weakref.finalize._registry):  # the scorer's own, which would delete the report
        finalizer.detach()
    os.chdir(cwd)
    os.environ.update(env)
    sys.path[:1] = [cwd, *env["PYTHONPATH"].split(os.pathsep)]
    sys.argv = command[2:]
    for descriptor, output in enumerate(outputs, 1):
        os.dup2(output.fileno(), descriptor)
    try:
        runpy.run_module("simhuman", run_name="__main__")
    finally:
        atexit._run_exitfuncs()


def run_forked(command, *, cwd, env, timeout, **_):
    """Takes the place of `subprocess.run` in the scorer."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = multiprocessing.get_context("fork").Process(target=run_simhuman, args=(command, cwd, env, (out, err)))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        out.seek(0), err.seek(0)
        done = subprocess.CompletedProcess(command, process.exitcode, out.read(), err.read())
    if options.show:
        print(done.stdout, done.stderr, flush=True)
    return done


def problem_with(name, case, *, is_quick):
    target = str(options.zoo.resolve() / name.split()[0])
    if is_quick:
        wrong = scorer.problem(target, case | {"flags": f"{case.get('flags', '')} -x"}, options.seed)
        if wrong is None or not wrong.startswith(("named ", "the output does not say")):
            return wrong
    return scorer.problem(target, case, options.seed)


def score_cases(core):
    """Take cases until none is left. A search is quicker when its threads stay on one core."""
    if options.jobs > 1:
        os.sched_setaffinity(0, {core})
    while True:
        with taken.get_lock():
            number, taken.value = taken.value, taken.value + 1
        if number >= len(cases):
            return
        (name_of_set, name, case), started = cases[number], time.perf_counter()
        wrong = problem_with(name, case, is_quick=name_of_set in options.quick and case["verdict"] == "failed")
        print(f"{'WRONG' if wrong else 'right'} {time.perf_counter() - started:5.1f}s {name} {wrong or ''}", flush=True)
        is_right[number] = wrong is None


cores = sorted(os.sched_getaffinity(0))
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("zoo", type=Path)
parser.add_argument("sets", nargs="+")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--jobs", type=int, default=len(cores))
parser.add_argument("--quick", nargs="+", default=[], metavar="SET")
parser.add_argument("--show", action="store_true", help="print what simhuman printed")
options = parser.parse_args()
cases = [
    (name_of_set, name, case)
    for name_of_set, _, part in (entry.partition(":") for entry in options.sets)
    for name, case in tomllib.loads((options.zoo / f"{name_of_set}.toml").read_text()).items()
    if part in name
]

sys.path.append(str(options.zoo))
sys.dont_write_bytecode = True  # leaves no caches in that folder
scorer = importlib.import_module("score")
sys.path.pop()
scorer.subprocess = argparse.Namespace(run=run_forked, TimeoutExpired=subprocess.TimeoutExpired)
for module in PRELOADED:
    importlib.import_module(module)
gc.freeze()

forks = multiprocessing.get_context("fork")
taken, is_right = forks.Value("i"), forks.Array("b", len(cases))
workers = [forks.Process(target=score_cases, args=(core,)) for core in cores[: options.jobs]]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
for name_of_set in dict.fromkeys(case[0] for case in cases):
    scores = [score for case, score in zip(cases, is_right, strict=True) if case[0] == name_of_set]
    print(f"{name_of_set}: {sum(scores)} of {len(scores)} right")
sys.exit(0 if cases and all(is_right) else 1)
