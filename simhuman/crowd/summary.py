"""Sums a crowd's conversations up: one result for each cause of failure, and the figures of the whole."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import harmonic_mean

from simhuman._util.files import save_scratch
from simhuman._util.json_data import texts_in
from simhuman._util.phrases import has_phrase
from simhuman._util.redaction import redactor
from simhuman.checks.coverage import add_up
from simhuman.checks.judge import sort_out
from simhuman.crowd.users import Population, User, plainest_of
from simhuman.findings import Remark, remark
from simhuman.human.offline import OfflinePersona
from simhuman.human.persona import Persona
from simhuman.human.persona_wants import fact_named
from simhuman.human.requests import is_go_ahead, is_sign_off, requests_in
from simhuman.pauses import Question
from simhuman.reports.figures import questions_in
from simhuman.reports.rates import goals_of
from simhuman.reports.story import grouped, one_line, way_of
from simhuman.results import Cause, CrowdFigures, Result
from simhuman.spec.crowd import Crowd
from simhuman.spec.plan import Plan
from simhuman.transcript import Answer, Asked, Transcript, UserMessage

AFTER_A_NO = "where the reviewer says no"
"""A persona has no field for this, so a saved one says it in a comment, which `--user` reads."""
_MOST_NAMED = 3
_OF_THE_WHOLE_CROWD = ("policy-unused", "glob-unmatched", "answers-left-over")
"""Doubts that count only if every user raises them, since some users rightly never come to a gate."""


@dataclass(eq=False)
class Held:
    """One conversation of a crowd."""

    user: User
    persona: Persona
    result: Result

    @property
    def causes(self) -> list[Hashable]:
        """Each way in which it failed, once."""
        return list(dict.fromkeys(map(way_of, self.result.violations)))


@dataclass
class Group:
    """Those of the crowd's `users` who are like the `plainest`. With `tries`, it failed `failures` times in those."""

    users: list[User]
    plainest: User
    failures: int = 0
    tries: int = 0
    is_shrunk: bool = True
    """False if the run was stopped first."""
    untried: list[User] = field(default_factory=list)
    """Those that were not held again, since too many failures before theirs did not come again."""


class Summary:
    """`drawn` has the conversations of the crowd's own users, and `again` those that shrinking held."""

    def __init__(self, plan: Plan, crowd: Crowd, population: Population) -> None:
        self._plan, self._crowd, self._population = plan, crowd, population
        self.drawn: list[Held] = []
        self.again: list[Held] = []
        self.groups: dict[Hashable, list[Group]] = defaultdict(list)

    def failures(self) -> dict[Hashable, list[Held]]:
        failures: dict[Hashable, list[Held]] = defaultdict(list)
        for held in self.drawn:
            for cause in held.causes:
                failures[cause].append(held)
        return failures

    def results(self) -> list[Result]:
        """What is known by now. The first of them has the figures of the whole crowd."""
        if not self.drawn:
            return []
        results = [*self._failed(), *self._unsettled()]
        if not results:
            held, of = len(self.drawn), len(self._population.users)
            reasons = [f"The crowd was stopped after {held} of its {of} users."] if held < of else []
            outcome = {"verdict": "error" if reasons else "passed", "reasons": reasons, "doubts": []}
            results = [self.drawn[0].result.model_copy(update=outcome)]
        drawn = [held.result for held in self.drawn]
        for result in results:
            result.name, result.persona, result.kind, result.goal = self._crowd.name, None, "crowd", None
            result.conversations, result.ending = len(drawn) + len(self.again), None
            result.gates, result.tokens, result.calls, result.metrics = [], {}, {}, {}
            result.notes, result.note_ids = [], {}
            result.warnings = []
        self._add_totals(results[0], drawn)
        return results

    def _failed(self) -> Iterator[Result]:
        """Causes that shrink to the same user are told together."""
        found: list[tuple[Hashable, Group]] = []
        for cause, failed in self.failures().items():
            done = self.groups.get(cause, [])
            rest = [held.user for held in failed if not any(held.user in group.users for group in done)]
            stopped = [Group(rest, plainest_of(rest), is_shrunk=False)] if rest else []
            found += [(cause, group) for group in (*done, *stopped)]
        for alike in grouped(found, lambda pair: (pair[1].plainest, pair[1].tries, pair[1].is_shrunk)).values():
            while alike:
                cause, group = alike[0]
                conversations = (held for held in (*self.drawn, *self.again) if held.user == group.plainest)
                shown = next(held for held in conversations if cause in held.causes)
                causes = set(shown.causes)
                users = {user for other, item in alike if other in causes for user in item.users}
                count = sum(held.user in users and not causes.isdisjoint(held.causes) for held in self.drawn)
                alike = [(other, item) for other, item in alike if other not in causes]
                update = {"cause": self._cause(group, shown.persona, count), "shrunk": group.is_shrunk}
                yield shown.result.model_copy(update=update)

    def _cause(self, group: Group, persona: Persona, count: int) -> Cause:
        user = group.plainest
        lines = [f"# A user of the crowd {one_line(self._crowd.name)!r}."]
        if user.has("no"):
            lines.append(f"# It fails {AFTER_A_NO}.")
        text = redactor()("\n".join([*lines, persona.as_yaml()]))
        stem = re.sub(r"\W+", "-", f"{self._crowd.name[:30]} {redactor()(str(user))}".lower())[:70].strip("-")
        name = f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.yaml"
        return Cause(
            users=count,
            of=len(self.drawn),
            variations=list(map(str, user.variations)),
            persona=text,
            file=save_scratch(Path("personas", name), text).as_posix(),
            failures=group.failures,
            tries=group.tries,
        )

    def _unsettled(self) -> Iterator[Result]:
        """One result for each error and each doubt, from the plainest user who had it."""
        results = [held.result for held in self.drawn]
        doubted = (doubt for result in results for doubt in result.doubts if doubt.id in _OF_THE_WHOLE_CROWD)
        raised = Counter(doubt.message for doubt in doubted)
        rare = {message for message, count in raised.items() if count < len(results)}
        alike: dict[Hashable, list[Held]] = defaultdict(list)
        for held in self.drawn:
            ids = {doubt.message: doubt.id for doubt in held.result.doubts}
            reasons = [ids.get(reason, "error") for reason in held.result.reasons if reason not in rare]
            if reasons and not held.result.violations:
                alike[tuple(dict.fromkeys(reasons))].append(held)
        for group in alike.values():
            held = min(group, key=lambda held: len(held.user.variations))
            cause = Cause(users=len(group), of=len(results), variations=list(map(str, held.user.variations)))
            reasons = [reason for reason in held.result.reasons if reason not in rare]
            doubts = [doubt for doubt in held.result.doubts if doubt.message not in rare]
            yield held.result.model_copy(update={"cause": cause, "reasons": reasons, "doubts": doubts})

    def _add_totals(self, first: Result, drawn: Sequence[Result]) -> None:
        everything, target = [*drawn, *(held.result for held in self.again)], self._plan.target
        first.gates = add_up((gate for result in drawn for gate in result.gates), target.gates)
        first.tokens = dict(sum((Counter(result.tokens) for result in everything), Counter[str]()))
        first.calls = dict(sum((Counter(result.calls) for result in everything), Counter[str]()))
        first.unasked = sorted({tool for result in everything for tool in result.unasked})
        hosts = grouped((pair for result in everything for pair in result.hosts.items()), lambda pair: pair[0])
        first.hosts = {tool: sorted({host for _, some in pairs for host in some}) for tool, pairs in hosts.items()}
        metrics = grouped((pair for result in drawn for pair in result.metrics.items()), lambda pair: pair[0])
        first.metrics = {name: sum(value for _, value in pairs) / len(pairs) for name, pairs in metrics.items()}
        plainest = [held.result for held in sorted(self.drawn, key=lambda held: len(held.user.variations))]
        warnings = (item.with_conversation(result.events) for result in plainest for item in result.warnings)
        first.warnings = [alike[0] for alike in grouped(warnings, way_of).values()]
        first.crowd = self._figures()
        _, notes = sort_out(list(self._notes(first.crowd)), target.ignore)
        for result in everything:
            notes |= result.note_ids
        first.notes, first.note_ids = list(notes), notes

    def _notes(self, figures: CrowdFigures) -> Iterator[Remark]:
        if left_out := self._population.left_out:
            named = "; ".join(str(user) or "are another persona" for user in left_out[:_MOST_NAMED])
            yield remark("crowd-too-small", count=len(left_out), named=named, users=self._crowd.users + len(left_out))
        drawn = {trait for held in self.drawn for trait in held.persona.traits}
        if unshown := sorted(drawn - {trait for held in self.drawn for trait in held.result.traits}):
            yield remark("crowd-traits-not-shown", traits=", ".join(unshown))
        if untried := {user for groups in self.groups.values() for group in groups for user in group.untried}:
            yield remark("crowd-not-all-shrunk", count=len(untried))
        if figures.goals is None:
            yield remark("crowd-wants-nothing")

    def _figures(self) -> CrowdFigures:
        by_trait: dict[str, list[Result]] = defaultdict(list)
        askings, counts = list(map(_Asking, self._crowd.scenario.personas)), Counter[str]()
        for held in self.drawn:
            traits = [*held.result.traits, "free_text"] if held.persona.prefers == "free_text" else held.result.traits
            for trait in traits or ["no trait"]:
                by_trait[trait].append(held.result)
            counts.update(askings[held.user.base].count(held.persona, held.result.transcript))
        goals_by_trait = {trait: goals_of([result.goal for result in results]) for trait, results in by_trait.items()}
        figures = CrowdFigures(
            users=len(self.drawn),
            goals=goals_of([held.result.goal for held in self.drawn]),
            by_trait={trait: goals for trait, goals in goals_by_trait.items() if goals},
            questions=counts["questions"] / len(self.drawn),
            endings=Counter(held.result.ending for held in self.drawn if held.result.ending),
        )
        if counts["needed"]:
            figures.recall = counts["asked"] / counts["needed"]
            figures.precision = counts["useful"] / (counts["questions"] or 1)
            figures.ask_f1 = float(harmonic_mean([figures.recall, figures.precision]))
        return figures


class _Asking:
    """Counts how well an agent asks. A fact is needed if `wants` names it, and the user has not told it yet."""

    def __init__(self, persona: Persona) -> None:
        self._offline, facts = OfflinePersona(persona), dict(persona.flat_facts())
        named = (text for text in texts_in(persona.wants) if text.startswith("$"))
        self._wanted = set(filter(None, (fact_named(text, facts) for text in named)))
        self._asked_by: dict[tuple[str, ...], set[str] | None] = {}

    def count(self, user: Persona, transcript: Transcript) -> Counter[str]:
        """The `questions` and the `useful` ones, and the facts that were `needed` and `asked` for."""
        values, counts = dict(user.flat_facts()), Counter[str]()
        untold, asked = set(self._wanted), set[str]()
        questions = set(map(id, questions_in(transcript.events)))
        for event in transcript.events:
            if isinstance(event, UserMessage | Answer):
                untold -= {name for name in untold if name in values and has_phrase(event.text, values[name])}
            elif isinstance(event, Asked) and (facts := self._facts_in(event)) is not None:
                if id(event) in questions:
                    counts.update(questions=1, useful=int(bool(facts & untold)))
                asked |= facts & untold
        counts.update(needed=len(asked | untold), asked=len(asked))
        return counts

    def _facts_in(self, question: Asked) -> set[str] | None:
        """None for a sign-off or a go-ahead, which ask for no fact."""
        if (key := (question.text, *question.options)) not in self._asked_by:
            facts = {fact.name for fact in self._offline.recall(Question(question.text, question.options))[1]}
            requests = requests_in(question.text)
            is_no_question = is_sign_off(question.text) or (bool(requests) and all(map(is_go_ahead, requests)))
            self._asked_by[key] = None if is_no_question else facts
        return self._asked_by[key]
