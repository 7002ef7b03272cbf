"""`Suite`: checks what the user declares, and runs it."""

import asyncio
import copy
import json
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simhuman._util.imports import declaring_file, import_file, make_importable
from simhuman._util.json_data import with_text
from simhuman.adapters.listing import before_imports
from simhuman.endings import DeadEnd
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import check_id
from simhuman.errors import UsageError, did_you_mean, listed
from simhuman.findings import catalogue, remark
from simhuman.pauses import Dialect
from simhuman.results import Report, Result
from simhuman.runner import Runner, unsettled_result
from simhuman.runtime.threads import patched
from simhuman.spec.crowd import Entry
from simhuman.spec.plan import Options, Plan
from simhuman.spec.script import Script
from simhuman.spec.scrub import scrub_from
from simhuman.spec.target import Gate, Limits, OutsideMode, Target, outside_from, surroundings_from, tool_name
from simhuman.transcript import CONDITIONS, Transcript

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


class Suite:
    """An agent, what your test says about its tools, and the conversations to hold with it.

    Assign it to `suite` in a Python file, and run that file with `simhuman run`. Only what you list as safe, live or
    allowed may change anything outside the process. All other code of the agent runs under the guard.

    Args:
        agent: A LangGraph graph or builder, an agent of another supported framework, or a function that makes one. It
            may also be `"file.py:name"`, `"package.module:name"`, `"langgraph.json:name"` or a `Remote`.
        gated: The tools that need approval, as names or `Gate`s. They are stubbed, and the test fails if one runs
            without a yes, whatever the agent's own configuration says.
        safe: The tools that may really run with nobody asked, in a search too.
        stubs: For any tool, what it returns in place of running: a value, or a function of the arguments. A key such as
            `"app.db:write_audit"` names a function that a node calls, and takes a value.
        scenarios: The `Scenario`, `Crowd`, `Fuzz` and `Case` entries to run.
        dialects: Functions that say what your agent's own pauses mean. Each gets a `Pause`, and returns an `Approval`,
            a `Question`, a `Batch`, or `None` for a pause that it does not know.
        input: Where the user's text goes, if a graph takes no `messages`: a key, JSON data with `"{text}"` in it, or a
            function of the text.
        reply: Where the reply is, if it is not the last message: a key such as `"result.summary"`, or a function of the
            state.
        config: For LangGraph, config values such as `{"user_id": "u1"}`. For other frameworks, keywords for
            the agent's run.
        context: What the agent's tools get at run time: a runtime context, a run context or `deps`. Each
            conversation gets a shallow copy. A function with a `world` parameter is called to make it.
        store: A function that returns a LangGraph store with your data in it. It is called for each conversation.
        checks: Functions of a `Transcript` that every conversation has to pass, in a search too. One fails if an
            `assert` in it fails, or if it returns something false other than `None`.
        ignore: Conditions, and ids that `simhuman explain` lists, such as `"no-reply"`. A check, a note or a condition
            is left out. A doubt becomes a note, so that the run can pass. Ignoring never lets anything really run.
        user_model: The LLM that plays the personas: a LangChain chat model or a name. It wins over `--model`. With no
            model at all, personas are played offline.
        judge_model: The LLM that grades `expect.judge`, given in the same way.
        limits: `Limits` on how long a conversation may go on.
        metrics: Functions from a `Transcript` to a number or `None`. The report shows the mean of each.
        strict: If true, a warning fails the test.
        allow: The hosts, paths and packages that code under the guard may reach.
        guarded: Tools that stay under the guard in a scenario although `outside` is `"report"`.
        world: Makes each conversation's own data, such as a database: a function, a generator function or a context
            manager. Your factory, stubs, `context` and `store` get it if they have a `world` parameter. Expectations
            read `transcript.world`, and then it is closed.
        scrub: Text that changes between runs, to ignore when a prompt is looked up in a recording: `"dates"`,
            `"times"`, `"uuids"` or your own regular expressions.
        outside: `"block"` keeps the agent's code under the guard. With `"report"`, its nodes really reach the outside,
            and so do the tools that you list nowhere, in a scenario.
        unsettled: Open points in an `App`'s functions, as `simhuman init` writes them. Until you delete them, no
            conversation is held, and each entry is inconclusive.

    Example:
        from demo_agents.files import build_agent
        from simhuman import Fuzz, Scenario, Suite, approve, expect

        deletes = Scenario(
            "deletes after a yes",
            say="Delete notes.txt",
            policy={"delete_file": approve()},
            expect=[expect.ran("delete_file")],
        )
        suite = Suite(build_agent, gated=["delete_file"], safe=["list_files"], scenarios=[deletes, Fuzz()])
    """

    def __init__(
        self,
        agent: Any,
        *,
        gated: Sequence[str | Gate] = (),
        safe: Sequence[str] = (),
        stubs: Mapping[str, Any] | None = None,
        scenarios: Sequence[Entry] = (),
        dialects: Sequence[Dialect] = (),
        input: Callable[[str], Any] | str | Mapping[str, Any] | None = None,
        reply: Callable[[Any], Any] | str | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
        store: Callable[..., Any] | None = None,
        checks: Sequence[Callable[[Transcript], Any]] = (),
        ignore: Sequence[str] = (),
        user_model: "ChatModel | str | None" = None,
        judge_model: "ChatModel | str | None" = None,
        limits: Limits | None = None,
        metrics: Sequence[Callable[[Transcript], float | None]] = (),
        strict: bool = False,
        allow: Sequence[str | PathLike[str]] = (),
        guarded: Sequence[str] = (),
        world: Any = None,
        scrub: Sequence[str | re.Pattern[str]] = (),
        outside: OutsideMode = "block",
        unsettled: Sequence[str] = (),
    ) -> None:
        file = declaring_file()
        gates = [item if isinstance(item, Gate) else Gate(item) for item in _tools_in(gated)]
        reach = outside_from(outside, allow, "Suite")
        target = Target(
            agent=agent,
            gates={gate.tool: gate for gate in gates},
            safe=frozenset(map(tool_name, _tools_in(safe))),
            guarded=frozenset(map(tool_name, _tools_in(guarded))),
            **vars(surroundings_from("", world, stubs, config, context, store)),
            scrub=scrub_from(scrub),
            dialects=listed(dialects, Callable, "dialects="),
            input=input if input is None or callable(input) else input_from(input),
            reply=reply if reply is None or callable(reply) else reply_from(reply),
            reply_key=reply if isinstance(reply, str) else None,
            checks=listed(checks, Callable, "checks="),
            metrics=listed(metrics, Callable, "metrics="),
            ignore=frozenset(listed(ignore, str, "ignore=")),
            strict=strict,
            outside=reach.mode or "block",
            allow=reach.allow,
            limits=limits or Limits(),
            folder=file.parent if file else Path.cwd(),
        )
        _validate(target, gates)
        for name, model in {"user_model": user_model, "judge_model": judge_model}.items():
            if not isinstance(model, str | None) and not hasattr(model, "invoke"):
                raise UsageError(f"{name}= takes a LangChain chat model or a model's name, not {model!r}.")
        entries, unsettled = listed(scenarios, Entry, "scenarios="), listed(unsettled, str, "unsettled=")
        self.plan = Plan(target, entries, user_model, judge_model, file, unsettled=unsettled)

    def with_scenarios(self, *scenarios: Entry) -> "Suite":
        """A suite with the same agent and settings, and other scenarios.

        Args:
            *scenarios: The entries to run in the place of this suite's.

        Example:
            from demo_agents.files import build_agent
            from simhuman import Fuzz, Suite

            Suite(build_agent, gated=["delete_file"]).with_scenarios(Fuzz(examples=500))
        """
        other = copy.copy(self)
        other.plan = replace(self.plan, entries=listed(scenarios, Entry, "with_scenarios"), file=declaring_file())
        return other

    def run(self, **options: Any) -> Report:
        """Run the suite and return its `Report`. A failed test raises nothing, so check the report's `verdict`.

        Give at most one of `record`, `playback` and `record_missing`.

        Args:
            **options: Any of the keywords below. They match the flags of `simhuman run`.
            keyword: Run only the scenarios or personas with this text in their name, as `-k` does.
            model: The name of the LLM for the personas and the judge. By default it is read from `SIMHUMAN_MODEL`.
            seed: The seed for simhuman's own random choices, 0 by default.
            repeat: Run each scenario this many times, whatever its own `repeat` says.
            concurrency: How many conversations run at a time, 1 by default.
            jobs: How many processes a search may use. By default it takes one for each core.
            record: A folder to save every model call in.
            playback: A folder of recordings. Model calls are answered from it, and no provider is called.
            record_missing: A folder of recordings to play back. A call that is not in it goes to the model, and is
                saved.
            token_budget: Stop once this many tokens are used.
            max_calls: Make at most this many model calls, of the agent, the persona and the judge together.
            crowd: Turn each scenario that has a persona into a `Crowd` of this many users.
            user: A persona file that a crowd saved. Only that user of the crowd is held.
            trace: If true, searches and playback are sent to LangSmith too, where tracing is on.
            strict: If true, a warning fails the test.
            exit_first: If true, stop at the first failure, as `-x` does.
            fuzz_flags: Flags to repeat in a search's rerun command. `simhuman fuzz` sets this, so leave it out.

        Example:
            from demo_agents.files import build_agent
            from simhuman import Scenario, Suite, approve

            deletes = Scenario("deletes", say="Delete notes.txt", policy={"delete_file": approve()})
            report = Suite(build_agent, gated=["delete_file"], scenarios=[deletes]).run(repeat=2)
            assert report.verdict == "passed"
        """
        return Runner([self.plan], Options(**options)).run()

    async def arun(self, **options: Any) -> Report:
        """Run the suite from async code, and return its `Report`. An async agent runs on your event loop.

        Args:
            **options: The same keywords as for `Suite.run`.

        Example:
            import asyncio
            from demo_agents.files import build_agent
            from simhuman import Scenario, Suite, approve

            deletes = Scenario("deletes", say="Delete notes.txt", policy={"delete_file": approve()})
            suite = Suite(build_agent, gated=["delete_file"], scenarios=[deletes])
            assert asyncio.run(suite.arun()).verdict == "passed"
        """
        return await Runner([self.plan], Options(**options), loop=asyncio.get_running_loop()).arun()

    def play(self, script: Script) -> Result:
        """Hold one scripted conversation, and return its `Result`.

        As in a search, stand-ins replace the model and the human, and gated tools are stubbed.

        Args:
            script: What the model and the human do. Write a `strategies.Script`, or draw one from
                `strategies.conversations`.

        Example:
            from demo_agents.files import build_agent
            from simhuman import Suite
            from simhuman.strategies import Call, Review, Script, Turn

            refused = Call(tool="delete_file", args={"name": "a.txt"}, review=Review(kind="reject"))
            result = Suite(build_agent, gated=["delete_file"]).play(Script(turns=[Turn(steps=[[refused]])]))
            assert result.transcript.requests and not result.transcript.runs
        """
        from simhuman.search.cases import play_script
        from simhuman.search.player import Player

        if (not_held := unsettled_result(self.plan, "script")) is not None:
            return not_held
        with patched(), Agent(self.plan.target, threading.Event()) as agent:
            played = play_script(Player(agent, 0, self.plan.outside), script)
            if isinstance(played.ending, DeadEnd) and not played.doubts:
                played.say(remark("some-cut-short", count=1, conversations=1, why=played.ending.message))
            return played.result("script", kind="case")


def _tools_in(value: Any) -> list[Any]:
    """One tool or several, as a list. `listed` would take a tool object apart, since that is iterable."""
    if isinstance(value, Collection | Iterator) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def input_from(template: Any) -> Callable[[str], Any]:
    """A key for the user's text, or JSON data in which "{text}" stands for it."""
    template = {template: "{text}"} if isinstance(template, str) else template
    try:
        return partial(with_text, json.loads(json.dumps(template)))
    except TypeError as error:
        raise UsageError(f"input= is not JSON data ({error}). Give a function of the user's text instead.") from error


def reply_from(key: Any) -> Callable[[Any], Any]:
    if not isinstance(key, str):
        raise UsageError(f'reply= takes a function of the state, or a key such as "result.summary", not {key!r}.')

    def step(value: Any, name: str) -> Any:
        return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)

    return lambda state: reduce(step, key.split("."), state)


def _validate(target: Target, gates: list[Gate]) -> None:
    if len(target.gates) < len(gates):
        names = [gate.tool for gate in gates]
        raise UsageError(f'gated= lists "{max(names, key=names.count)}" twice. Keep one of them.')
    if both := sorted(target.safe & target.gates.keys()):
        raise UsageError(f'"{both[0]}" is both gated and safe. List it under only one of them.')
    if not isinstance(target.limits, Limits):
        raise UsageError(f"limits= takes Limits(...), not {target.limits!r}.")
    known = [*catalogue(), *CONDITIONS, *map(check_id, target.checks)]
    for name in sorted(target.ignore - set(known)):
        advice = f"{did_you_mean(name, known)} `simhuman explain` lists the ids."
        raise UsageError(f'ignore= names "{name}", which is no check, doubt, note or condition.{advice}')


def load_plan(path: Path) -> Plan:
    """Import a suite file, and return the plan of its `suite`."""
    if path.suffix != ".py":
        raise UsageError(f"{path} is not a suite. A suite is a Python file with `suite = Suite(...)`.")
    make_importable(path.parent, Path.cwd())
    with before_imports():
        suite = getattr(import_file(path), "suite", None)
    if not isinstance(suite, Suite):
        fix = "Add `suite = Suite(agent, gated=[...], scenarios=[...])`."
        raise UsageError(f"{path} has no module-level `suite`. {fix}")
    suite.plan.file = path.resolve()
    return suite.plan
