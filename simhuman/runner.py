"""Runs the jobs of some suites, and gathers their results."""

import asyncio
import copy
import queue
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from shlex import join
from typing import TYPE_CHECKING

from simhuman._util import made_up
from simhuman._util.imports import shown_path
from simhuman._util.user_code import fewer_collections
from simhuman.adapters.listing import own_checkpoints_read_by
from simhuman.checks.judge import sort_out
from simhuman.engine import scenario
from simhuman.engine.agent import Agent, World
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.engine.models import ConversationModels, RunModels, check_recordable
from simhuman.engine.tracing import Delivery
from simhuman.errors import HarnessError, UsageError, describe, did_you_mean
from simhuman.findings import remark
from simhuman.results import Cause, Report, Result
from simhuman.runtime.threads import patched
from simhuman.spec.crowd import Crowd
from simhuman.spec.plan import Job, Options, Plan
from simhuman.spec.scenarios import Case, Fuzz, Scenario
from simhuman.summary import Part, SuitePart, suite_part, summarize
from simhuman.transcript import Event

if TYPE_CHECKING:
    from simhuman.crowd.run import Share

Task = tuple[Job, int]
"""A job, and the number of its repeat."""
_SECONDS_TO_STOP = 2.0


class Runner:
    """One run. `jobs` narrows it to some of the plans' jobs, and `on_result` hears of each result as it comes.

    `on_finding` hears of each finding of a search before that, as soon as it is shrunk. `on_event` hears of each
    event, with a name for its conversation. With `open_worlds`, the caller closes the scenarios' worlds.
    With `share`, other processes hold some of a crowd's conversations.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        options: Options,
        *,
        jobs: Sequence[Job] | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        on_result: Callable[[Result], None] = lambda result: None,
        on_finding: Callable[[Result], None] = lambda result: None,
        on_event: Callable[[str, Event], None] | None = None,
        open_worlds: ExitStack | None = None,
        share: "Share | None" = None,
    ) -> None:
        self._options, self._loop, self._open_worlds, self._share = options, loop, open_worlds, share
        self._on_result, self._on_finding, self._on_event = on_result, on_finding, on_event
        self._news = queue.SimpleQueue[Callable[[], None] | None]()
        """What the workers have for the main thread to do. None says that one of them has ended."""
        candidates = [job for plan in plans for job in plan.jobs(options.crowd)] if jobs is None else jobs
        self._jobs = _selected(candidates, options)
        self._is_filtered = jobs is not None or bool(options.keyword or options.user)
        self._scenarios = [job for job in self._jobs if job.scenario is not None]
        self._seats = threading.Semaphore(options.concurrency)
        repeats = {job: options.repeat or job.entry.repeat for job in self._jobs if isinstance(job.entry, Scenario)}
        self.tasks: list[Task] = [(job, repeat + 1) for job in self._jobs for repeat in range(repeats.get(job, 1))]
        self._agents: dict[Plan, Agent] = {}
        self._variants: dict[Job, Agent] = {}
        self._models = RunModels(options, self.cancel)
        self._finished: dict[Task, list[Result]] = {}
        self._found_so_far: dict[Task, Callable[[], list[Result]]] = {}
        self._cancelled = threading.Event()
        self._exited_at: Job | None = None
        """The job whose failure ended the run under -x."""
        self._workers: list[threading.Thread] = []
        self._delivery = Delivery()
        self._started = time.perf_counter()

    def run(self) -> Report:
        """Raises a UsageError if nothing could run. After a KeyboardInterrupt, `report` has all that finished."""
        starts = [job.start for job in self._jobs]
        starts += [start for job in self._jobs for start in job.plan.starts.values()]
        given = [start.given for start in starts if start]
        with patched(), fewer_collections(), own_checkpoints_read_by(given), ExitStack() as agents:
            self._prepare(agents)
            try:
                with suppress(SystemExit):  # from a signal handler of the agent's, or from output to a closed pipe
                    self._run_tasks()
            finally:
                self.cancel()
                # An agent that ran on while Python shuts down would find every thread pool closed.
                deadline = time.monotonic() + _SECONDS_TO_STOP
                for worker in self._workers:
                    worker.join(deadline - time.monotonic())
        self._delivery.run()
        return self.report()

    async def arun(self) -> Report:
        try:
            return await asyncio.to_thread(self.run)
        finally:
            self.cancel()

    def cancel(self) -> None:
        self._cancelled.set()

    def is_busy(self) -> bool:
        return self._delivery.is_stuck or any(worker.is_alive() for worker in self._workers)

    def report(self) -> Report:
        is_whole = not self._is_filtered and len(self._finished) == len(self.tasks)
        part = self.part(with_gaps=is_whole)
        report = summarize([part], whole=[suite.settings.key for suite in part.suites if is_whole])
        report.seed, report.seconds = self._options.seed, time.perf_counter() - self._started
        return report

    def part(self, *, with_gaps: bool) -> Part:
        """What this run adds to a report. It takes time to look for the gaps: untried nodes and unused recordings."""
        run_models, unfinished = self._models, len(self.tasks) - len(self._finished)
        errors = []
        if run_models.is_over_budget:
            spent, budget = run_models.spent.total(), self._options.token_budget
            errors.append(f"The run used {spent:,} tokens, over its --token-budget of {budget:,}.")
        if run_models.is_out_of_calls:
            errors.append(f"The run needed more model calls than its --max-calls of {self._options.max_calls:,}.")
        if unfinished and self._exited_at is None:
            errors.append(f"The run was stopped with {unfinished} of its {len(self.tasks)} entries unfinished.")
        notes = [remark("offline-persona")] if run_models.has_offline_persona else []
        notes += self._delivery.remarks
        if self._exited_at is not None and unfinished:
            notes.append(remark("stopped-early", unfinished=unfinished, entries=len(self.tasks)))
        elif self._exited_at is not None and isinstance(self._exited_at.entry, Fuzz | Crowd):
            notes.append(remark("stopped-early", "within"))
        plans = dict.fromkeys(job.plan for job in self._jobs)
        suites = [self._suite_part(str(number), plan, with_gaps=with_gaps) for number, plan in enumerate(plans)]
        if with_gaps and self._scenarios:
            suites[0].unused = run_models.unused_recordings(self._scenarios)
        return Part(suites=suites, errors=errors, notes=notes, placeholders=made_up.given(), spent=run_models.spent)

    def _suite_part(self, key: str, plan: Plan, *, with_gaps: bool) -> SuitePart:
        by_job: dict[Job, list[Result]] = defaultdict(list)
        for job, repeat in self.tasks:
            if job.plan is plan:
                by_job[job] += self._results_of(job, repeat)
        part = suite_part(key, plan, by_job)
        if (agent := self._agents.get(plan)) is not None:
            part.said = [*agent.late_calls, *agent.leftovers()]
            if with_gaps and agent.scenario_visits.ran:
                part.untried = GatedNodes(agent, agent.scenario_visits).notes("the scenarios")
        return part

    def _results_of(self, job: Job, repeat: int) -> list[Result]:
        """A search or a crowd that was stopped still tells what it had found."""
        if (job, repeat) in self._finished:
            return self._finished[job, repeat]
        found_so_far = self._found_so_far.get((job, repeat), list)
        return [self._labelled(result, job, repeat) for result in found_so_far()]

    def _prepare(self, agents: ExitStack) -> None:
        """Find bad usage before any scenario spends a token or runs a real tool."""
        for job in self._jobs:
            if job.plan not in self._agents:
                target = replace(job.plan.target, strict=job.plan.target.strict or self._options.strict)
                self._agents[job.plan] = agents.enter_context(Agent(target, self._cancelled, self._loop))
            if job.scenario is not None:
                self._variants[job] = self._agents[job.plan].within(job.scenario.surroundings)
            if isinstance(job.entry, Crowd):
                # Not all traits can show, and what excuses one user's goal says nothing of the crowd.
                self._variants[job] = self._variants[job].with_no_live_gate("trait-not-played", "goal-excused")
            if job.scenario is None or self._options.played_from is not None:
                self._agents[job.plan].require_local()
            if job.start is not None:
                self._agents[job.plan].source.check_start(job.start)
        for job in self._scenarios:
            self._models.prepare(job)
        if self._options.recorded_to is not None:
            check_recordable(self._scenarios)

    def _run_tasks(self) -> None:
        waiting = queue.SimpleQueue[Task]()
        for task in self.tasks:
            waiting.put(task)

        def work() -> None:
            with suppress(queue.Empty):
                while not self._cancelled.is_set():
                    job, repeat = waiting.get_nowait()
                    outcome = self._attempt(job, repeat)
                    if self._cancelled.is_set():
                        break
                    self._news.put(partial(self._finish, job, repeat, outcome))
                    if self._options.exit_first and _has_failed(job, outcome):
                        self._exited_at = job
                        self.cancel()
            self._news.put(None)

        workers = min(self._options.concurrency, len(self.tasks))
        for _ in range(workers):
            worker = threading.Thread(target=copy_context().run, args=(work,), name="simhuman-worker", daemon=True)
            worker.start()
            self._workers.append(worker)
        while workers:
            try:
                # A signal that reaches another thread does not end this wait, and is handled only after it.
                message = self._news.get(timeout=0.2)
            except queue.Empty:
                continue
            if message is None:
                workers -= 1
            else:
                message()

    def _finish(self, job: Job, repeat: int, outcome: list[Result] | UsageError) -> None:
        if isinstance(outcome, UsageError):
            if not self._finished:
                raise outcome
            outcome = [_error(job, str(outcome))]
        self._finished[job, repeat] = [self._labelled(result, job, repeat) for result in outcome]
        for result in outcome:
            self._on_result(result)

    def _attempt(self, job: Job, repeat: int) -> list[Result] | UsageError:
        started = time.perf_counter()
        try:
            results = self._play(job, repeat)
        except UsageError as error:
            return error
        except HarnessError as error:
            results = [_error(job, str(error))]
        except BaseException as error:  # one broken scenario must not take the others' results with it
            results = [_error(job, f"simhuman itself failed with {describe(error)}\n{traceback.format_exc()}")]
        for result in results:
            result.seconds = (time.perf_counter() - started) / len(results)
        return results

    def _watched(self, agent: Agent, job: Job, repeat: int) -> Agent:
        """A copy of the agent that passes the events of each conversation to `on_event`."""
        agent = copy.copy(agent)
        if (on_event := self._on_event) is None:
            return agent
        title = f"{job.title} #{repeat}" if repeat > 1 else job.title
        numbers = count(1)

        def listen_to_next() -> Callable[[Event], None]:
            number = next(numbers)
            name = f"{title}, conversation {number}" if number > 1 else title
            return lambda event: self._news.put(partial(on_event, name, event))

        agent.watcher = listen_to_next
        return agent

    def _converse(self, agent: Agent, job: Job, repeat: int) -> Result:
        assert isinstance(job.entry, Scenario)
        agent, models = self._watched(agent, job, repeat), ConversationModels(self._models, job, repeat)
        may_trace = self._options.trace or not self._options.playback
        with self._seats:  # a crowd has threads of its own
            world = World(agent.target.world, self._loop, self._open_worlds)
            return scenario.play_scenario(agent, job, job.entry, models, world, may_trace=may_trace)

    def _for_a_crowd(self, agent: Agent, job: Job, repeat: int) -> Result | None:
        try:
            result = None if self._cancelled.is_set() else self._converse(agent, job, repeat)
        except HarnessError as error:
            result = _error(job, str(error))
        return None if self._cancelled.is_set() else result

    def _play(self, job: Job, repeat: int) -> list[Result]:
        entry = job.entry
        if (not_held := unsettled_result(job.plan, entry.name, job.persona.name if job.persona else None)) is not None:
            return [not_held]
        if isinstance(entry, Scenario):
            return [self._converse(self._variants[job], job, repeat)]
        if isinstance(entry, Crowd):
            from simhuman.crowd.run import CrowdRun  # it loads Hypothesis

            crowd = CrowdRun(job.plan, entry, self._options, partial(self._for_a_crowd, self._variants[job]))
            if self._options.user is not None:
                return [self._converse(self._variants[job], crowd.job_of_saved(Path(self._options.user)), repeat)]
            self._found_so_far[job, repeat] = crowd.summary.results
            return crowd.run(self._share)
        agent = self._watched(self._agents[job.plan], job, repeat)
        from simhuman.search import cases, search  # a suite of scenarios needs none of it

        def tell(result: Result) -> None:
            self._news.put(partial(self._on_finding, self._labelled(result, job, repeat)))

        if isinstance(entry, Fuzz):
            started = search.Search(agent, job.plan, entry, self._options, tell)
            self._found_so_far[job, repeat] = started.findings
            return started.run()
        return [cases.replay(agent, job.plan, entry, self._options)]

    def _labelled(self, result: Result, job: Job, repeat: int) -> Result:
        result.suite, result.repeat = job.plan.label, repeat
        result.rerun = result.rerun or self._rerun_command(job, result.cause)
        return result

    def _rerun_command(self, job: Job, cause: Cause | None) -> str | None:
        if isinstance(job.entry, Case) and job.plan.entries == [job.entry]:
            return join(["simhuman", "replay", shown_path(job.entry.path), *self._options.replay_flags()])
        if job.plan.label is None:
            return None
        if isinstance(job.entry, Fuzz):
            return join(["simhuman", "fuzz", job.plan.label, *self._options.search_flags()])
        user = cause.file if cause and cause.tries else self._options.user  # one who fails by chance needs the crowd
        alone = ["--user", str(user)] if user and isinstance(job.entry, Crowd) else []
        return join(["simhuman", "run", job.plan.label, "-k", job.title, *alone, *self._options.flags()])


def _selected(jobs: Sequence[Job], options: Options) -> list[Job]:
    if not jobs:
        raise UsageError("There is no scenario to run. Add one with Suite(scenarios=[Scenario(...)]).")
    keyword = options.keyword or ""
    chosen = [job for job in jobs if keyword.casefold() in job.title.casefold()]
    if not chosen:
        titles = [job.title for job in jobs]
        advice = did_you_mean(keyword, titles) or f" Give a part of a name, such as: {'; '.join(titles[:5])}."
        raise UsageError(f'No scenario matches -k "{keyword}".{advice}')
    has_crowd = any(isinstance(job.entry, Crowd) for job in chosen)
    if options.crowd and not has_crowd:
        fix = "List a Scenario(persona=...) under scenarios=, as the `conversation` that `simhuman init` writes."
        raise UsageError(f"--crowd draws users from a scenario's persona, and no scenario has one. {fix}")
    if options.user is not None and not has_crowd:
        raise UsageError("--user holds a saved user of a crowd, and no crowd is selected. Copy the whole command.")
    return chosen


def _has_failed(job: Job, outcome: list[Result] | UsageError) -> bool:
    """A failure that the summary may yet excuse does not count."""
    may_fail = isinstance(job.entry, Scenario) and (job.entry.known_failure or job.entry.pass_rate < 1)
    return not may_fail and isinstance(outcome, list) and any(result.verdict == "failed" for result in outcome)


def unsettled_result(plan: Plan, name: str, persona: str | None = None) -> Result | None:
    """What stands in for each conversation while the suite has open points."""
    doubts, _ = sort_out([remark("app-not-worked-out", what=point) for point in plan.unsettled], plan.target.ignore)
    if not doubts:
        return None
    reasons = [doubt.message for doubt in doubts]
    return Result(name=name, persona=persona, verdict="inconclusive", reasons=reasons, doubts=doubts)


def _error(job: Job, reason: str) -> Result:
    persona = job.persona.name if job.persona else None
    return Result(name=job.entry.name, persona=persona, verdict="error", reasons=[reason])
