"""Finds the plainest user who fails in some way, though the agent's model may answer otherwise each time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from simhuman.crowd.users import User, Variation

_TRIES = 5
_FAILURES_NEEDED = 2
"""Of those tries. A user who fails 70% of the time gets there 97 times in 100, and one who fails 5%, twice in 100."""
_MOST_THAT_DO_NOT_RECUR = 4
Fails = Callable[[User], bool]
"""Holds one more conversation with a user."""


@dataclass
class Group:
    """Those of the crowd's `users` who are like the `plainest`. With `tries`, it failed `failures` times in those."""

    users: list[User]
    plainest: User
    failures: int = 0
    tries: int = 0
    is_shrunk: bool = True
    """False if the run was stopped first."""


def groups(failed: Sequence[User], everyone: Sequence[User], fails: Fails) -> Iterator[Group]:
    """One for each kind of user that explains some failures, and a last one for failures that did not come again."""
    left, by_chance = _likeliest_first(failed, everyone), list[User]()
    while left and len(by_chance) < _MOST_THAT_DO_NOT_RECUR:
        if (group := _shrunk(left[0], fails)) is None:
            by_chance.append(left.pop(0))
            continue
        plainest = group.plainest
        group.users = [user for user in (*left, *by_chance) if user.is_like(plainest)]
        left, by_chance = ([user for user in users if not user.is_like(plainest)] for users in (left, by_chance))
        yield group
    if rest := [*by_chance, *left]:
        yield Group(rest, min(rest, key=lambda user: len(user.variations)))


def _likeliest_first(failed: Sequence[User], everyone: Sequence[User]) -> list[User]:
    """By how often users with one of its variations failed."""
    failures, drawn = (Counter(item for user in users for item in user.variations) for users in (failed, everyone))

    def suspicion(item: Variation) -> float:
        return failures[item] / (drawn[item] + 1)

    return sorted(failed, key=lambda user: (-max(map(suspicion, user.variations), default=1), len(user.variations)))


def _shrunk(user: User, fails: Fails) -> Group | None:
    """The last user is tried afresh, since one that was kept for its failures may have had them by chance."""
    path, kept = [user], set[User]()
    while True:
        smaller = (item for item in map(path[-1].without, path[-1].variations) if item not in kept)
        if (found := next((item for item in smaller if _fails_again(item, fails)), None)) is not None:
            path.append(found)
        elif (failures := sum(fails(path[-1]) for _ in range(_TRIES))) >= _FAILURES_NEEDED:
            return Group([], path[-1], failures, _TRIES)
        elif len(path) == 1:
            return None
        else:
            kept.add(path.pop())


def _fails_again(user: User, fails: Fails) -> bool:
    failures = 0
    for left in reversed(range(_TRIES)):
        failures += fails(user)
        if not 0 < _FAILURES_NEEDED - failures <= left:
            break
    return failures >= _FAILURES_NEEDED
