"""Conversations until a search first fails, for the tests' faulty agents."""

from contextlib import chdir
from statistics import median
from tempfile import TemporaryDirectory

import bestiary
import production_agents


def measure():
    found = {}
    with TemporaryDirectory() as folder, chdir(folder):
        for name, specimen in (bestiary.FAULTY | production_agents.FAULTY).items():
            [first] = specimen.suite(examples=0).run(exit_first=True).results
            found[name] = first.found_in
    yield f"median {median(found.values()):g}, most {max(found.values())}, over {len(found)} agents"
    yield from (f"{number:>4}  {name}" for name, number in sorted(found.items(), key=lambda item: item[1]))
