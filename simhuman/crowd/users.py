"""The users of a crowd: how each differs from its persona, and in which order they come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, cycle, islice, zip_longest
from typing import Any, Literal

from hypothesis import strategies as st
from hypothesis.errors import HypothesisException

from simhuman._util.examples import examples
from simhuman._util.json_data import map_texts, texts_in
from simhuman._util.phrases import has_phrase, phrase_pattern
from simhuman.errors import UsageError, describe
from simhuman.human.habits import as_sentence
from simhuman.human.offline import followed_by
from simhuman.human.persona import Persona, is_second_thought
from simhuman.human.persona_wants import as_written, spelled_out
from simhuman.spec.crowd import Crowd

Kind = Literal["trait", "prefers", "value", "tells", "lacks", "no"]
_VALUES_OF_A_STRATEGY = 3
_SPARE_DRAWS = 150
_WHO = {
    "changes_mind": "change their mind",
    "other_language": "write in another language",
    "typos": "make typos",
    "two_at_once": "answer two things at once",
    "asks_back": "answer with a question",
    "corrects": "correct a wrong value",
    "by_position": "pick an option by its place",
}


@dataclass(frozen=True, order=True)
class Variation:
    """One difference from the persona. `name` is a trait, a way to answer, or a fact."""

    kind: Kind
    name: str = ""
    value: str = ""
    fact: Any = field(default=None, compare=False)
    """The `value` as the persona holds it, which may be a list or a group of facts."""

    def __str__(self) -> str:
        return {
            "trait": _WHO.get(self.name, f"are {self.name}"),
            "prefers": "type their answers" if self.name == "free_text" else "pick options",
            "value": f'have the {self.name} "{self.value}"',
            "tells": f"tell the {self.name} unasked",
            "lacks": f"do not know the {self.name}",
            "no": "get a no from the reviewer",
        }[self.kind]


@dataclass(frozen=True)
class User:
    """`base` is the number of the crowd's persona that it differs from."""

    base: int
    variations: tuple[Variation, ...] = ()

    def __str__(self) -> str:
        return " and ".join(map(str, self.variations))

    def without(self, variation: Variation) -> "User":
        return User(self.base, tuple(item for item in self.variations if item != variation))

    def has(self, kind: Kind) -> bool:
        return any(item.kind == kind for item in self.variations)

    def is_like(self, plainer: "User") -> bool:
        return self.base == plainer.base and set(plainer.variations) <= set(self.variations)


def plainest_of(users: Sequence[User]) -> User:
    return min(users, key=lambda user: len(user.variations))


def persona_of(user: User, base: Persona) -> Persona:
    fields: dict[str, Any] = {name: getattr(base, name) for name in Persona.model_fields if name != "like"}
    facts = fields["facts"] = dict(base.facts)
    for item in sorted(user.variations, key=lambda item: item.kind != "value"):
        if item.kind == "trait":
            fields["traits"] = [*fields["traits"], item.name]
        elif item.kind == "prefers":
            fields["prefers"] = item.name
        elif item.kind == "value":
            _change(fields, facts[item.name], item.value)
            facts[item.name] = item.value if isinstance(facts[item.name], str) else item.fact
        elif item.kind == "tells":
            fields["goal"] = followed_by(fields["goal"], as_sentence(item.name, facts[item.name]))
        elif item.kind == "lacks":
            fields["wants"] = spelled_out(fields["wants"], {item.name: facts.pop(item.name)})
            fields["also_called"] = {key: names for key, names in base.also_called.items() if key != item.name}
    persona = Persona(**fields)
    persona._source = base._source
    return persona


def _change(fields: dict[str, Any], old: Any, new: str) -> None:
    """A fact's value may also stand in the goal, or be spelled out in `wants`."""
    if not isinstance(old, str):
        return
    for key in ("goal", "background", "answers"):
        fields[key] = map_texts(fields[key], lambda text: phrase_pattern([old]).sub(lambda _: new, text))
    fields["wants"] = fields["wants"] and [
        {tool: {name: as_written(new) if str(value) == old else value for name, value in args.items()}}
        for call in fields["wants"]
        for tool, args in call.items()
    ]


class Population:
    """The personas come first, then each single variation, and then mixes, with the untried pairs first."""

    def __init__(self, crowd: Crowd, seed: int) -> None:
        self._crowd, self._seed, self._personas = crowd, seed, crowd.scenario.personas
        try:
            self._choices = [list(self._choices_of(persona)) for persona in self._personas]
            each = [list(self._singles(number)) for number in range(len(self._personas))]
            singles = [user for users in zip_longest(*each) for user in users if user is not None]
            mixes = self._mixes(crowd.users - len(singles))
        except HypothesisException as error:
            raise UsageError(f'Crowd "{crowd.name}": a strategy of vary failed with {describe(error)}') from None
        self.users = list(islice(cycle([*singles, *mixes]), crowd.users))
        self.left_out = singles[crowd.users :]

    def saved_as(self, persona: Persona, *, gets_a_no: bool) -> User | None:
        """The user whom a saved persona was shrunk to, unless it or the crowd has been changed since."""
        for user in dict.fromkeys(self.users):
            for size in range(len(user.variations) + 1):
                for plainer in (User(user.base, some) for some in combinations(user.variations, size)):
                    if plainer.has("no") == gets_a_no and persona_of(plainer, self._personas[user.base]) == persona:
                        return plainer
        return None

    def _choices_of(self, persona: Persona) -> Iterator[tuple[list[Variation], st.SearchStrategy[Variation], int]]:
        """Variations that exclude each other, a strategy for them, and one in how many users has one."""

        def choice(odds: int, *among: Variation) -> tuple[list[Variation], st.SearchStrategy[Variation], int]:
            return list(among), st.sampled_from(among), odds

        crowd, script = self._crowd, self._crowd.scenario.say
        traits = [trait for trait in crowd.traits if trait not in persona.traits]
        facts = {name: value for name, value in persona.facts.items() if isinstance(value, str) and name != value}
        told = " ".join([persona.goal, *script, *texts_in(persona.answers)])
        private = [name for name, value in facts.items() if not has_phrase(told, value) and not is_second_thought(name)]
        if crowd.draws_reviewer:
            yield choice(6, Variation("no"))
        yield choice(2, Variation("prefers", "free_text" if persona.prefers == "options" else "options"))
        yield from (choice(max(len(traits) // 2, 2), Variation("trait", trait)) for trait in traits)
        for name, given in crowd.vary.items():
            if name not in persona.facts:
                continue
            if isinstance(given, st.SearchStrategy):
                values = given.map(partial(_as_value, name))
                drawn = examples(values, 10 * _VALUES_OF_A_STRATEGY, self._seed)
                yield _changes(drawn, persona)[:_VALUES_OF_A_STRATEGY], values, 2
            else:
                values = st.sampled_from(given).map(partial(_as_value, name))
                yield _changes([_as_value(name, value) for value in given], persona), values, 2
        if private:
            yield choice(6, *(Variation("lacks", name) for name in private))
        yield from (choice(len(private) + 2, Variation("tells", name)) for name in private if not script)

    def _singles(self, base: int) -> Iterator[User]:
        yield User(base)
        yield from (User(base, (item,)) for among, _, _ in self._choices[base] for item in among)

    def _mixes(self, count: int) -> list[User]:
        @st.composite
        def users(draw: st.DrawFn) -> User:
            # Hypothesis would vary its own earlier draws, and so would make many users alike.
            random = draw(st.randoms(use_true_random=True))
            base = random.randrange(len(self._personas))
            drawn = [draw(values) for _, values, odds in self._choices[base] if random.random() < 1 / odds]
            lacked = {item.name for item in drawn if item.kind == "lacks"}
            kept = [item for item in drawn if item.kind not in ("tells", "value") or item.name not in lacked]
            return User(base, tuple(sorted(_changes(kept, self._personas[base]))))

        if count <= 0:
            return []
        drawn = dict.fromkeys(examples(users(), max(count, _SPARE_DRAWS), self._seed))
        return _new_pairs_first([user for user in drawn if len(user.variations) > 1], count)


def _as_value(name: str, value: Any) -> Variation:
    holder = Persona(name="User", goal="Any.", facts={name: value})
    return Variation("value", name, ", ".join(text for _, text in holder.flat_facts()), holder.facts.get(name))


def _changes(variations: Sequence[Variation], persona: Persona) -> list[Variation]:
    """Each once, and without values that are empty or that the persona has already."""
    distinct = dict.fromkeys(variations)
    return [item for item in distinct if item.kind != "value" or item.value not in ("", persona.facts[item.name])]


def _new_pairs_first(users: Sequence[User], count: int) -> list[User]:
    untried, ordered = {user: _pairs(user) for user in users[: 2 * _SPARE_DRAWS]}, list[User]()
    while len(ordered) < count and any(untried.values()):
        ordered.append(best := max(untried, key=lambda user: len(untried[user])))
        tried = untried.pop(best)
        for pairs in untried.values():
            pairs -= tried
    return list(dict.fromkeys([*ordered, *users]))[:count]


def _pairs(user: User) -> set[object]:
    """A no or an unknown fact excuses the goal, so such a user tries no pair of its other variations."""
    excuses = {item for item in user.variations if item.kind in ("no", "lacks")}
    return {(user.base, *pair) for pair in combinations(user.variations, 2) if excuses <= set(pair)}
