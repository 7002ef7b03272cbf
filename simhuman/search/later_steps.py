"""Follows an answer past its first use: through further calls, further questions and the next turn."""

from collections.abc import Callable
from typing import Any

from simhuman._util.json_data import jsonable, steady
from simhuman.checks import answers as judge
from simhuman.engine.outcome import Outcome
from simhuman.results import Violation
from simhuman.search.answers import Choice, Given, Play
from simhuman.spec.script import Script, Turn
from simhuman.transcript import Asked, Request, Run, Transcript

Replay = Callable[[Script, Choice], Play | None]
"""Plays a script with one answer to the question, and with a model whose words depend on its prompt."""


def lost_later(
    script: Script, exchange: Given, pair: tuple[Choice, Choice], replay: Replay, *, has_next_turn: bool
) -> tuple[Violation, Outcome] | None:
    """`pair` are two answers after which the model was sent different things."""
    is_asked_by_code = exchange.asked.tool is None
    if has_next_turn and is_asked_by_code:
        script = script.but(turns=[*script.turns, script.turns[-1].but(text=Turn().text, is_answer=False)])
    ours, theirs = (replay(script, choice) for choice in pair)
    if ours is None or theirs is None or ours.obstacle or theirs.obstacle:
        return None
    steps = judge.steps_after(*(_steps(play) for play in (ours, theirs)))
    violation = judge.lost_before_acting(ours.exchange, steps)
    if violation is None and is_asked_by_code and (last := judge.unaware_last_step(steps)) is not None:
        erased = _erased_key(ours, script, pair, replay)
        violation = None if erased is None else judge.erased_answer(ours.exchange, last, erased)
    if violation is None and is_asked_by_code:
        violation = judge.lost_by_next_turn(ours.exchange, steps)
    return None if violation is None else (violation, ours.played)


def _steps(play: Play) -> list[judge.Step]:
    """What came after the answer."""
    models, steps = play.played.scope.models, []
    prompts = {id(call): (node, sent) for (call, sent), node in zip(models.prompts, models.callers, strict=False)}
    for position, event in enumerate(play.played.transcript.events):
        if position <= play.exchange.position:
            continue
        if event.type == "model" and id(event) in prompts:
            node, sent = prompts[id(event)]
            kind: judge.StepKind = "calls" if event.calls else "writes"
            steps.append(judge.Step(kind, position, node, steady([message.content for message in sent])))
        elif isinstance(event, Run):
            steps.append(judge.Step("run", position, event.tool, steady(event.args)))
        elif event.type in ("question", "user"):
            steps.append(judge.Step(event.type, position, None, steady(event.text) * (event.type == "question")))
    return steps


def _erased_key(ours: Play, script: Script, pair: tuple[Choice, Choice], replay: Replay) -> str | None:
    """A key of the state that held the answer at the next pause, if in the end nothing holds it or has replaced it."""
    *earlier, turn = Transcript(ours.played.transcript.events[: ours.exchange.position]).turns()
    number = len({event.pause for _, event in turn if isinstance(event, Asked | Request)})
    turns = script.turns[: len(earlier) + 1]
    whole = script.but(turns=turns)
    left = whole.but(turns=[*turns[:-1], turns[-1].but(disruption="new-message", disrupt_at=number)])
    plays = [replay(each, choice) for each in (left, whole) for choice in pair]
    if len(states := [_values(play.played.transcript.state) for play in plays if play is not None]) < len(plays):
        return None
    held = [key for key, value in states[0].items() if value != states[1].get(key)]
    is_erased = states[2] == states[3] and not any(states[2].get(key) for key in held)
    return held[0] if held and is_erased else None


def _values(state: Any, at: str = "") -> dict[str, str]:
    """Each value by its dotted key. The messages are left out: they keep what was said, whatever a later step sees."""
    data = jsonable(state)
    if not isinstance(data, dict):
        return {at: steady(data) if data else ""}
    parts = (_values(value, f"{at}.{key}".lstrip(".")) for key, value in data.items() if key != "messages")
    return {key: value for part in parts for key, value in part.items()}
