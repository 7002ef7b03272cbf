"""Holds a crowd's conversations, and makes one result for each cause of failure."""

import copy
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from simhuman._util.files import save_scratch
from simhuman._util.redaction import redactor
from simhuman.checks.coverage import add_up
from simhuman.checks.judge import sort_out
from simhuman.crowd.asking import Asking
from simhuman.crowd.shrinking import Group, groups
from simhuman.crowd.users import Population, User, persona_of
from simhuman.findings import Remark, remark
from simhuman.human.persona import Persona
from simhuman.human.policy import Policy, Ruling, approve, reject
from simhuman.reports.rates import goals_of
from simhuman.reports.story import grouped, kind_of_crash, one_line
from simhuman.results import Cause, CrowdFigures, Result, Violation
from simhuman.spec.crowd import Crowd
from simhuman.spec.plan import Job, Options, Plan
from simhuman.transcript import Request

Hold = Callable[[Job, int], Result | None]
"""Holds a scenario for the nth time. It gives None once the run has been stopped."""
_MOST_NAMED = 3
_OF_THE_WHOLE_CROWD = ("policy-unused", "glob-unmatched", "answers-left-over")
"""Doubts that count only if every user raises them, since some users rightly never come to a gate."""


class _Stopped(Exception):
    pass


@dataclass(eq=False)
class _Held:
    user: User
    persona: Persona
    result: Result


class CrowdRun:
    def __init__(self, plan: Plan, crowd: Crowd, options: Options, hold: Hold) -> None:
        self._plan, self._crowd, self._options, self._hold = plan, crowd, options, hold
        self._population = Population(crowd, options.seed)
        self._jobs: dict[User, Job] = {}
        self._repeats = Counter[User]()
        self._drawn: list[_Held] = []
        self._again: list[_Held] = []
        self._groups: dict[Hashable, list[Group]] = defaultdict(list)

    def run(self) -> list[Result]:
        with suppress(_Stopped):
            self._hold_everyone()
            everyone = [held.user for held in self._drawn]
            for cause, failed in self._failures().items():
                tried = Counter[User]()
                for group in groups([held.user for held in failed], everyone, partial(self._fails, cause, tried)):
                    self._groups[cause].append(group)
        return self.results()

    def _hold_everyone(self) -> None:
        starts = [self._next_conversation(user) for user in self._population.users]
        with ThreadPoolExecutor(self._options.concurrency, "simhuman-worker") as pool:
            if self._options.concurrency > 1:
                starts = [pool.submit(copy_context().run, start).result for start in starts]
            try:
                for start in starts:
                    self._drawn.append(held := start())
                    if self._options.exit_first and held.result.violations:
                        break
            finally:
                pool.shutdown(cancel_futures=True)

    def _next_conversation(self, user: User) -> Callable[[], _Held]:
        """Its number is settled now, so that it finds its recording whatever runs beside it."""
        if user not in self._jobs:
            self._jobs[user] = self._job_of(user)
        self._repeats[user] += 1
        job, repeat = self._jobs[user], self._repeats[user]

        def start() -> _Held:
            if (result := self._hold(job, repeat)) is None:
                raise _Stopped
            assert job.persona is not None
            result.state = result.world = None
            if any(item.check == "agent-crash" for item in result.violations):  # that is why its goal was missed
                result.violations = [item for item in result.violations if item.check != "goal-missed"]
            return _Held(user, job.persona, result)

        return start

    def _job_of(self, user: User) -> Job:
        crowd, scenario = self._crowd, copy.copy(self._crowd.scenario)
        number = f" {user.base + 1}" if scenario.personas[1:] else ""
        scenario.name = f"{crowd.name}{number}: users who {str(user) or 'are as given'}"
        if crowd.draws_reviewer:
            scenario.policy = Policy(default=reject() if user.has("no") else _yes_at_a_gate)
        if user.variations and not crowd.expects_of_all:
            scenario.expect = []
        return Job(self._plan, scenario, persona_of(user, scenario.personas[user.base]))

    def _fails(self, cause: Hashable, tried: Counter[User], user: User) -> bool:
        """A conversation that was held again for another cause counts for this one too."""
        earlier = [held for held in self._again if held.user == user]
        if len(earlier) <= tried[user]:
            self._again.append(held := self._next_conversation(user)())
            earlier.append(held)
        tried[user] += 1
        return cause in map(_way_of, earlier[tried[user] - 1].result.violations)

    def _failures(self) -> dict[Hashable, list[_Held]]:
        failures: dict[Hashable, list[_Held]] = defaultdict(list)
        for held in self._drawn:
            for cause in dict.fromkeys(map(_way_of, held.result.violations)):
                failures[cause].append(held)
        return failures

    def results(self) -> list[Result]:
        """What is known by now. The first of them has the figures of the whole crowd."""
        if not self._drawn:
            return []
        results = [*self._failed(), *self._unsettled()]
        if not results:
            results = [self._drawn[0].result.model_copy(update={"verdict": "passed", "reasons": [], "doubts": []})]
        drawn = [held.result for held in self._drawn]
        for result in results:
            result.name, result.persona, result.kind, result.goal = self._crowd.name, None, "crowd", None
            result.conversations, result.ending = len(drawn) + len(self._again), None
            result.gates, result.tokens, result.calls, result.metrics, result.notes = [], {}, {}, {}, []
            result.warnings = []
        self._add_totals(results[0], drawn)
        return results

    def _failed(self) -> Iterator[Result]:
        """Causes that shrink to the same user are told together."""
        found: list[tuple[Hashable, Group]] = []
        for cause, failed in self._failures().items():
            done = self._groups.get(cause, [])
            rest = [held.user for held in failed if not any(held.user in group.users for group in done)]
            stopped = [Group(rest, min(rest, key=lambda user: len(user.variations)), tries=-1)] if rest else []
            found += [(cause, group) for group in (*done, *stopped)]
        for alike in grouped(found, lambda pair: (pair[1].plainest, pair[1].tries)).values():
            while alike:
                cause, group = alike[0]
                held = next(
                    held
                    for held in (*self._drawn, *self._again)
                    if held.user == group.plainest and cause in map(_way_of, held.result.violations)
                )
                shown = set(map(_way_of, held.result.violations))
                users = {user for other, item in alike if other in shown for user in item.users}
                count = sum(
                    item.user in users and not shown.isdisjoint(map(_way_of, item.result.violations))
                    for item in self._drawn
                )
                alike = [pair for pair in alike if pair[0] not in shown]
                yield held.result.model_copy(
                    update={"cause": self._cause(group, held.persona, count), "shrunk": group.tries >= 0}
                )

    def _cause(self, group: Group, persona: Persona, count: int) -> Cause:
        user = group.plainest
        lines = [f"# A user of the crowd {one_line(self._crowd.name)!r}."]
        lines += ["# It fails where the reviewer says no."] * user.has("no")
        text = redactor()("\n".join([*lines, persona.as_yaml()]))
        stem = re.sub(r"\W+", "-", f"{self._crowd.name[:30]} {redactor()(str(user))}".lower())[:70].strip("-")
        name = f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.yaml"
        return Cause(
            users=count,
            of=len(self._drawn),
            variations=list(map(str, user.variations)),
            persona=text,
            file=save_scratch(Path("personas", name), text).as_posix(),
            failures=group.failures,
            tries=max(group.tries, 0),
        )

    def _unsettled(self) -> Iterator[Result]:
        """One result for each error and each doubt, from the plainest user who had it."""
        results = [held.result for held in self._drawn]
        doubted = (doubt for result in results for doubt in result.doubts if doubt.id in _OF_THE_WHOLE_CROWD)
        raised = Counter(doubt.message for doubt in doubted)
        rare = {message for message, count in raised.items() if count < len(results)}
        alike: dict[Hashable, list[_Held]] = defaultdict(list)
        for held in self._drawn:
            ids = {doubt.message: doubt.id for doubt in held.result.doubts}
            reasons = [ids.get(reason, "error") for reason in held.result.reasons if reason not in rare]
            if reasons and not held.result.violations:
                alike[tuple(dict.fromkeys(reasons))].append(held)
        for group in alike.values():
            held = min(group, key=lambda held: len(held.user.variations))
            cause = Cause(users=len(group), of=len(results), variations=list(map(str, held.user.variations)))
            reasons = [reason for reason in held.result.reasons if reason not in rare]
            doubts = [doubt for doubt in held.result.doubts if doubt.message not in rare]
            yield held.result.model_copy(update={"cause": cause, "reasons": reasons, "doubts": doubts})

    def _add_totals(self, first: Result, drawn: Sequence[Result]) -> None:
        everything, target = [*drawn, *(held.result for held in self._again)], self._plan.target
        first.gates = add_up((gate for result in drawn for gate in result.gates), target.gates)
        first.tokens = dict(sum((Counter(result.tokens) for result in everything), Counter[str]()))
        first.calls = dict(sum((Counter(result.calls) for result in everything), Counter[str]()))
        first.unasked = sorted({tool for result in everything for tool in result.unasked})
        hosts = grouped((pair for result in everything for pair in result.hosts.items()), lambda pair: pair[0])
        first.hosts = {tool: sorted({host for _, some in pairs for host in some}) for tool, pairs in hosts.items()}
        metrics = grouped((pair for result in drawn for pair in result.metrics.items()), lambda pair: pair[0])
        first.metrics = {name: sum(value for _, value in pairs) / len(pairs) for name, pairs in metrics.items()}
        plainest = [held.result for held in sorted(self._drawn, key=lambda held: len(held.user.variations))]
        warnings = (item.with_conversation(result.events) for result in plainest for item in result.warnings)
        first.warnings = [alike[0] for alike in grouped(warnings, _way_of).values()]
        first.crowd = self._figures()
        first.notes = sort_out(list(self._notes(first.crowd)), target.ignore)[1]
        # What the guard saw matters whichever user it was. The notes on one user's goal do not.
        of_goals = {note for result in drawn if result.goal == "excused" for note in result.notes}
        of_goals -= {note for result in drawn if result.goal != "excused" for note in result.notes}
        notes = dict.fromkeys(note for result in everything for note in result.notes)
        first.notes += [note for note in notes if note not in of_goals or " really " in note]

    def _notes(self, figures: CrowdFigures) -> Iterator[Remark]:
        if left_out := self._population.left_out:
            named = "; ".join(str(user) or "are another persona" for user in left_out[:_MOST_NAMED])
            yield remark("crowd-too-small", count=len(left_out), named=named, users=self._crowd.users + len(left_out))
        drawn = {trait for held in self._drawn for trait in held.persona.traits}
        if unshown := sorted(drawn - {trait for held in self._drawn for trait in held.result.traits}):
            yield remark("crowd-traits-not-shown", traits=", ".join(unshown))
        if figures.goals is None:
            yield remark("crowd-wants-nothing")

    def _figures(self) -> CrowdFigures:
        by_trait: dict[str, list[Result]] = defaultdict(list)
        askings, counts = list(map(Asking, self._crowd.scenario.personas)), Counter[str]()
        for held in self._drawn:
            typed = ["free_text"] * (held.persona.prefers == "free_text")
            for trait in [*held.result.traits, *typed] or ["no trait"]:
                by_trait[trait].append(held.result)
            counts.update(askings[held.user.base].count(held.persona, held.result.transcript))
        return CrowdFigures(
            users=len(self._drawn),
            goals=goals_of([held.result.goal for held in self._drawn]),
            by_trait={
                trait: goals
                for trait, results in by_trait.items()
                if (goals := goals_of([result.goal for result in results]))
            },
            questions=counts["questions"] / len(self._drawn),
            endings=Counter(held.result.ending for held in self._drawn if held.result.ending),
            recall=(recall := counts["asked"] / counts["needed"] if counts["needed"] else None),
            precision=(precision := counts["useful"] / (counts["questions"] or 1) if counts["needed"] else None),
            ask_f1=None if recall is None or precision is None else 2 * recall * precision / (recall + precision or 1),
        )


def _way_of(violation: Violation) -> Hashable:
    """The way in which a user fails. It holds none of the user's values, which shrinking changes."""
    if violation.check == "agent-crash":
        return violation.check, kind_of_crash(violation)
    if violation.label is not None:
        return violation.check, violation.tool
    return violation.check, re.sub(r"\d+", "", re.split(r"\.\s|, where ", violation.message)[0])


def _yes_at_a_gate(request: Request) -> Ruling:
    """Only a gated tool is sure to be stubbed."""
    return approve() if request.gated else reject()
