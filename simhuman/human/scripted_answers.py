"""Answers that a scenario spells out in order."""

from collections.abc import Mapping, Sequence
from typing import Any

from simhuman._util.json_data import jsonable
from simhuman._util.json_schema import problem
from simhuman.errors import SimulatorError, UsageError
from simhuman.human.forms import NO_VALUE, form_answer, render, value_from
from simhuman.human.user import typed_answer
from simhuman.pauses import Question
from simhuman.transcript import Answer


def checked_answers(given: Any, subject: str) -> list[Any] | None:
    if given is None:
        return None
    if isinstance(given, Mapping):
        raise UsageError(
            f"{subject} takes a list, in order. To answer by a question's words, use Persona(answers=...)."
        )
    answers = list(given) if isinstance(given, list | tuple) else [given]
    for number, answer in enumerate(answers, 1):
        if not isinstance(answer, str | int | float | list | tuple | Mapping):
            fix = "An answer is text, a number, a list of picks, or a dict for a form."
            raise UsageError(f"{subject}: answer {number} is {answer!r}. {fix}")
    return list(map(jsonable, answers))


class ScriptedAnswers:
    """Hands out one conversation's answers."""

    def __init__(self, answers: Sequence[Any]) -> None:
        self.left, self._count = list(answers), len(answers)

    def answer(self, question: Question) -> Answer:
        if not self.left:
            raise SimulatorError(f"{self.lack_for(question)} Add one, or give the scenario a persona.")
        given = self.left.pop(0)
        if question.schema is not None:
            return self._filled(question, given)
        if question.multiple and isinstance(given, list):
            chosen = [typed_answer(Question("", question.options), render(item)).text for item in given]
            return Answer(text=", ".join(chosen), chosen=chosen, source="fixed")
        return typed_answer(question, render(given))

    def lack_for(self, question: Question) -> str:
        return f'answers= has no answer left for question {self._count + 1}, "{question.text}".'

    def leftovers(self) -> str | None:
        if not self.left:
            return None
        unused = ", ".join(f'"{render(answer)}"' for answer in self.left)
        return f"The agent did not ask for all of answers=, so these were never tested: {unused}."

    def _filled(self, question: Question, given: Any) -> Answer:
        reason = problem(given, question.schema)
        value = given if reason is None else value_from(given, question.schema) if isinstance(given, str) else NO_VALUE
        if value is NO_VALUE:
            number = self._count - len(self.left)
            raise SimulatorError(f'Answer {number} of answers= does not fit the form of "{question.text}": {reason}.')
        return form_answer(question, value, "fixed")
