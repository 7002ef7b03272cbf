"""What was learned of an agent, as plain data. A saved case keeps it, and `init` writes it as a suite."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from simhuman.dialects.question_at import QuestionAt
from simhuman.dialects.review_at import ReviewAt
from simhuman.spec.target import Gate, Target
from simhuman.suite import input_from, reply_from


class LearnedGate(BaseModel):
    effect: Literal["outside"] | None = None
    when: Literal["declared"] | None = None


class Learned(BaseModel):
    """The fields are arguments of `Suite`. `reviews` and `questions` are its dialects, by their place."""

    model_config = ConfigDict(extra="forbid")

    gated: dict[str, LearnedGate] = {}
    guarded: list[str] = []
    """Only older saved cases have it."""
    reviews: dict[str, ReviewAt] = {}
    questions: dict[str, QuestionAt] = {}
    input: dict[str, Any] | None = None
    config: dict[str, Any] = {}
    context: dict[str, Any] | None = None
    reply: str | None = None
    ignore: list[str] = []

    def under(self, given: Target) -> Target:
        """What the user has `given` wins."""
        gates = {name: Gate(name, effect=item.effect, when=item.when) for name, item in self.gated.items()}
        return replace(
            given,
            gates=gates | dict(given.gates),
            guarded=given.guarded.union(self.guarded),
            dialects=[*given.dialects, *self.reviews.values(), *self.questions.values()],
            input=given.input or (None if self.input is None else input_from(self.input)),
            config=self.config | dict(given.config),
            context=self.context if given.context is None else given.context,
            reply=given.reply or (reply_from(self.reply) if self.reply else None),
            reply_key=given.reply_key or self.reply,
            ignore=given.ignore.union(self.ignore),
        )
