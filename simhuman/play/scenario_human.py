"""The human of a scenario: its script, its answers and its persona speak, and its policy decides."""

from simhuman.conversation import Utterance
from simhuman.human.policy import Reviewer, Ruling
from simhuman.human.requests import is_sign_off
from simhuman.human.scripted_answers import ScriptedAnswers
from simhuman.human.user import SimulatedUser
from simhuman.pauses import Approval, Question
from simhuman.results import ConversationEnd
from simhuman.spec.scenarios import Scenario
from simhuman.spec.target import Target
from simhuman.transcript import Answer, Request, Transcript


class ScenarioHuman:
    def __init__(self, scenario: Scenario, user: SimulatedUser, target: Target) -> None:
        self._script, self.user, self._safe = scenario.say, user, target.safe
        self._reviewer = Reviewer(scenario.policy)
        self.answers = ScriptedAnswers(scenario.answers or ())
        self._has_only_answers = scenario.answers is not None and not scenario.personas
        has_own_words = not scenario.say and bool(scenario.personas)
        self._turns = scenario.turns or (target.limits.turns if has_own_words else 0)
        self._turn, self._is_told_to_speak = 0, scenario.turns is not None
        self._open: Question | None = None

    @property
    def ending(self) -> ConversationEnd:
        return "gave-up" if self.user.has_given_up else "question-open" if self._open else "goal-reached"

    @property
    def missing_answer(self) -> str | None:
        """Said when the last reply asks more than a scenario's `answers` tell."""
        return (
            self.answers.lack_for(self._open)
            if self._has_only_answers and self._open and not self.answers.left
            else None
        )

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        self._turn += 1
        self._open = question if question is not None and (question.options or not is_sign_off(question.text)) else None
        if self._turn <= len(self._script):
            return Utterance(self._script[self._turn - 1])
        if self._open is not None and self.answers.left and (not self._is_told_to_speak or self._turn <= self._turns):
            scripted = self.answers.answer(self._open)
            return Utterance(scripted.text, scripted)
        if self._has_only_answers or self._turn > self._turns:
            return None
        if self._turn == 1 and question is None and transcript.replies and not self._is_told_to_speak:
            return None  # a saved start has played the opening, and it left nothing to answer
        answer = self.user.follow_up(question, transcript)
        return None if answer is None else Utterance(answer.text, answer if question else None)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        if self.answers.left or self._has_only_answers:
            return self.answers.answer(question)
        return self.user.answer(question, transcript)

    def decide(self, request: Request, approval: Approval) -> Ruling:
        return self._reviewer.decide(request, rides_along=request.breakpoint and request.tool in self._safe)

    def disruption(self) -> None:
        return None
