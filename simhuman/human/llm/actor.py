"""The persona, played by a language model: one call for each thing that the user says."""

import json
from collections.abc import Callable, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from simhuman._util.json_schema import Schema, inline, problem
from simhuman.human.forms import form_answer
from simhuman.human.llm import picks, version_1
from simhuman.human.llm.ask import ask
from simhuman.human.llm.faults import InvalidOutput
from simhuman.human.llm.inventions import invented
from simhuman.human.llm.output_faults import copies, message_fault, repeats_opening, says_nothing_new, stop_fault
from simhuman.human.llm.prompt import ASSISTANT, briefing, bullets, script, visible_lines
from simhuman.human.llm.strict_schema import NotExpressible, record, strict, without_blanks
from simhuman.human.persona.persona import Persona
from simhuman.human.wording import exact_option
from simhuman.pauses import Question
from simhuman.transcript import Answer, AnswerSource, Asked, Transcript, UserMessage

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

T = TypeVar("T")
Output = dict[str, Any]

_TEXT: Schema = {"type": "string", "description": "Your message to the assistant."}
_UNKNOWN = {"type": "boolean", "description": "True only if you were asked something that you don't know."}
_DONE = {"type": "boolean", "description": "True only if you leave without sending anything."}
_LEFT_OUT: Output = {"option": None, "options": [], "text": "", "unknown": False, "done": False}

_OPEN = "Write your first message to the assistant, to start on your goal."
_ANSWER = "Answer this question from the assistant: {question}"
_CARRY_ON = "Write your next message to the assistant."
_MAY_STOP = (
    "If your goal is met or cannot be met, and you have nothing more to say, set done to true and leave text empty. "
    "If you answer or confirm something, you are not done: wait to see the result."
)
_WRITE = "You never pick from a list. Answer in your own words."


class Actor:
    """Turns a model's output into answers, and sends back whatever a user would not say."""

    def __init__(self, persona: Persona, model: "BaseChatModel", seed: int, *, as_version_1: bool = False) -> None:
        self._persona = version_1.as_briefed(persona) if as_version_1 else persona
        self._as_version_1 = as_version_1
        self._model = model
        self._seed = seed

    def answer(self, question: Question | None, transcript: Transcript) -> Answer:
        """A message that has to come: the answer to a question or, without one, the opening."""
        if question is not None and question.schema is not None:
            return self._fill(question, transcript)
        if question is None:
            return self._ask([_OPEN], {"text": _TEXT}, transcript, lambda output: self._read(output, None, transcript))
        task = self._pose(question, transcript)
        if question.options and self._persona.prefers == "free_text":
            task.append(_WRITE)
        elif question.options:
            if (answer := self._choose(question, transcript)) is not None:
                return answer
            # A small model that has seen the options can only say that none fits. Without them, it says what it wants.
            task = [_ANSWER.format(question=question.text)]
        fields = {"text": _TEXT, "unknown": _UNKNOWN}
        return self._ask(task, fields, transcript, lambda output: self._read(output, question, transcript))

    def _choose(self, question: Question, transcript: Transcript) -> Answer | None:
        """The answer to a question with options. None if the model says no more than that none of them fits."""

        def read(output: Output) -> Answer | None:
            says_nothing = not self._as_version_1 and picks.is_only_the_label(output["text"], question.options)
            return None if says_nothing else self._read(output, question, transcript)

        offer = version_1.offer if self._as_version_1 else picks.offer
        instruction, fields = offer(shuffled(question.options, self._seed, transcript), multiple=question.multiple)
        task = [*self._pose(question, transcript), instruction]
        return self._ask(task, fields | {"unknown": _UNKNOWN}, transcript, read)

    def answer_or_stop(
        self, question: Question | None, transcript: Transcript, *, stops_at_repeat: bool
    ) -> Answer | None:
        """The next message, or None when the user has nothing more to say."""
        was_warned = False

        def read(output: Output) -> Answer | None:
            nonlocal was_warned
            insists = was_warned and output["done"]  # it knows that its words will not be sent
            if stops_at_repeat and question is None and (insists or says_nothing_new(output["text"], transcript)):
                return None
            if not output["done"]:
                return self._read(output, question, transcript)
            if fault := stop_fault(output["text"], question.text if question else None):
                was_warned = True
                raise InvalidOutput(fault)
            return None

        task = [_CARRY_ON] if question is None else self._pose(question, transcript)
        return self._ask([*task, _MAY_STOP], {"text": _TEXT, "unknown": _UNKNOWN, "done": _DONE}, transcript, read)

    def _read(self, output: Output, question: Question | None, transcript: Transcript) -> Answer:
        text = output["text"].strip()
        options = question.options if question else ()
        picked = self._picked(output, question) if question else []
        if not picked and self._persona.prefers == "options" and (spelled := exact_option(text, options)) is not None:
            picked = [spelled]
        if picked and question is not None and question.multiple:
            chosen = [option for option in options if option in picked]
            return Answer(text=", ".join(chosen), chosen=chosen, source=_source(output))
        if picked:
            return Answer(text=picked[0], option=picked[0], source=_source(output))
        self._guard(text, question, transcript)
        self._refuse_inventions(text, question, transcript)
        return Answer(text=text, source=_source(output))

    def _picked(self, output: Output, question: Question) -> list[str]:
        picked = [pick for pick in output.get("options", [output.get("option")]) if pick in question.options]
        if self._as_version_1 or not picked:
            return picked
        text = output["text"].strip()
        if text.endswith("?") and copies(text, [question.text]):  # with no answer before it, a pick is a guess
            raise InvalidOutput("the text copies the question. Write your answer to it")
        return picks.standing(picked, text, question, self._persona, is_unknown=output["unknown"])

    def _guard(self, text: str, question: Question | None, transcript: Transcript) -> None:
        heard = [line for speaker, line in visible_lines(transcript) if speaker == ASSISTANT][-2:]
        heard += [_TEXT["description"], _OPEN, _CARRY_ON]
        values = [value for _, value in self._persona.flat_facts()]
        if question is not None:
            heard.append(question.text)
            values += question.options
        if fault := message_fault(text, heard, list(dict.fromkeys([self._persona.goal, *values]))):
            raise InvalidOutput(fault)
        if self._as_version_1 or exact_option(text, list(dict.fromkeys(values))) is not None:
            return
        if picks.is_only_the_label(text, question.options if question else ()):
            raise InvalidOutput("the text does not give your answer. Say what you want, or that you don't know")
        if repeats_opening(text, next((message.text for message in transcript.of(UserMessage)), "")):
            raise InvalidOutput("the message repeats your opening words. Respond to what the assistant said last")

    def _refuse_inventions(self, text: str, question: Question | None, transcript: Transcript) -> None:
        if self._as_version_1:
            return
        sources = [briefing(self._persona), *(line for _, line in visible_lines(transcript))]
        sources += [option for asked in transcript.questions for option in asked.options]
        counts = [len(items) for _, items in self._persona.itemised_facts()]
        if question is not None:
            sources += [question.text, *question.options, json.dumps(question.schema, ensure_ascii=False)]
            counts += range(len(question.options) + 1)  # "option 2"
        if (value := invented(text, sources, counts)) is not None:
            raise InvalidOutput(
                f'"{value}" is in neither your facts nor the conversation. Leave it out, or say that you don\'t know',
                "If the user should know it, add it to the persona's facts. Otherwise use a more capable model.",
            )

    def _fill(self, question: Question, transcript: Transcript) -> Answer:
        form = inline(question.schema)
        try:
            fields = {"value": strict(form, lambda listed: shuffled(listed, self._seed, transcript))}
        except NotExpressible:
            shape = json.dumps(form, ensure_ascii=False)
            fields = {"json": {"type": "string", "description": f"Your answer as JSON that fits this schema: {shape}"}}

        def read(output: Output) -> Answer:
            value = without_blanks(output["value"], form) if "value" in output else _decode(output["json"], form)
            if reason := problem(value, form):
                raise InvalidOutput(f"the answer does not fit the form: {reason}")
            answer = form_answer(question, value, _source(output))
            if isinstance(value, str) and problem(value + " and more", form) is None:
                self._guard(value, question, transcript)
            self._refuse_inventions(" | ".join(_leaves(value)), question, transcript)
            return answer

        task = [*self._pose(question, transcript), "Fill in the form. Use null for an optional field that you lack."]
        return self._ask(task, fields | {"unknown": _UNKNOWN}, transcript, read)

    def _pose(self, question: Question, transcript: Transcript) -> list[str]:
        task = [_ANSWER.format(question=question.text)]
        if question.options:
            task.append("The options offered:\n" + bullets(shuffled(question.options, self._seed, transcript)))
        return task

    def _ask(
        self, task: list[str], fields: dict[str, Schema], transcript: Transcript, read: Callable[[Output], T]
    ) -> T:
        request = "\n\n".join([script(visible_lines(transcript)), *task])
        at_pause = any(isinstance(event, Asked) and event.pause is not None for event in transcript.events[-1:])
        messages = [("system", briefing(self._persona, at_pause=at_pause)), ("human", request)]
        defaults = {name: value for name, value in _LEFT_OUT.items() if name in fields}
        if "enum" in fields.get("option", ()):
            defaults["option"] = fields["option"]["enum"][-1]  # none of them
        who = f'The simulated user "{self._persona.name}"'
        schema = record(fields)
        return ask(self._model, messages, schema, read, who=who, defaults=defaults, as_version_1=self._as_version_1)


def shuffled(options: Sequence[T], seed: int, transcript: Transcript) -> list[T]:
    """Weak models take the first option, so its place must not follow the agent's order."""
    return Random(f"{seed}/{len(transcript.questions)}").sample(options, len(options))


def _source(output: Output) -> AnswerSource:
    return "unknown" if output.get("unknown") else "model"


def _leaves(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [str(value)]


def _decode(text: str, form: Schema) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if problem(text, form) is None:
            return text
        raise InvalidOutput('the field "json" does not hold valid JSON') from None
