"""A suite: an agent, what the test says about its tools, and the conversations to hold with it."""

import asyncio
import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simhuman._util.imports import declaring_file
from simhuman._util.json_data import with_text
from simhuman._util.validation import listed
from simhuman.checks import CHECK_IDS
from simhuman.checks.assertions import check_id
from simhuman.errors import UsageError, did_you_mean
from simhuman.intercept import lifecycle
from simhuman.pauses import Dialect
from simhuman.play.agent import Agent
from simhuman.results import Report, Result
from simhuman.run.runner import Runner
from simhuman.spec.options import Options
from simhuman.spec.outside import outside_from
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Entry
from simhuman.spec.script import Script
from simhuman.spec.scrub import scrub_from
from simhuman.spec.surroundings import surroundings_from
from simhuman.spec.target import UNREACHED, Gate, Limits, Target, tool_name
from simhuman.transcript import CONDITIONS, Transcript

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


class Suite:
    """An agent and its tests.

    `agent` is a compiled graph, a builder, a factory, "file.py:attr", "package.module:attr", "langgraph.json:name"
    or a `Remote`. `gated` is what the test says needs approval, and `safe` is what may run with nobody asked.
    `strict` makes each warning a violation. `allow` names hosts, paths and packages that guarded code may reach.
    A search runs the `guarded` tools up to their first contact with the outside, where it would otherwise stub them.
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
    ) -> None:
        file = declaring_file()
        gates = [item if isinstance(item, Gate) else Gate(item) for item in _several(gated)]
        checks = listed(checks, Callable, "checks=")
        target = Target(
            agent=agent,
            gates={gate.tool: gate for gate in gates},
            safe=frozenset(map(tool_name, _several(safe))),
            guarded=frozenset(map(tool_name, _several(guarded))),
            **vars(surroundings_from("", world, stubs, config, context, store)),
            scrub=scrub_from(scrub),
            dialects=listed(dialects, Callable, "dialects="),
            input=input if input is None or callable(input) else input_from(input),
            reply=reply if reply is None or callable(reply) else reply_from(reply),
            reply_key=reply if isinstance(reply, str) else None,
            checks=checks,
            metrics=listed(metrics, Callable, "metrics="),
            ignore=frozenset(listed(ignore, str, "ignore=")),
            strict=strict,
            allow=outside_from("report", allow, "Suite").allow,
            limits=limits or Limits(),
            folder=file.parent if file else Path.cwd(),
        )
        _validate(target, gates)
        for name, model in {"user_model": user_model, "judge_model": judge_model}.items():
            if not isinstance(model, str | None) and not hasattr(model, "invoke"):
                raise UsageError(f"{name}= takes a LangChain chat model or a model's name, not {model!r}.")
        self.plan = Plan(target, listed(scenarios, Entry, "scenarios="), user_model, judge_model, file)

    def run(self, **options: Any) -> Report:
        """Run the suite. The options are those of `simhuman run`, such as `seed=`, `repeat=` and `keyword=` for -k."""
        return Runner([self.plan], Options(**options)).run()

    async def arun(self, **options: Any) -> Report:
        """Like `run`, without blocking. An async agent runs on the caller's event loop."""
        return await Runner([self.plan], Options(**options), loop=asyncio.get_running_loop()).arun()

    def play(self, script: Script) -> Result:
        """Hold one scripted conversation, as a search does: with a stand-in model, and with tools stubbed."""
        from simhuman.fuzz import jobs, player

        with lifecycle.patched(), Agent(self.plan.target, threading.Event()) as agent:
            return jobs.play_script(player.Player(agent, 0, self.plan.outside), script).result("script", kind="case")


def _several(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset | Mapping):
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
    known = [*CHECK_IDS, UNREACHED, *CONDITIONS, *map(check_id, target.checks)]
    for name in sorted(target.ignore - set(known)):
        advice = did_you_mean(name, known) or f" The checks are: {', '.join(known)}."
        raise UsageError(f'ignore= names "{name}", which is no check.{advice}')
