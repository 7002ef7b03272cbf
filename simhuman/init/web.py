"""Runs a FastAPI application to see what it answers, and tries the functions that are written for it."""

from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

from simhuman._util.json_data import texts_in
from simhuman.dialects.payloads import as_data, walk
from simhuman.dialects.questions import question_in
from simhuman.engine.agent import Agent
from simhuman.errors import UsageError
from simhuman.findings import remark
from simhuman.init.web_functions import FROM_EVENTS, Samples, Writer
from simhuman.learn.learner import Lesson, learn
from simhuman.runtime.scope import locate
from simhuman.runtime.threads import patched
from simhuman.search.player import Player
from simhuman.search.sweep import Explorer
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Script, Turn
from simhuman.spec.target import Outside, Target
from simhuman.suite import Suite

_MOST_CONVERSATIONS = 40


@dataclass
class WebSuite:
    """`unknown` has a sentence on each thing that could not be worked out."""

    functions: str
    lesson: Lesson
    unknown: list[str] = field(default_factory=list)


def web_suite(api: Any, folder: Path) -> WebSuite:
    writer, samples = Writer(api), Samples()
    target = replace(Suite(_loaded(writer.source(samples), api)).plan.target, folder=folder)
    probe = replace(target, agent=_loaded(writer.source(samples), api, samples))
    lesson = learn(probe, Fuzz(outside="block"), seed=0)
    samples.reply = samples.card = samples.question = None
    _explore(lesson.learned.under(probe), samples)
    writer.gates = list(lesson.learned.gated)
    source = writer.source(samples)
    unknown = list(writer.unknown)
    if not unknown and (problem := _trial(lesson.learned.under(replace(target, agent=_loaded(source, api))), samples)):
        unknown.append(f"A first run of these functions did not go well. {problem}")
    lesson.unsettled += [remark("app-not-worked-out", what=text) for text in unknown]
    return WebSuite(source, lesson, unknown)


def _loaded(source: str, api: Any, samples: Samples | None = None) -> Any:
    """The factory that some source defines. With `samples`, its `read` only keeps what it is shown."""
    from fastapi.testclient import TestClient

    names: dict[str, Any] = {"http": TestClient(api), "__name__": __name__}
    imports = "import json\nfrom contextlib import contextmanager\nfrom uuid import uuid4\n"
    exec(f"{imports}from simhuman import App, Approval, Question\n{FROM_EVENTS}{source}", names)
    if samples is not None:
        names["read"] = lambda response: _keep(response, names["page_of"], samples)
    return names["application"]


def _keep(response: Any, page_of: Any, samples: Samples) -> str:
    scope = locate().scope
    assert scope is not None
    if not response.is_success:
        raise UsageError(f"{response.request.url.path} answered {response.status_code} {response.text[:300]}")
    samples.is_streamed |= "event-stream" in response.headers.get("content-type", "")
    page, pauses = page_of(response), list(scope.tools.paused_with.values())
    asked = next(filter(None, (question_in(part) for _, part in walk(as_data(pauses)) if isinstance(part, dict))), None)
    waiting = (*scope.tools.paused_in.values(), *scope.ledger.waiting_calls)
    call = next((call for call in waiting if call.tool in scope.target.gates), None)
    is_gate = call is not None or any(
        origin.place in {getattr(item, "place", None) for item in scope.target.dialects if hasattr(item, "approve")}
        for origin in scope.tools.origins.values()
    )
    if is_gate:
        samples.card, samples.call = (samples.card, samples.call) if samples.card else (page, call)
    elif pauses and samples.question is None:
        samples.question, samples.asked = page, asked.text if asked else next(iter(texts_in(pauses)), "")
    elif not pauses:
        samples.reply = samples.reply or page
    return "A reply."


def _explore(target: Target, samples: Samples) -> None:
    with patched(), Agent(target, Event()) as agent:
        player = Player(agent, 0, Outside("block"))
        explorer = Explorer(player.pools, player.play, awkward=False, probes_only=True)
        for script, observations in islice(explorer.conversations(), _MOST_CONVERSATIONS):
            if len(script.turns) == 1:
                player.play(script, observations)
                samples.gate_script = samples.gate_script or (script if samples.card else None)


def _trial(target: Target, samples: Samples) -> str | None:
    """A yes has to lead to a run, and a no to none. That can also fail through a bug of the application's."""
    script = samples.gate_script or Script(turns=[Turn()])
    with patched(), Agent(target, Event()) as agent:
        played = Player(agent, 0, Outside("block")).play(script)
    problems = [*played.errors, *(violation.message for violation in played.violations), *map(str, played.doubts)]
    return next(iter(problems), None)
