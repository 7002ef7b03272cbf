"""Looks at an agent for `simhuman init`: it tries each tool with stand-ins that never say yes."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from simhuman._util import json_schema
from simhuman.fuzz.arguments import values
from simhuman.fuzz.explorer import Explorer
from simhuman.fuzz.player import Player
from simhuman.fuzz.stand_in_human import RefusingHuman
from simhuman.intercept import lifecycle
from simhuman.intercept.analysis.leads import Leads
from simhuman.intercept.analysis.ways import Ways
from simhuman.play.agent import Agent
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Blocked, Crash, MissingInput
from simhuman.protocol.session import InputMisfit
from simhuman.spec.outside import Outside
from simhuman.spec.script import Script, Turn
from simhuman.spec.target import Gate, Target, effect_advice
from simhuman.suite import Suite, input_from

_HARMFUL_NAME = re.compile(
    r"(?:^|_)(?:send|delete|remove|drop|wipe|purge|pay|transfer(?!_(?:back_)?to)|refund|charge|deploy|publish|cancel)(?:_|$)"
)
_ASKING_NAME = re.compile(r"(?:^|_)(?:ask|clarif\w*|question|human)(?:_|$)", re.IGNORECASE)
_MOST_CONVERSATIONS = 120
_MOST_GUESSED_KEYS = 12


@dataclass
class Inspection:
    """`gated` and `safe` give the reason for each tool. `others` run with no pause."""

    gated: dict[str, str] = field(default_factory=dict)
    safe: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    input: dict[str, Any] | None = None
    config: dict[str, str] = field(default_factory=dict)
    reply: str | None = None
    has_no_reply: bool = False
    calls_model: bool = False
    advice: list[str] = field(default_factory=list)


def inspect_agent(reference: str, folder: Path) -> Inspection:
    found = Inspection()
    target = replace(Suite(reference).plan.target, folder=folder)
    with lifecycle.patched():
        _find_input(found, target)
        with Agent(_with_settings(target, found.input, found.config), threading.Event()) as agent:
            explorer, outcomes = _explore(agent)
    _sort_tools(found, agent, explorer, outcomes)
    _find_reply(found, outcomes)
    ways = Ways(agent.tools.latest, {name: Gate(name) for name in found.gated}, {})
    tools = agent.tools.latest.tools
    found.others = [name for name in found.others if name not in tools or not _matters(ways.of_tool(tools[name]))]
    found.advice += dict.fromkeys(item.ending.message for item in outcomes if isinstance(item.ending, Blocked))
    if not found.gated:
        found.advice.append(
            "No gate was found, so this suite tests none. If any tool or node does harm, fill in gated= before you "
            "run it: a search answers every question, and runs the agent's nodes."
        )
    stops = (stop for outcome in outcomes if (stop := outcome.transcript.stop) and stop.reason != "dead-end")
    found.advice += [stop.message for stop in stops][:1]
    return found


def _with_settings(target: Target, template: dict[str, Any] | None, config: dict[str, str]) -> Target:
    return replace(target, input=input_from(template) if template else None, config=config)


def _matters(leads: Leads) -> bool:
    """Such a tool stays out of stubs=, so that a search runs it under the guard."""
    shares_work = any(helper.does_work for helper in leads.helpers.values())
    return leads.hands_work_on or leads.changes_shared_state or bool(leads.gated) or shares_work


def _find_input(found: Inspection, target: Target) -> None:
    """Start from the input schema, and add each key that the agent then fails to find, wherever that helps."""

    def missing_key(template: dict[str, Any] | None, config: dict[str, str]) -> str | None:
        with Agent(_with_settings(target, template, config), threading.Event()) as agent:
            ending = Player(agent, 0, Outside("block")).play(Script(turns=[Turn()]), human=RefusingHuman).ending
        key = ending.key if isinstance(ending, Crash | MissingInput) else None
        return key if isinstance(key, str) and key.isidentifier() else None

    try:
        key = missing_key(None, {})
    except InputMisfit as misfit:
        found.input = _input_template(misfit.fields)
        key = missing_key(found.input, {})
    for _ in range(_MOST_GUESSED_KEYS):
        if key is None:
            break
        base = found.input or {"messages": "{text}"}
        nested = [base | {name: value | {key: "{text}"}} for name, value in base.items() if isinstance(value, dict)]
        guesses = [(found.input, found.config | {key: "test"}), *((guess, found.config) for guess in nested)]
        for template, config in [*guesses, (base | {key: "{text}"}, found.config)]:
            if (next_key := missing_key(template, config)) != key:
                found.input, found.config = template, config
                break
        key = None if next_key == key else next_key
    if found.input or found.config:
        found.advice.append("Check input= and config=, which are guesses from the keys that the agent looks for.")


def _sort_tools(found: Inspection, agent: Agent, explorer: Explorer, outcomes: list[Outcome]) -> None:
    events = [event for outcome in outcomes for event in outcome.transcript.events]
    found.calls_model = any(event.type == "model" for event in events)
    requested = [event.tool for event in events if event.type == "request"]
    # These were waiting when a pause came that no dialect knows.
    last_events = [event for outcome in outcomes if outcome.errors for event in outcome.transcript.events[-2:-1]]
    held_up = [call.tool for event in last_events if event.type == "model" for call in event.calls]
    pausing = {name for outcome in outcomes for name, pauses in outcome.remarks.stubbed.items() if pauses}
    ran = {event.tool for event in events if event.type == "run"}
    handlings = [pair for offer in explorer.offers for pair in offer.handling.items()]
    handled = {name for name, how in handlings if how == "schema"}
    offered = [name for offer in explorer.offers for name in offer.tools if name not in offer.finishers]
    tools = agent.tools
    own = [name for name in sorted(tools.names) if not tools.is_from_a_library(name) and not tools.is_bodiless(name)]
    for name in dict.fromkeys([*requested, *offered, *own]):
        is_harmful = _HARMFUL_NAME.search(name) and name in own
        may_harm_unseen = _HARMFUL_NAME.search(name) and name in explorer.unobservable
        if name in pausing and name not in requested and _ASKING_NAME.search(name):
            found.safe[name] = "it pauses, and seems to ask a question"
        elif name in pausing or (name not in tools.names and (name in requested or may_harm_unseen)):
            found.gated[name] = effect_advice(name)
            found.advice.append(f'"{name}" probably needs effect=. If so, a run is inconclusive and says why.')
        elif name in requested or name in held_up:
            found.gated[name] = "" if name in requested else "its pause needs a dialect"
        elif is_harmful and name in ran:
            found.gated[name] = "it has no gate, but its name suggests that it needs one"
            found.advice.append(f'"{name}" runs with no pause. It is listed as gated, so the suite fails for now.')
        elif is_harmful:
            found.gated[name] = "a guess from its name, since no model was offered it"
        elif name not in handled:
            found.others.append(name)


def _explore(agent: Agent) -> tuple[Explorer, list[Outcome]]:
    player = Player(agent, 0, Outside("block"))
    explorer = Explorer(player.pools, awkward=False, probes_only=True)
    outcomes: list[Outcome] = []
    for script, observations in islice(explorer.conversations(), _MOST_CONVERSATIONS):
        outcomes.append(player.play(script, observations, RefusingHuman))
        if (stop := outcomes[-1].transcript.stop) is not None and stop.reason == "timeout":
            break
    return explorer, outcomes


def _input_template(fields: dict[str, json_schema.Schema]) -> dict[str, Any]:
    """The first input key, with the user's text or else its plainest value."""
    name, schema = next(iter(fields.items()))
    value = values.plain(schema, name=name)
    return {name: "{text}" if isinstance(value, str) and not json_schema.choices(schema) else value}


def _find_reply(found: Inspection, outcomes: list[Outcome]) -> None:
    states = [outcome.transcript.state for outcome in outcomes if "no-reply" in outcome.remarks.doubts]
    fields = (pair for state in states if isinstance(state, Mapping) for pair in reversed(list(state.items())))
    texts = (key for key, value in fields if isinstance(value, str) and value.strip() not in ("", Turn().text))
    found.reply = next(texts, None)
    found.has_no_reply = bool(states) and found.reply is None
