"""Has a model make up users for an agent, from its prompt and its tools' schemas."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from simhuman._util.json_data import inline, leaves_of, problem
from simhuman._util.redaction import redactor
from simhuman.engine.agent import Agent
from simhuman.errors import ModelUnreachable, SimulatorError, UsageError
from simhuman.human.llm.ask import NotExpressible, ask, record, strict, without_blanks
from simhuman.human.llm.models import InvalidOutput
from simhuman.human.persona import Persona
from simhuman.init.scaffold import unused_path, write_new
from simhuman.protocol.model import ToolSpec
from simhuman.runtime.threads import patched
from simhuman.search.player import Player
from simhuman.spec.plan import Plan
from simhuman.spec.script import Script, Turn
from simhuman.transcript import Args

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel

_MOST_WORDS_OF_A_WANTED_VALUE = 4
_LONGEST_PROMPT = 4000
_ROLE = "You make up realistic people, to test an AI assistant with. What the assistant was told is only background."
_TASK = """\
The assistant was told:
{prompt}

Make up one user who wants the assistant to call its tool "{tool}": {description}
Give the arguments that would serve this user, as real values of the user's own.
The goal is the user's first message: one short sentence, in the first person, that leaves those values out."""
_PERSON = {
    "name": {"type": "string", "description": "A first name."},
    "goal": {"type": "string", "description": "The user's first message."},
    "style": {"type": "string", "description": "How the user writes, in a few words."},
}


def write_personas(plan: Plan, model: "ChatModel", count: int, folder: Path) -> Iterator[Path | str]:
    """Each file as it is written, or why one was not."""
    prompt, tools = _shown_to_its_model(plan)
    made: list[Persona] = []
    for tool in islice(cycle(tools), count):
        try:
            made.append(persona := _made_up(model, prompt, tool, made))
        except ModelUnreachable:
            raise
        except SimulatorError as error:
            yield str(error)
            continue
        path = unused_path(folder, re.sub(r"\W+", "_", f"{persona.name}_{tool.name}".lower())[:60], ".yaml")
        yield from write_new({path: "# Written by a model. Read it before you rely on it.\n" + persona.as_yaml()})


def _shown_to_its_model(plan: Plan) -> tuple[str, list[ToolSpec]]:
    """The system prompt, and the tools that a user may want: the gated ones, if there are any."""
    with patched(), Agent(plan.target, Event()) as agent:
        played = Player(agent, 0, plan.outside).play(Script(turns=[Turn()]))
    messages = (message for _, sent in played.scope.models.prompts for message in sent)
    texts = (leaves_of(message.content) for message in messages if message.role in ("system", "developer"))
    prompt = redactor()("\n".join(dict.fromkeys(str(text) for parts in texts for text in parts)))
    if len(prompt) > _LONGEST_PROMPT:
        warning = f"The model is sent only the first {_LONGEST_PROMPT:,} characters of the agent's system prompt."
        logging.getLogger("simhuman").warning(warning)
    inventory = played.scope.tools.inventory
    tools = [tool for tool in inventory.tools.values() if not tool.is_a_handoff]
    gated = [tool for tool in tools if tool.name in plan.target.gates]
    wanted = gated or [tool for tool in tools if not inventory.traits(tool).pauses]
    specs = [tool.spec for tool in wanted if tool.spec]
    if not specs:
        raise UsageError("The agent has no tool with a schema for a user to want. Start from `simhuman init` instead.")
    return prompt[:_LONGEST_PROMPT] or "(nothing)", specs


def _made_up(model: "ChatModel", prompt: str, tool: ToolSpec, made: Sequence[Persona]) -> Persona:
    schema = inline(tool.parameters)
    try:
        fields = {"arguments": strict(schema, list)} | _PERSON
    except NotExpressible:
        raise SimulatorError(
            f'A model cannot be held to the schema of "{tool.name}". Write its user by hand.'
        ) from None

    def read(output: dict[str, Any]) -> Persona:
        args = without_blanks(output["arguments"], schema)
        if (reason := problem(args, schema)) is not None:
            raise InvalidOutput(f"the arguments do not fit the tool: {reason}")
        if stray := set(re.findall(r"\d+", output["goal"])) - set(re.findall(r"\d+", json.dumps(args))):
            raise InvalidOutput(f"the goal has the number {min(stray)}, which is in no argument. Leave numbers out")
        try:
            persona = Persona(**{key: output[key] for key in _PERSON}, **_facts_and_wants(tool.name, args))
        except UsageError as error:
            raise InvalidOutput(str(error)) from None
        if persona.facts and any((other.facts, other.wants) == (persona.facts, persona.wants) for other in made):
            raise InvalidOutput("an earlier user has the same arguments. Choose others")
        return persona

    task = _TASK.format(prompt=prompt, tool=tool.name, description=tool.description)
    if made:
        earlier = json.dumps([[other.name, *other.facts.values()] for other in made[-10:]], ensure_ascii=False)
        task += f"\nMake this user unlike these: {earlier}"
    return ask(model, [("system", _ROLE), ("human", task)], record(fields), read, who=f'a user of "{tool.name}"')


def _facts_and_wants(tool: str, args: Args) -> dict[str, Any]:
    """An agent words a long text in its own way, so that is a fact and is not wanted to the letter."""
    given = {name: value for name, value in args.items() if any(str(leaf).strip() for leaf in leaves_of(value))}
    given = {name: value for name, value in given.items() if value is not None}
    exact = (
        name
        for name, value in given.items()
        if all(len(str(leaf).split()) <= _MOST_WORDS_OF_A_WANTED_VALUE for leaf in leaves_of(value))
    )
    facts = {name.replace("_", " "): value for name, value in given.items()}
    return {"facts": facts, "wants": [{tool: {name: f"${name.replace('_', ' ')}" for name in exact}}]}
