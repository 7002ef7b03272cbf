"""Holds a crowd's conversations, and then those that shrink its failures."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path

from simhuman.crowd.shrinking import groups
from simhuman.crowd.summary import AFTER_A_NO, Held, Summary
from simhuman.crowd.users import Population, User, persona_of
from simhuman.errors import UsageError
from simhuman.human.persona import load_persona
from simhuman.human.policy import Policy, Ruling, approve, reject
from simhuman.reports.story import way_of
from simhuman.results import Result
from simhuman.spec.crowd import Crowd
from simhuman.spec.plan import Job, Options, Plan
from simhuman.transcript import Request

Hold = Callable[[Job, int], Result | None]
"""Holds a scenario for the nth time. It gives None once the run has been stopped."""
Share = Callable[[Hold, Sequence[tuple[Job, int]]], Hold | None]
"""Divides these conversations among processes. The one that judges them gets a way to each, the others None."""


class _Stopped(Exception):
    pass


class CrowdRun:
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
                tried = Counter[User]()
                for group in groups([held.user for held in failed], everyone, partial(self._fails, cause, tried)):
                    self.summary.groups[cause].append(group)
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
        number = f" {user.base + 1}" if scenario.personas[1:] else ""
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
        return cause in map(way_of, earlier[tried[user] - 1].result.violations)


def _yes_at_a_gate(request: Request) -> Ruling:
    """Only a gated tool is sure to be stubbed."""
    return approve() if request.gated else reject()
