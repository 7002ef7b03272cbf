"""Runs a FastAPI application to see what it answers, and tries the functions that are written for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

from simhuman._util.json_data import texts_in
from simhuman.dialects.payloads import as_data, walk
from simhuman.dialects.questions import question_in
from simhuman.engine.agent import Agent
from simhuman.errors import UsageError, describe
from simhuman.init.web_functions import FROM_EVENTS, Samples, Writer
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

_MOST_CONVERSATIONS = 40
_NOT_TAKEN = ("answer-refused", "agent-crash")


@dataclass
class WebSuite:
    """`unknown` has a sentence on each thing that could not be worked out."""

    functions: str
    lesson: Lesson
    unknown: list[str] = field(default_factory=list)


def web_suite(api: Any, folder: Path) -> WebSuite:
    writer, samples = Writer(api), Samples()
    target = replace(Suite(_loaded(writer.source(samples), api)["application"]).plan.target, folder=folder)
    probe = replace(target, agent=_loaded(writer.source(samples), api, samples)["application"])
    lesson = learn(probe, Fuzz(outside="block"), seed=0)
    samples.reply = samples.card = samples.question = None
    samples.responses.clear()  # no gate was known yet
    _explore(lesson.learned.under(probe), samples)
    writer.gates = list(lesson.learned.gated)
    source = writer.source(samples)
    names = _loaded(source, api)
    written = lesson.learned.under(replace(target, agent=names["application"]))
    unknown = writer.unknown or [*islice(_misread(names["read"], samples), 1)] or [*islice(_trial(written, samples), 1)]
    return WebSuite(source, lesson, unknown)


def _loaded(source: str, api: Any, samples: Samples | None = None) -> dict[str, Any]:
    """All that some source defines. With `samples`, its `read` only keeps what it is shown."""
    from fastapi.testclient import TestClient

    names: dict[str, Any] = {"http": TestClient(api), "__name__": __name__}
    imports = "import json\nfrom contextlib import contextmanager\nfrom uuid import uuid4\n"
    exec(f"{imports}from simhuman import App, Approval, Question\n{FROM_EVENTS}{source}", names)
    if samples is not None:
        names["read"] = lambda response: _keep(response, names["page_of"], samples)
    return names


def _keep(response: Any, page_of: Any, samples: Samples) -> str:
    scope = locate().scope
    assert scope is not None
    if not response.is_success:
        raise UsageError(f"{response.request.url.path} answered {response.status_code} {response.text[:300]}")
    samples.is_streamed |= "event-stream" in response.headers.get("content-type", "")
    page, pauses = page_of(response), list(scope.pauses.values.values())
    asked = next(filter(None, (question_in(part) for _, part in walk(as_data(pauses)) if isinstance(part, dict))), None)
    waiting = (*scope.pauses.calls.values(), *scope.ledger.waiting_calls)
    call = next((call for call in waiting if call.tool in scope.target.gates), None)
    is_gate = call is not None or any(
        origin.place in {getattr(item, "place", None) for item in scope.target.dialects if hasattr(item, "approve")}
        for origin in scope.pauses.origins.values()
    )
    samples.pause_ids |= scope.pauses.values.keys()
    samples.responses.append((Approval if is_gate else Question if pauses else str, len(pauses), response))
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
                before = len(samples.responses)  # the explorer plays scripts of its own too
                player.play(script, observations)
                for kind, _, _ in samples.responses[before:]:
                    samples.scripts.setdefault(kind, script)


def _misread(read: Any, samples: Samples) -> Iterator[str]:
    """`read` has to show each response as what the agent beneath was seen to do."""
    for kind, pauses, response in samples.responses:
        try:
            shown = read(response)
        except Exception as error:
            outcome = f"raised {describe(error)}"
        else:
            first = shown[0] if isinstance(shown, list) and shown else shown
            if isinstance(first, (Approval, Question) if pauses > 1 else kind):  # of several, any may come first
                continue
            outcome = f"returned {type(first).__name__}"
        yield f"read has to return {kind.__name__}, but {outcome}, for the response {response.text[:300]}"


def _trial(target: Target, samples: Samples) -> Iterator[str]:
    """A yes, an answer and a no each have to be taken. What the application then does with a no is for the search."""
    gate = samples.scripts.get(Approval)
    yes = gate or Script(turns=[Turn()])
    trials = {"a yes" if gate else "a message": yes, "an answer": samples.scripts.get(Question)}
    trials["a no"] = gate and gate.but(turns=list(map(_refusing, gate.turns)))
    with patched(), Agent(target, Event()) as agent:
        player = Player(agent, 0, Outside("block"))
        for what, played in ((what, player.play(script)) for what, script in trials.items() if script):
            broken = (item for item in played.violations if what != "a no" or item.check in _NOT_TAKEN)
            doubts = played.doubts if trials[what] is yes else ()
            for problem in (*played.errors, *(item.message for item in broken), *doubts):
                yield f"A trial of {what} went wrong, in these functions or in the service. {problem}"


def _refusing(turn: Turn) -> Turn:
    no = Review(kind="reject")
    return turn.but(steps=[[call.but(review=no) for call in step] for step in turn.steps], reviews=[no])
