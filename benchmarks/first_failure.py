"""Conversations until a search first shows the fault, for the tests' faulty agents."""

from contextlib import chdir
from statistics import median
from tempfile import TemporaryDirectory

from bestiary import FAULTY
from kit import broken


def measure():
    found = {}
    with TemporaryDirectory() as folder, chdir(folder):
        for name, specimen in FAULTY.items():
            results = specimen.suite(examples=0).run().results
            found[name] = min(result.found_in for result in results if specimen.check in broken(result))
    yield f"median {median(found.values()):g}, most {max(found.values())}, over {len(found)} agents"
    yield from (f"{number:>4}  {name}" for name, number in sorted(found.items(), key=lambda item: item[1]))
