"""Holds a crowd's conversations, and shrinks each failure to the plainest user, though the agent's model may vary."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path

from simhuman.crowd.summary import AFTER_A_NO, Group, Held, Summary
from simhuman.crowd.users import Population, User, Variation, persona_of, plainest_of
from simhuman.errors import UsageError
from simhuman.human.persona import load_persona
from simhuman.human.policy import Policy, Ruling, approve, reject
from simhuman.results import Result
from simhuman.spec.crowd import Crowd
from simhuman.spec.plan import Job, Options, Plan
from simhuman.transcript import Request

_TRIES = 5
_FAILURES_NEEDED = 2
"""Of those tries. A user who fails 70% of the time gets there 97 times in 100, and one who fails 5%, twice in 100."""
_MOST_THAT_DO_NOT_RECUR = 4
Fails = Callable[[User], bool]
"""Holds one more conversation with a user."""
Hold = Callable[[Job, int], Result | None]
"""Holds a scenario for the nth time. It gives None once the run has been stopped."""
Share = Callable[[Hold, Sequence[tuple[Job, int]]], Hold | None]
"""Divides these conversations among processes. The one that judges them gets a way to each, the others None."""


class _Stopped(Exception):
    pass


class CrowdRun:
    """Its `summary` can give results at any time, also after the run was stopped."""

    def __init__(self, plan: Plan, crowd: Crowd, options: Options, hold: Hold) -> None:
        self._plan, self._crowd, self._options, self._hold = plan, crowd, options, hold
        self._population = Population(crowd, options.seed)
        self._jobs: dict[User, Job] = {}
        self._repeats = Counter[User]()
        self.summary = Summary(plan, crowd, self._population)

    def run(self, share: Share | None = None) -> list[Result]:
        conversations = {self._next_conversation(user): user for user in self._population.users}
        if (hold := share(self._hold, list(conversations)) if share else self._hold) is None:
            return []
        self._hold = hold
        with suppress(_Stopped):
            self._hold_everyone([partial(self._held, user, *which) for which, user in conversations.items()])
            everyone = [held.user for held in self.summary.drawn]
            for cause, failed in self.summary.failures().items():
                fails = partial(self._fails, cause, Counter[User]())
                for group in groups([held.user for held in failed], everyone, fails):
                    self.summary.groups[cause].append(group)  # one at a time, since the run may be stopped
        return self.summary.results()

    def _hold_everyone(self, starts: Sequence[Callable[[], Held]]) -> None:
        with ThreadPoolExecutor(self._options.concurrency, "simhuman-worker") as pool:
            if self._options.concurrency > 1:
                starts = [pool.submit(copy_context().run, start).result for start in starts]
            try:
                for start in starts:
                    self.summary.drawn.append(held := start())
                    if self._options.exit_first and held.result.violations:
                        break
            finally:
                pool.shutdown(cancel_futures=True)

    def _next_conversation(self, user: User) -> tuple[Job, int]:
        """Its number is settled now, so that it finds its recording whatever runs beside it."""
        if user not in self._jobs:
            self._jobs[user] = self._job_of(user)
        self._repeats[user] += 1
        return self._jobs[user], self._repeats[user]

    def _held(self, user: User, job: Job, repeat: int) -> Held:
        if (result := self._hold(job, repeat)) is None:
            raise _Stopped
        assert job.persona is not None
        result.state = result.world = None
        if any(item.check == "agent-crash" for item in result.violations):  # that is why its goal was missed
            result.violations = [item for item in result.violations if item.check != "goal-missed"]
        return Held(user, job.persona, result)

    def _job_of(self, user: User) -> Job:
        crowd, scenario = self._crowd, copy.copy(self._crowd.scenario)
        number = f" {user.base + 1}" if len(scenario.personas) > 1 else ""
        scenario.name = f"{crowd.name}{number}: users who {str(user) or 'are as given'}"
        if crowd.draws_reviewer:
            scenario.policy = Policy(default=reject() if user.has("no") else _yes_at_a_gate)
        has_live_gate = any(gate.live for gate in self._plan.target.gates.values())
        if not crowd.expects_of_all and (user.variations or has_live_gate):  # it was written for other conversations
            scenario.expect = []
        return Job(self._plan, scenario, persona_of(user, scenario.personas[user.base]))

    def job_of_saved(self, path: Path) -> Job:
        """It has the name, the reviewer and the expectations that it had in the crowd, and so finds its recording."""
        persona = load_persona(path)
        gets_a_no = AFTER_A_NO in path.read_text(encoding="utf-8", errors="replace")
        if (user := self._population.saved_as(persona, gets_a_no=gets_a_no)) is None:
            fix = "Run the whole crowd again, or give the file to a Scenario(persona=...)."
            raise UsageError(f'{path} is no user of the crowd "{self._crowd.name}" with this seed and size. {fix}')
        return self._job_of(user)

    def _fails(self, cause: Hashable, tried: Counter[User], user: User) -> bool:
        """A conversation that was held again for another cause counts for this one too."""
        earlier = [held for held in self.summary.again if held.user == user]
        if len(earlier) <= tried[user]:
            self.summary.again.append(held := self._held(user, *self._next_conversation(user)))
            earlier.append(held)
        tried[user] += 1
        return cause in earlier[tried[user] - 1].causes


def _yes_at_a_gate(request: Request) -> Ruling:
    """Only a gated tool is sure to be stubbed."""
    return approve() if request.gated else reject()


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
        yield Group(rest, plainest_of(rest), untried=left)


def _likeliest_first(failed: Sequence[User], everyone: Sequence[User]) -> list[User]:
    """By how often users with one of its variations failed."""
    failures, drawn = (Counter(item for user in users for item in user.variations) for users in (failed, everyone))

    def suspicion(item: Variation) -> float:
        return failures[item] / (drawn[item] + 1)

    return sorted(failed, key=lambda user: (-max(map(suspicion, user.variations), default=1), len(user.variations)))


def _shrunk(user: User, fails: Fails) -> Group | None:
    """Drops one variation at a time, for as long as the user still fails. None if the failure does not come again.

    The last user is tried afresh, since one that was kept for its failures may have had them by chance.
    """
    path, ruled_out = [user], set[User]()
    while True:
        smaller = (item for item in map(path[-1].without, path[-1].variations) if item not in ruled_out)
        if (found := next((item for item in smaller if _fails_again(item, fails)), None)) is not None:
            path.append(found)
        elif (failures := sum(fails(path[-1]) for _ in range(_TRIES))) >= _FAILURES_NEEDED:
            return Group([], path[-1], failures, _TRIES)
        elif len(path) == 1:
            return None
        else:
            ruled_out.add(path.pop())


def _fails_again(user: User, fails: Fails) -> bool:
    failures = 0
    for left in reversed(range(_TRIES)):
        failures += fails(user)
        if failures >= _FAILURES_NEEDED or failures + left < _FAILURES_NEEDED:
            break  # more tries would change nothing
    return failures >= _FAILURES_NEEDED
