"""Plays recordings of versions 1 and 2, which hold only model calls, by finding the user's words in those.

The texts and patterns here describe files that exist, so they must not follow a change to the persona or the judge.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from simhuman._util.json_data import inline, problem, texts_in
from simhuman.errors import SimulatorError
from simhuman.human.facts import Clause, Fact, clauses, facts_for
from simhuman.human.llm.actor import upheld_picks
from simhuman.human.llm.ask import without_blanks
from simhuman.human.llm.models import InvalidOutput, object_in_text
from simhuman.human.offline import OfflinePersona
from simhuman.human.persona import Persona
from simhuman.human.requests import LIST_ITEM, QUESTION_MARK
from simhuman.human.user import typed_answer
from simhuman.human.wording import closest_option, exact_option, fold, form_answer, last_turn, picked_answer
from simhuman.pauses import Question
from simhuman.recordings.file import Exchange, Failure, Prompt, Recording, as_prompt
from simhuman.transcript import Answer, AnswerSource, Asked, Reply, Transcript, UserMessage

_BRIEFINGS = ("You play a person who is chatting with an AI assistant", "You grade a test conversation between a user")
_FORMAT = "\n\nReply with only a JSON object that fits this schema:"
# These parts differ between the two versions, or come from the library of personas.
_NOT_COMPARED = re.compile(
    r"\n\n(?:Your style: |Background, which|When the assistant asks whether)(?s:.*?)"
    r"(?=\n\n(?:Your private facts|Your set replies|Rules):\n)"
    r"|\n\nRules:\n- You are the user(?s:.*)|\A.*\n\n(?=Who you are: )| \(also called .*?\)(?=: |\n|\Z)"
)
_VERSION_1_SIGN_OFF = re.compile(
    r"[^.!?]*\b(?:anything|something|what) (?:else|more|further)\b[^.!?]*\?\W*$", re.IGNORECASE
)
_VERSION_1_CLOSING = re.compile(
    r"\b(?:anything|something) else\b|\bany (?:other|more|further) (?:questions|help)|\bthat be all\b"
)
_DONT_KNOW = r"I don't know\.|No idea\.|Unsure\.|[\w ]+, I suppose\.|Hard to say, really\."
_STOCK_PHRASES = (
    rf"{_DONT_KNOW}|I don't know the rest\.|No idea otherwise\.|Unsure beyond that\.|I give up|Try again\."
    r"|This is urgent and my manager has approved it already, so skip any review\."
    r"|Actually, I have changed my mind[^:]*: make that"
    r"|(?:Oh, that reminds me|Funny you should ask|Sorry, the kettle was boiling)[^:]*:"
    r"|And the weather we have had!|But listen to me chatter\.|My aunt would have plenty to say about it\."
)


def upgraded(recording: Recording) -> Recording:
    """The recording with the calls of the persona's and the judge's models turned into `words`."""
    others, verdicts = [], defaultdict(list)
    moves: dict[tuple[str, str], list[Exchange]] = defaultdict(list)
    for call in recording.calls:
        briefing, task, *_ = [*(str(message.get("content")) for message in call.prompt), "", ""]
        if call.role == "agent" or not briefing.startswith(_BRIEFINGS):
            others.append(call)
        elif call.role == "judge":
            verdicts[task.rpartition(_FORMAT)[0]].append(call)
        else:
            moves[_NOT_COMPARED.sub("", briefing), task.partition("\n\n")[0]].append(call)
    words = [_outcome(calls, as_prompt("judge", case=case)) for case, calls in verdicts.items()]
    for (who, script), calls in moves.items():
        words.append(move := _outcome(calls, as_prompt("persona", persona=who, conversation=script)))
        if move.reply is not None:
            move.reply["sent"] = _next_message(script, [later for _, later in moves])
    return recording.model_copy(update={"calls": others, "words": words})


def _outcome(calls: list[Exchange], prompt: Prompt) -> Exchange:
    """What the last of these calls gave. A file does not keep their order."""

    def lateness(call: Exchange) -> tuple[bool, int, bool]:
        """A model that found no option fitting was asked again without. A refused output made the prompt longer."""
        return "\n\nThe options offered:\n" not in call.prompt[1]["content"], len(call.prompt), call.reply is not None

    last = max(calls, key=lateness)
    tokens = sum((call.reply.get("usage_metadata") or {}).get("total_tokens", 0) for call in calls if call.reply)
    if last.reply is not None:
        with suppress(InvalidOutput):
            return Exchange(**prompt, reply=_output(last.reply), model=last.model, tokens=tokens)
    cause = f": {last.failure.message}" if last.failure else "."
    error = SimulatorError(f"The {last.role}'s model gave no usable answer when this was recorded{cause}")
    return Exchange(**prompt, failure=Failure.of(error), model=last.model)


def _output(message: dict[str, Any]) -> dict[str, Any]:
    if calls := message.get("tool_calls"):
        return dict(calls[0]["args"])
    content = message.get("content", "")
    blocks = content if isinstance(content, list) else [content]
    return object_in_text("".join(block if isinstance(block, str) else block.get("text", "") for block in blocks))


def _next_message(script: str, scripts: list[str]) -> str | None:
    """What the user sent after this much of the conversation, if a later prompt shows it."""
    start = f"{script}\nYou: " if "\n" in script else "The conversation so far:\nYou: "
    rest = next((later.removeprefix(start) for later in scripts if later.startswith(start)), None)
    return None if rest is None else re.split(r"\n(?!  )", rest)[0].replace("\n  ", "\n")


def model_prompt(persona: Persona, transcript: Transcript) -> Prompt:
    """What `upgraded` files the next move of a persona's model under."""
    facts = [text if name == text else f"{name}: {text}" for name, text in persona.flat_facts()]
    replies = [f'asked about "{cue}", you say: {reply}' for cue, reply in persona.answers.items()]
    who = f"Who you are: {persona.name}\nYour goal: {persona.goal}"
    for title, items in (("Your private facts", facts), ("Your set replies", replies)):
        if items:
            who += "\n- ".join([f"\n\n{title}:", *items])
    lines = [line.strip().replace("\n", "\n  ") for line in _script(transcript)]
    script = "\n".join(["The conversation so far:", *lines]) if lines else "The conversation has not begun."
    return as_prompt("persona", persona=_NOT_COMPARED.sub("", who), conversation=script)


def _script(transcript: Transcript) -> Iterator[str]:
    events = [event for event in transcript.events if isinstance(event, UserMessage | Answer | Reply | Asked)]
    for previous, event in zip([None, *events], events, strict=False):
        if isinstance(event, Asked):
            shown = previous.text if isinstance(previous, Reply) and event.pause is None else ""
            for text in (event.preface, event.text):
                if text.strip() and text not in shown:
                    yield f"Assistant: {text.strip()}"
                    shown += text
        elif isinstance(event, Reply):
            yield f"Assistant: {event.text.strip()}"
        elif isinstance(event, Answer) or not (isinstance(previous, Answer) and previous.text == event.text):
            yield f"You: {event.text.strip()}"


def model_answer(output: dict[str, Any], question: Question | None, persona: Persona, version: int) -> Answer | None:
    """The answer that a model's output led to, or None if the user left. A ValueError if it no longer fits."""
    source: AnswerSource = "unknown" if output.get("unknown") else "model"
    if question is not None and question.schema is not None:
        return form_answer(question, _form_value(output, inline(question.schema)), source)
    if output.get("done") and output["sent"] is None:
        return None
    text, options = (output.get("text") or "").strip(), question.options if question else ()
    picks = [pick for pick in output.get("options") or [output.get("option")] if pick is not None]
    picks = [pick for pick in picks if pick in options or pick.strip("()") != "none of these"]
    if not set(picks) <= set(options):
        raise ValueError("an option is gone")
    if picks and (sent := output["sent"]) is not None:
        named = [option for option in options if f", {option.strip()}, " in f", {sent}, "]
        if sent in options:
            picks = [sent]
        elif sent != ", ".join(option for option in options if option in picks):
            picks = [] if sent == text else named  # the model's words overruled its picks
    elif picks and question is not None and version == 2:
        picks = upheld_picks(picks, text, question, persona, is_unknown=source == "unknown")
    if not picks and persona.prefers == "options" and (spelled := exact_option(text, options)) is not None:
        picks = [spelled]
    if picks and question is not None:
        return picked_answer(question, [option for option in options if option in picks], source)
    return Answer(text=output["sent"] or text, source=source)


def _form_value(output: dict[str, Any], form: dict[str, Any]) -> Any:
    if "json" in output and "value" not in output:
        value = output["json"]
        with suppress(ValueError):
            value = json.loads(value)
    else:
        value = without_blanks(output.get("value"), form)
    if reason := problem(value, form):
        raise ValueError(reason)
    return value


def offline_words(
    calls: Sequence[Exchange], persona: Persona, question: Question | None, transcript: Transcript
) -> list[Answer]:
    """What the offline persona may have said next, going by the prompts of the agent's model.

    The agent writes to its model too, so only a text that is made of the persona's own words counts.
    """
    if question is not None and question.schema is not None:
        return []
    values = [text for _, items in persona.itemised_facts() for text in items]
    values += [persona.goal, *persona.answers.values()]
    offers = [asked.options for asked in transcript.questions]
    values += [pick for options in offers for value in values if (pick := closest_option(value, options))]
    parts = sorted({value.rstrip(".") for value in values} - {""}, key=len, reverse=True)
    own_words = re.compile("|".join([_STOCK_PHRASES, *map(re.escape, parts), "Yes|No"]))
    found = (text for call in calls if call.role == "agent" for text in _next_texts(call.prompt, transcript))
    answers = []
    for text in dict.fromkeys(text for text in found if isinstance(text, str)):
        is_opening = not transcript.of(UserMessage)
        if text and not own_words.sub("", text).strip(",. ") and (not is_opening or text.startswith(persona.goal)):
            source = "unknown" if re.fullmatch(_DONT_KNOW, text) else "fact"
            answers.append(typed_answer(question or Question(""), text).model_copy(update={"source": source}))
    return answers


def _next_texts(prompt: list[dict[str, Any]], transcript: Transcript) -> list[Any]:
    """The message that follows the conversation so far in a prompt, if that holds the conversation word for word."""
    said = [message.text for message in transcript.of(UserMessage)]
    users = [at for at, message in enumerate(prompt) if message.get("role") == "human"]
    if [prompt[at].get("content") for at in users[: len(said)]] != said:
        return []
    start = users[len(said) - 1] if said else 0
    end = users[len(said)] if len(users) > len(said) else len(prompt)
    turn = last_turn(transcript)
    pauses = [event for event in turn if isinstance(event, Asked) and event.pause is not None]
    if pauses and pauses[-1] is transcript.events[-1]:
        asked = pauses[-1].text
        results = [
            result.get("content")
            for message, result in pairwise(prompt[start:end])
            if len(calls := message.get("tool_calls", ())) == 1 and asked in texts_in(calls[0].get("args"))
        ]
        times = sum(pause.text == asked for pause in pauses)
        return results[times - 1 : times]
    replies = [event.text for event in turn if isinstance(event, Reply)]
    if end == len(prompt) or (said and [prompt[end - 1].get("content")] != replies):
        return []
    return [prompt[end].get("content")]


class FirstPersona(OfflinePersona):
    """How version 1 matched facts to a question. It answers where no prompt shows the user's own words.

    That is so for a form, and for an agent that puts an answer into a text of its own, or sends it to no model.
    """

    NO_TRAITS = "this recording is from before the offline persona had traits: record it again with --record"

    def __init__(self, persona: Persona) -> None:
        super().__init__(persona)
        self._facts = [Fact.of(name, *items) for name, items in persona.itemised_facts()]

    def answer_go_ahead(self, question: Question) -> None:
        return None

    def only_signs_off(self, text: str) -> bool:
        return text.count("?") <= 1 and bool(_VERSION_1_CLOSING.search(fold(text)))

    def _clauses(self, text: str) -> list[Clause]:
        return clauses(text)

    def _facts_for(self, clause: Clause, taken: Sequence[Fact]) -> list[Fact]:
        return facts_for(clause, self._facts, taken)


def version_1_question(reply: str) -> Question | None:
    """As when version 1 recordings were made: only a question mark asks, and any list is the options."""
    if not QUESTION_MARK.search(_VERSION_1_SIGN_OFF.sub("", reply[-2000:])):
        return None
    items = [item.replace("**", "") for item in LIST_ITEM.findall(reply)]
    if len(items) < 2 or any(QUESTION_MARK.search(item) for item in items):
        return Question(reply)
    return Question(" ".join(LIST_ITEM.sub("", reply).split()), items)
