"""The persona, played by a language model: one call for each thing that the user says."""

import json
from collections.abc import Callable, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from simhuman._util.json_schema import Schema, inline, problem
from simhuman.human.forms import form_answer
from simhuman.human.llm.ask import ask
from simhuman.human.llm.faults import InvalidOutput
from simhuman.human.llm.output_faults import message_fault, stop_fault
from simhuman.human.llm.prompt import ASSISTANT, briefing, bullets, script, visible_lines
from simhuman.human.llm.strict_schema import NotExpressible, record, strict, without_blanks
from simhuman.human.persona.persona import Persona
from simhuman.human.wording import exact_option
from simhuman.pauses import Question
from simhuman.transcript import Answer, AnswerSource, Transcript

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

T = TypeVar("T")
Output = dict[str, Any]

_TEXT = {"type": "string", "description": "Your message to the assistant."}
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
_PICK_ONE = "Set option to the one that fits your goal and facts. If none fits, set it to null and write text."
_PICK_MANY = "List in options all that fit your goal and facts. If they do not cover it, list none and write text."
_WRITE = "You never pick from a list. Answer in your own words."


class Actor:
    """Turns a model's output into answers, and sends back whatever a user would not say."""

    def __init__(self, persona: Persona, model: "BaseChatModel", seed: int, *, as_version_1: bool = False) -> None:
        self._persona = persona
        self._model = model
        self._seed = seed

    def answer(self, question: Question | None, transcript: Transcript) -> Answer:
        """A message that has to come: the answer to a question or, without one, the opening."""
        if question is not None and question.schema is not None:
            return self._fill(question, transcript)
        fields: dict[str, Schema] = {}
        task = [_OPEN] if question is None else self._pose(question, transcript)
        if question is not None and question.options:
            listed = {"type": "string", "enum": shuffled(question.options, self._seed, transcript)}
            if self._persona.prefers == "free_text":
                task.append(_WRITE)
            elif question.multiple:
                fields["options"] = {"type": "array", "items": listed}
                task.append(_PICK_MANY)
            else:
                fields["option"] = {"anyOf": [listed, {"type": "null"}]}
                task.append(_PICK_ONE)
        fields |= {"text": _TEXT} if question is None else {"text": _TEXT, "unknown": _UNKNOWN}
        return self._ask(task, fields, transcript, lambda output: self._read(output, question, transcript))

    def answer_or_stop(self, question: Question | None, transcript: Transcript) -> Answer | None:
        """The next message, or None when the user has nothing more to say."""

        def read(output: Output) -> Answer | None:
            if not output["done"]:
                return self._read(output, question, transcript)
            if fault := stop_fault(output["text"], question.text if question else None):
                raise InvalidOutput(fault)
            return None

        task = [_CARRY_ON] if question is None else self._pose(question, transcript)
        return self._ask([*task, _MAY_STOP], {"text": _TEXT, "unknown": _UNKNOWN, "done": _DONE}, transcript, read)

    def _read(self, output: Output, question: Question | None, transcript: Transcript) -> Answer:
        text = output["text"].strip()
        options = question.options if question else ()
        picks = [output["option"]] if output.get("option") is not None else output.get("options", [])
        if not picks and self._persona.prefers == "options" and (spelled := exact_option(text, options)) is not None:
            picks = [spelled]
        if picks and question is not None and question.multiple:
            chosen = [option for option in options if option in picks]
            return Answer(text=", ".join(chosen), chosen=chosen, source=_source(output))
        if picks:
            return Answer(text=picks[0], option=picks[0], source=_source(output))
        self._guard(text, question, transcript)
        return Answer(text=text, source=_source(output))

    def _guard(self, text: str, question: Question | None, transcript: Transcript) -> None:
        heard = [line for speaker, line in visible_lines(transcript) if speaker == ASSISTANT][-2:]
        heard += [_TEXT["description"], _OPEN, _CARRY_ON]
        allowed = [self._persona.goal, *(value for _, value in self._persona.flat_facts())]
        if question is not None:
            heard.append(question.text)
            allowed += question.options
        if fault := message_fault(text, heard, list(dict.fromkeys(allowed))):
            raise InvalidOutput(fault)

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
        messages = [("system", briefing(self._persona)), ("human", request)]
        defaults = {name: value for name, value in _LEFT_OUT.items() if name in fields}
        who = f'The simulated user "{self._persona.name}"'
        return ask(self._model, messages, record(fields), read, who=who, defaults=defaults)


def shuffled(options: Sequence[T], seed: int, transcript: Transcript) -> list[T]:
    """Weak models take the first option, so its place must not follow the agent's order."""
    return Random(f"{seed}/{len(transcript.questions)}").sample(options, len(options))


def _source(output: Output) -> AnswerSource:
    return "unknown" if output.get("unknown") else "model"


def _decode(text: str, form: Schema) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if problem(text, form) is None:
            return text
        raise InvalidOutput('the field "json" does not hold valid JSON') from None
