"""Runs a FastAPI application to see what it answers, and tries the functions that are written for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

from simhuman.dialects.payloads import as_data
from simhuman.engine.agent import Agent
from simhuman.errors import UsageError, describe
from simhuman.init.web_functions import FROM_EVENTS, Sample, Writer
from simhuman.learn.learner import Lesson, learn
from simhuman.pauses import Approval, Question
from simhuman.runtime.place import locate
from simhuman.runtime.threads import patched
from simhuman.search.player import Player
from simhuman.search.sweep import Explorer
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Review, Script, Turn
from simhuman.spec.target import Outside, Target
from simhuman.suite import Suite

_ENOUGH_CONVERSATIONS = 40
_NOT_TAKEN = ("answer-refused", "agent-crash")


@dataclass
class WebSuite:
    """`unknown` has a sentence on each thing that could not be worked out."""

    functions: str
    lesson: Lesson
    unknown: list[str]


def web_suite(api: Any, folder: Path) -> WebSuite:
    samples: list[Sample] = []
    draft = _loaded(Writer(api).source, api)
    draft["read"] = partial(_take_sample, samples, draft["page_of"])
    target = replace(Suite(draft["application"]).plan.target, folder=folder)
    lesson = learn(target, Fuzz(outside="block"), seed=0)
    samples.clear()  # no gate was known yet
    scripts = _explore(lesson.learned.under(target), samples)
    writer = Writer(api, samples, list(lesson.learned.gated))
    if writer.unknown:
        return WebSuite(writer.source, lesson, writer.unknown)
    names = _loaded(writer.source, api)
    written = lesson.learned.under(replace(target, agent=names["application"]))
    problem = next(chain(_misread(names["read"], samples), _trial(written, scripts)), None)
    return WebSuite(writer.source, lesson, [problem] if problem else [])


def _loaded(source: str, api: Any) -> dict[str, Any]:
    """All that the source of the functions defines."""
    from fastapi.testclient import TestClient

    names: dict[str, Any] = {"http": TestClient(api), "__name__": __name__}
    imports = "import json\nfrom contextlib import contextmanager\nfrom uuid import uuid4\n"
    exec(f"{imports}from simhuman import App, Approval, Question\n{FROM_EVENTS}{source}", names)
    return names


def _take_sample(samples: list[Sample], page_of: Any, response: Any) -> str:
    """A `read` that keeps each response, with what the agent beneath has done."""
    scope = locate().scope
    assert scope is not None
    if not response.is_success:
        raise UsageError(f"{response.request.url.path} answered {response.status_code} {response.text[:300]}")
    pauses, waiting = as_data(scope.pauses.values), (*scope.pauses.calls.values(), *scope.ledger.waiting_calls)
    call = next((call for call in waiting if call.tool in scope.target.gates), None)
    reviews = {getattr(item, "place", None) for item in scope.target.dialects if hasattr(item, "approve")}
    is_gate = call is not None or any(origin.place in reviews for origin in scope.pauses.origins.values())
    kind = Approval if is_gate else Question if pauses else str
    samples.append(Sample(kind, response, page_of(response), pauses, call))
    return "A reply."


def _explore(target: Target, samples: list[Sample]) -> dict[type, Script]:
    """Collect samples. Returns the first script that led to each kind of them."""
    scripts: dict[type, Script] = {}
    with patched(), Agent(target, Event()) as agent:
        player = Player(agent, 0, Outside("block"))
        explorer = Explorer(player.pools, player.play, awkward=False, probes_only=True)
        for count, (script, observations) in enumerate(explorer.conversations(), 1):
            if len(script.turns) == 1:
                before = len(samples)  # the explorer plays scripts of its own too
                player.play(script, observations)
                for sample in samples[before:]:
                    scripts.setdefault(sample.kind, script)
            if count >= _ENOUGH_CONVERSATIONS and scripts.keys() == {str, Question, Approval}:
                break
    return scripts


def _misread(read: Any, samples: list[Sample]) -> Iterator[str]:
    """`read` has to show each response as what the agent beneath was seen to do."""
    for sample in samples:
        kind, response = sample.kind, sample.response
        try:
            shown = read(response)
        except Exception as error:
            outcome = f"raised {describe(error)}"
        else:
            first = shown[0] if isinstance(shown, list) and shown else shown
            if isinstance(first, (Approval, Question) if len(sample.pauses) > 1 else kind):  # any may come first
                continue
            outcome = f"returned {type(first).__name__}"
        yield f"read has to return {kind.__name__}, but {outcome}, for the response {response.text[:300]}"


def _trial(target: Target, scripts: dict[type, Script]) -> Iterator[str]:
    """A yes, an answer and a no each have to be taken. What the application then does with a no is for the search."""
    gate = scripts.get(Approval)
    trials = {"a yes": gate} if gate else {"a message": Script(turns=[Turn()])}
    if Question in scripts:
        trials["an answer"] = scripts[Question]
    if gate:
        trials["a no"] = gate.but(turns=list(map(_refusing, gate.turns)))
    with patched(), Agent(target, Event()) as agent:
        player = Player(agent, 0, Outside("block"))
        for what, script in trials.items():
            played = player.play(script)
            broken = (item for item in played.violations if what != "a no" or item.check in _NOT_TAKEN)
            doubts = played.doubts if what in ("a yes", "a message") else ()
            for problem in (*played.errors, *(item.message for item in broken), *doubts):
                yield f"A trial of {what} went wrong, in these functions or in the service. {problem}"


def _refusing(turn: Turn) -> Turn:
    no = Review(kind="reject")
    return turn.but(steps=[[call.but(review=no) for call in step] for step in turn.steps], reviews=[no])
