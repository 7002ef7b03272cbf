import gc
import importlib
import os

import pytest
from fork_server import KEYS_AND_SETTINGS, PRELOADED
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure():
    gc.set_threshold(50_000)  # as the command line does
    # Collections skip what is frozen, but so does the search for a tool by its name. So this comes before `kit`.
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    # An agent's threads hand work back and forth, which is a quarter quicker on one core. Each worker takes its own.
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test gets an empty folder and no keys, and fails if a real tool or provider was reached."""
    from kit import FIRED

    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(KEYS_AND_SETTINGS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    FIRED.clear()
    yield
    assert FIRED == []


@pytest.fixture
def brief_sweep(monkeypatch):
    """Each gate gets one no and one yes, in place of dozens of conversations. Every tool and route is still tried."""
    from simhuman.search.sweep import Sweep

    monkeypatch.setattr(Sweep, "full", Sweep.brief)
