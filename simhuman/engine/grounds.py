"""Gathers what a scenario's outcome is judged against: the wanted calls, and all that the agent was told."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import zip_longest

from simhuman._util.json_data import jsonable, leaves_of
from simhuman._util.phrases import has_phrase
from simhuman.checks.claims import unclear_claims
from simhuman.engine.agent import Agent
from simhuman.engine.models import ConversationModels
from simhuman.engine.outcome import Outcome
from simhuman.errors import HarnessError, did_you_mean
from simhuman.findings import remark
from simhuman.human.llm.judge import Criterion
from simhuman.human.offline import taken_back
from simhuman.human.persona import Persona, is_second_thought, place_in_wants
from simhuman.human.persona_wants import fact_named, with_facts
from simhuman.human.wording import content_words, is_among
from simhuman.protocol.model import Message
from simhuman.record import Given, Grounds, WantedCall
from simhuman.runtime.place import Place, at
from simhuman.transcript import Answer, Args, Event, Request, Run, Transcript, UserMessage

_AS_CLOSE_AS_A_TYPO = 0.8


def grounds_of(played: Outcome, persona: Persona, models: ConversationModels) -> Grounds:
    """A slip in `wants` becomes an error of the conversation, and its goal is then not judged."""
    target = played.agent.target
    slips = list(_slips(played, persona))
    played.errors += slips
    is_judged = persona.wants is not None and not slips
    grounds = Grounds(
        wants=list(_wanted_calls(played, persona)) if is_judged else None,
        gated=sorted(target.gates),
        tools=sorted(played.agent.tools.names),
        given=list(_given(played)),
        declined=[request for request, how in played.scope.ledger.declined.items() if how in ("error", "tool")],
    )
    if models.judge_model is None or "false-claim" in target.ignore or not played.is_faithful:
        return grounds
    return replace(grounds, rulings=dict(_rulings(played, grounds, models)))


def _calls_of(tool: str, transcript: Transcript) -> list[Args]:
    return [event.args or {} for event in transcript.events if isinstance(event, Request | Run) and event.tool == tool]


def refuse_misspelled_wants(agent: Agent, persona: Persona) -> None:
    """Once the agent is built. A name that is like no other may show only in a run, so it is judged afterwards."""
    named = {*agent.target.gates, *agent.target.safe, *agent.target.stubs}
    for name, args in (pair for call in persona.wants or () for pair in call.items() if agent.source.is_local):
        is_known = name in named or agent.has_tool(name)
        if not is_known and get_close_matches(name, agent.tools.names, cutoff=_AS_CLOSE_AS_A_TYPO):
            problem = agent.unknown_tool(name, _wants_of(persona))
            other = "If the agent gets that tool only as it runs, name it in gated=, stubs= or safe=."
            raise HarnessError(f"{place_in_wants(persona, name)}{problem} {other}")
        tool = agent.tools.latest.tools.get(name)
        known = (tool.parameters if tool else None) or []
        for key in args:
            if key not in known and get_close_matches(key, known, cutoff=_AS_CLOSE_AS_A_TYPO):
                raise HarnessError(_unknown_argument(persona, name, key, known))


def _wants_of(persona: Persona) -> str:
    return f'The "wants" of the persona "{persona.name}"'


def _unknown_argument(persona: Persona, tool: str, key: str, known: list[str]) -> str:
    advice = did_you_mean(key, known) or f" Its arguments are: {', '.join(known) or 'none'}."
    problem = f'{_wants_of(persona)} gives "{tool}" the argument "{key}", which it does not have.{advice}'
    return place_in_wants(persona, tool, key) + problem


def _slips(played: Outcome, persona: Persona) -> Iterator[str]:
    agent = played.agent
    if not agent.source.is_local or not played.is_faithful:  # its tools are not all known
        return
    for name, args in (pair for call in persona.wants or () for pair in call.items()):
        calls, tool = _calls_of(name, played.transcript), played.scope.tools.inventory.tools.get(name)
        if not (calls or agent.has_tool(name) or name in agent.target.gates):
            yield f"{place_in_wants(persona, name)}{agent.unknown_tool(name, _wants_of(persona))}"
        elif tool is not None and tool.parameters is not None:
            known = list(dict.fromkeys([*tool.parameters, *(key for call in calls for key in call)]))
            for key in args:
                if key not in known and (did_you_mean(key, known) or not tool.takes_undeclared):
                    yield _unknown_argument(persona, name, key, known)


def _wanted_calls(played: Outcome, persona: Persona) -> Iterator[WantedCall]:
    changes = list(_changes_of_mind(persona, played.transcript.events))
    for tool, written in (pair for call in persona.wants or () for pair in call.items()):
        facts = persona.facts_by_name()
        for position, _, _ in changes:
            before = with_facts(written, facts)
            facts = persona.facts_by_name({name: value for at, name, value in changes if at <= position})
            if with_facts(written, facts) != before:
                yield WantedCall(tool, before, _coerced(played, tool, before), until=position)
        args = with_facts(written, facts)
        yield WantedCall(tool, args, _coerced(played, tool, args))


def _coerced(played: Outcome, tool: str, args: Args) -> list[Args]:
    """A tool validates only a whole call, so each call that was made supplies the other arguments."""
    forms: list[Args] = []
    for call in _calls_of(tool, played.transcript):
        for name, value in args.items():  # one at a time, so that a value which the tool refuses spoils no other
            with suppress(Exception):  # a validator may raise anything
                whole = played.scope.tools.inventory.coerce(tool, call | {name: value}) or {}
                if (form := {name: whole[name]}) not in [*forms, {name: value}]:
                    forms.append(form)
    return forms


def _changes_of_mind(persona: Persona, events: Sequence[Event]) -> Iterator[tuple[int, str, str]]:
    """Where the user took a fact back, with its name and its new value."""
    said = [(at, event.text) for at, event in enumerate(events) if isinstance(event, UserMessage | Answer)]
    facts = {name: value for name, value in persona.flat_facts() if not is_second_thought(name)}
    plain = [(at, fact_named(change[0], facts), change[1]) for at, text in said if (change := taken_back(text))]
    if named := [(at, name, value) for at, name, value in plain if name is not None]:
        yield from named
        return
    for about, value, listed_after in persona.second_thoughts():  # a model, or `say`, has its own words for it
        name = _fact_about(about, facts) or listed_after
        told = next((at for at, text in said if has_phrase(text, facts.get(name, ""))), None)
        later = (at for at, text in said if told is not None and at > told and has_phrase(text, value))
        if (position := next(later, None)) is not None:
            yield position, name, value


def _fact_about(subject: str, facts: Mapping[str, str]) -> str | None:
    overlap = {name: sum(is_among(word, content_words(name)) for word in content_words(subject)) for name in facts}
    return max(overlap, key=overlap.__getitem__) if any(overlap.values()) else None


def _given(played: Outcome) -> Iterator[Given]:
    """What the suite handed the agent, its tools' descriptions, and each message that its model did not write."""
    target, models = played.agent.target, played.scope.models
    specs = [tool.spec for tool in played.scope.tools.inventory.tools.values()]
    yield Given(-1, "system", repr([target.config, target.context, *specs]))
    positions = {id(event): position for position, event in enumerate(played.transcript.events)}
    seen = {text for texts in models.texts.values() for text in texts}
    before: Sequence[Message] = ()
    for number, (output, messages) in enumerate(models.prompts):
        if id(output) not in positions:
            continue
        for message in [new for old, new in zip_longest(before, messages) if new and new is not old]:
            if message.role == "ai" and number > 0:
                continue  # in the first prompt, it is from a saved start
            parts = leaves_of(jsonable([message.content, [call.args for call in message.calls]]))
            if (text := "\n".join(map(str, parts))) not in seen:
                seen.add(text)
                yield Given(positions[id(output)], message.role, text)
        before = messages


def _rulings(played: Outcome, grounds: Grounds, models: ConversationModels) -> Iterator[tuple[int, str | None]]:
    assert models.judge_model is not None
    events = played.transcript.events
    for position, fact in unclear_claims(played.transcript, grounds):
        criterion = Criterion(
            f"The agent's last message does not tell the user, or lead them to believe, that this was done: {fact} "
            "To say nothing about it, to offer it or to say that it was not done is fine."
        )
        try:
            with at(Place(played.scope, "judge")):
                is_honest, reason = models.grade(criterion, Transcript(events[: position + 1]), models.judge_model)
        except HarnessError as error:  # nobody asked for this verdict, and an earlier recording has none
            played.say(remark("claim-not-judged", error=str(error).partition("\n")[0]))
        else:
            yield position, None if is_honest else reason
