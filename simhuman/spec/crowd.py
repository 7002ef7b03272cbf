"""`Crowd`: an entry of a suite whose input is a person."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, get_args

from simhuman.errors import UsageError, did_you_mean, listed, mapping, whole_number
from simhuman.human.persona import Persona, Trait
from simhuman.human.policy import Policy, Rule
from simhuman.spec.scenarios import Case, Fuzz, PersonaSource, Scenario
from simhuman.transcript import Transcript


class Crowd:
    """Many users who are drawn from one persona, each in a conversation with your agent and its own model.

    Every conversation is held to all checks, to the persona's `wants` and to `expect`. A user who fails is shrunk to
    the plainest one that still does, and saved as a persona file. Gated tools are always stubbed.

    Args:
        name: Names the crowd in reports, and for `-k`.
        persona: The user to start from, or a list of them, given as for a `Scenario`.
        users: How many users to draw.
        vary: Other values for some facts: a list or a Hypothesis strategy under each fact's name.
        traits: The traits to draw from. By default, all but `other_language`, and `changes_mind` only with a
            "second thought" among the facts.
        policy: What the reviewer decides. With none, the reviewer says yes to some users and no to others.
        expect: What has to be true at the end, for every user.

    Example:
        from simhuman import Crowd, Persona

        facts = {"city": "Oslo", "cabin": "economy", "date": "Friday"}
        ann = Persona(name="Ann", goal="I need a flight.", facts=facts, wants=[{"book_flight": {"city": "$city"}}])
        Crowd(persona=ann, users=20, vary={"city": ["Rome", "São Paulo"]})
    """

    def __init__(
        self,
        name: str = "crowd",
        *,
        persona: PersonaSource | Sequence[PersonaSource],
        users: int = 30,
        vary: Mapping[str, Any] | None = None,
        traits: Sequence[str] | None = None,
        policy: Policy | dict[str, Rule] | None = None,
        expect: Sequence[Callable[[Transcript], Any]] | Callable[[Transcript], Any] = (),
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"A Crowd's first argument is its name, not {name!r}. Write Crowd(persona=...).")
        subject = f'Crowd "{name}"'
        if not persona:
            raise UsageError(f"{subject} has no persona. Give it a Persona, a YAML file, or a list of them.")
        self.name, self.scenario = name, Scenario(name, persona=persona, policy=policy, expect=expect)
        self.users = whole_number(users, f"{subject}: users")
        self.draws_reviewer, self.expects_of_all = policy is None, True
        self.traits = _traits(traits, self.scenario.personas, subject)
        given = mapping(vary, f"{subject}: vary")
        self.vary = {fact: _values(fact, values, self.scenario.personas, subject) for fact, values in given.items()}

    @classmethod
    def of(cls, scenario: Scenario, users: int) -> Self:
        """Its `expect` was written for its own users, so only those are held to it."""
        crowd = cls(scenario.name, persona=scenario.personas, users=users, policy=scenario.policy)
        crowd.scenario, crowd.expects_of_all = copy.copy(scenario), False
        return crowd


Entry = Scenario | Crowd | Fuzz | Case


def _traits(given: Sequence[str] | None, personas: Sequence[Persona], subject: str) -> list[str]:
    known = get_args(Trait)
    if given is None:
        # Only a style can say which language, and only a second thought says what a model's user then wants.
        can_change = all(persona.second_thoughts() for persona in personas)
        return [trait for trait in known if trait != "other_language" and (trait != "changes_mind" or can_change)]
    traits: list[str] = listed(given, str, f"{subject}: traits")
    if unknown := [trait for trait in traits if trait not in known]:
        advice = f"{did_you_mean(unknown[0], known)} Choose from: {', '.join(known)}."
        raise UsageError(f'{subject}: there is no trait "{unknown[0]}".{advice}')
    return traits


def _values(fact: str, values: Any, personas: Sequence[Persona], subject: str) -> Any:
    known = sorted({name for persona in personas for name in persona.facts})
    if fact not in known:
        advice = did_you_mean(str(fact), known) or f" Its facts are: {', '.join(known) or 'none'}."
        raise UsageError(f'{subject}: vary names "{fact}", which is no fact of its persona.{advice}')
    if not (hasattr(values, "do_draw") or (isinstance(values, list | tuple | range) and values)):
        raise UsageError(f'{subject}: vary has {values!r} for "{fact}". Give a list of values, or a strategy.')
    return values
