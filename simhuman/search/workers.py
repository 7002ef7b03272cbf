"""Plays a search's coming conversations ahead, on other cores.

The search stays one sequence, so the number of workers never changes what it finds. A worker only vouches that a
conversation shows nothing new, and gives its figures. Any other conversation is played again by the search itself.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
from multiprocessing.connection import wait
from typing import Generic, TypeVar

from simhuman.engine.agent import Agent
from simhuman.inspection.walker import reach
from simhuman.runtime.forks import Fork, can_fork
from simhuman.runtime.memory import Snapshot
from simhuman.search.player import Player
from simhuman.spec.plan import Options
from simhuman.spec.script import Script

T = TypeVar("T")
QUIET_BEFORE = 2
"""Conversations in a row with nothing new. Until then nearly all would have to be played twice."""
SECONDS_WORTH_A_FORK = 0.15
_PATIENCE_SECONDS = 5.0


def sizes_in(*parts: object) -> list[object]:
    """How much each attribute of these objects holds. What a search knows only grows, so this shows all news."""

    def size(value: object) -> object:
        if isinstance(value, dict):
            return len(value), sum(len(item) for item in value.values() if isinstance(item, set))
        return len(value) if isinstance(value, list | set) else value if isinstance(value, int | None) else ...

    return [size(value) for part in parts for value in vars(part).values()]


class Workers(Generic[T]):
    """`knowledge` gives a value that changes whenever a conversation has shown something new."""

    def __init__(self, player: Player, options: Options, knowledge: Callable[[], object]) -> None:
        self._agent, self._knowledge = player.agent, knowledge
        self._most = (options.jobs or share_of_cores()) if _may_play_apart(player, options) else 1
        self._given: deque[tuple[Script, Fork]] = deque()
        """The scripts that the workers have, in the search's order."""
        self._results: dict[Fork, deque[T | None]] = {}
        self._quiet, self._played, self._seconds = 0, 0, 0.0

    def result(self, script: Script, play: Callable[[Script], T], later: Callable[[], Iterable[Script]]) -> T:
        """What `play` gives for a script. `later` are those that follow unless something new shows."""
        if self._given and self._given[0][0] is not script:
            self.close()
        if self._most > 1 and not self._given and self._quiet >= QUIET_BEFORE:
            self._start([script, *later()], play)
        if self._given and (result := self._await(self._given.popleft()[1])) is not None:
            Agent.conversations += 1
            return result
        self.close()
        before, started = self._knowledge(), time.perf_counter()
        result = play(script)
        self._quiet = self._quiet + 1 if self._knowledge() == before else 0
        self._played, self._seconds = self._played + 1, self._seconds + time.perf_counter() - started
        return result

    def close(self) -> None:
        while self._results:
            self._results.popitem()[0].kill()
        self._given.clear()

    def _start(self, batch: list[Script], play: Callable[[Script], T]) -> None:
        count = min(self._most, len(batch), int(len(batch) * self._mean_seconds / SECONDS_WORTH_A_FORK))
        if count > 1 and can_fork():
            self.close()
            try:
                for first in range(count):
                    self._results[Fork(partial(self._work, batch[first::count], play))] = deque()
            except OSError:  # no memory or process is left
                self._most = 1
            else:
                self._given.extend(zip(batch, cycle(self._results)))

    def _work(self, scripts: list[Script], play: Callable[[Script], T]) -> Iterator[T | None]:
        """In a worker. It gives None for news, and just ends if the agent keeps something in memory."""
        memory = Snapshot([self._agent.tools.latest.reach, reach([vars(self._agent.target)], whole=True)], None)
        before = self._knowledge()
        for script in () if memory.is_partial else scripts:
            result = play(script)
            if self._knowledge() != before:
                yield None
                return
            if memory.has_changed:
                return
            yield result

    def _await(self, own: Fork) -> T | None:
        """Once a worker has ended or hung, all later conversations are played by the search itself."""
        while not self._results[own] and not own.results.closed and not self._agent.cancelled.is_set():
            forks = {fork.results: fork for fork in self._results if not fork.results.closed}
            if not (ready := wait(forks, _PATIENCE_SECONDS + 10 * self._mean_seconds)):
                break
            for pipe in (pipe for pipe in forks if pipe in ready):
                try:
                    self._results[forks[pipe]].append(pipe.recv())
                except (EOFError, OSError):
                    pipe.close()
        if self._results[own]:
            return self._results[own].popleft()
        self._most = 1
        return None

    @property
    def _mean_seconds(self) -> float:
        return self._seconds / max(self._played, 1)


def share_of_cores(searches: int | None = None) -> int:
    """Under pytest-xdist, each worker may be in a search of its own, unless the run has fewer `searches`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT") or 1)
    return max(cores // min(workers, searches or workers), 1)


def _may_play_apart(player: Player, options: Options) -> bool:
    """Not if a conversation may use something real, or is shown as it happens."""
    agent, target, outside = player.agent, player.agent.target, player.outside
    may_be_real = target.world or target.store or target.allow or outside.allow
    is_unguarded = (outside.mode or target.outside) != "block"
    return not (may_be_real or is_unguarded or agent.loop or agent.watcher or options.trace or options.concurrency > 1)
