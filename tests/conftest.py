import gc
import os

import pytest
from hypothesis import settings
from kit import FIRED

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure():
    gc.set_threshold(50_000)  # as the command line does
    # An agent's threads hand work back and forth, which is a quarter quicker on one core. Each worker takes its own.
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test gets an empty folder and no keys, and fails if a real tool or provider was reached."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "SIMHUMAN_", "LANGSMITH_", "LANGCHAIN_", "GITHUB_STEP")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    FIRED.clear()
    yield
    assert FIRED == []
