"""Counts how well an agent asks: for all that it needs, and for nothing else."""

from collections import Counter

from simhuman._util.json_data import texts_in
from simhuman._util.phrases import has_phrase
from simhuman.human.offline import OfflinePersona
from simhuman.human.persona import Persona
from simhuman.human.persona_wants import fact_named
from simhuman.human.requests import is_go_ahead, is_sign_off, requests_in
from simhuman.pauses import Question
from simhuman.reports.figures import questions_in
from simhuman.transcript import Answer, Asked, Transcript, UserMessage


class Asking:
    """A fact is needed if `wants` names it, and the user has not told it yet."""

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
