"""Pairs each entry of the old run with the same one in the new run."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from simhuman.compare.entries import Entry


class Pair(NamedTuple):
    old: Entry
    new: Entry


class Matching(NamedTuple):
    pairs: list[Pair]
    removed: list[Entry]
    added: list[Entry]


def match(old: list[Entry], new: list[Entry]) -> Matching:
    """Each key is looser than the one before, and pairs only what is still free and unique by it."""
    keys: list[Callable[[Entry], Hashable]] = [
        lambda entry: (entry.first.suite, _name(entry), _opening(entry)),  # namesakes may have changed places
        lambda entry: (entry.first.suite, _name(entry), entry.number),
        lambda entry: (_name(entry), entry.number),  # a suite's path depends on where it was run from
        # A search that could not start is reported as a scenario.
        lambda entry: (entry.first.suite, entry.first.name, entry.first.persona, entry.number),
    ]
    partners: dict[Entry, Entry] = {}
    for key in keys:
        olds = _unique(old, key)
        news = _unique([entry for entry in new if entry not in partners], key)
        for value in olds.keys() & news.keys():
            before, after = olds[value], news[value]
            if before.first.kind == after.first.kind or not (before.judged and after.judged):
                partners[after] = before
        taken = set(partners.values())
        old = [entry for entry in old if entry not in taken]
    pairs = [Pair(partners[entry], entry) for entry in new if entry in partners]
    return Matching(pairs, removed=old, added=[entry for entry in new if entry not in partners])


def _name(entry: Entry) -> Hashable:
    return entry.first.kind, entry.first.name, entry.first.persona


def _opening(entry: Entry) -> str | None:
    texts = (event.text for event in entry.first.events if event.type == "user")
    return None if entry.first.kind == "fuzz" else next(texts, None)


def _unique(entries: list[Entry], key: Callable[[Entry], Hashable]) -> dict[Hashable, Entry]:
    groups: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return {value: group[0] for value, group in groups.items() if len(group) == 1}
