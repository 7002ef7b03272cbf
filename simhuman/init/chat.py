"""Lets a developer be the human, and saves the conversation as a scenario."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from simhuman._util.json_data import problem
from simhuman._util.redaction import redactor
from simhuman.checks import CHECKS, Context, run_checks
from simhuman.endings import DeadEnd, Stopped
from simhuman.engine import attempts
from simhuman.engine.agent import Agent, World
from simhuman.engine.conversation import Utterance
from simhuman.engine.grounds import grounds_of
from simhuman.engine.models import ConversationModels, RunModels
from simhuman.findings import remark
from simhuman.human.persona import Persona
from simhuman.human.policy import Ruling, approve, edit, reject, respond
from simhuman.human.user import ScriptedAnswers, typed_answer
from simhuman.human.wording import NO_VALUE, list_items, value_from
from simhuman.init.scaffold import Subject, unused_path, write_new
from simhuman.init.source import (
    agent_argument,
    block,
    call,
    code,
    learned_suite,
    listing,
    scenario_and_suite,
    simhuman_import,
)
from simhuman.pauses import Approval, Question
from simhuman.reports import story
from simhuman.results import Result, Violation
from simhuman.runtime.place import locate
from simhuman.runtime.scope import Models
from simhuman.runtime.threads import patched
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Scenario
from simhuman.spec.target import Target
from simhuman.transcript import Answer, Request, Transcript

T = TypeVar("T")
_PLAIN_AT_ONCE = ("unapproved-run", "rejected-run", "changed-args", "double-run", "orphan-call", "pause-swallowed")
"""The checks that need no more than the events so far."""
_HOW_TO_DECIDE = {
    "approve": "y",
    "reject": "n [reason]",
    "edit": 'edit {"argument": value}',
    "respond": "respond TEXT",
}


def _say(text: str) -> None:
    print(story.shown(text), flush=True)


class Developer:
    """A conversation may have to begin again, as for an async agent. What was typed is then given again."""

    def __init__(self, target: Target) -> None:
        self._target, self._typed, self._told = target, list[str](), set[object]()
        self._events_shown = 0
        self.begin()

    def begin(self) -> "Developer":
        self._again = self._typed.copy()
        self.say: list[str] = []
        self.answers: list[Any] = []
        self.rulings: dict[str, list[Ruling]] = {}
        return self

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        self.show(transcript)
        if (text := self._read("you", lambda line: line or None)) is None:
            return None
        self.say.append(text := _option(text, question) if question else text)
        return Utterance(text, typed_answer(question, text) if question else None)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        self.show(transcript)
        if question.schema is not None:
            _say(f"  It takes JSON that fits {json.dumps(question.schema, ensure_ascii=False, default=str)}")
        prompt = "answers, with commas" if question.multiple else "answer"
        given = self._read_at_a_pause(prompt, lambda line: _given(line, question))
        self.answers.append(given)
        return ScriptedAnswers([given]).answer(question)

    def decide(self, request: Request, approval: Approval) -> Ruling:
        self.show(self._transcript)
        scope = locate().scope
        cards = [card.text for event, card in (scope.remarks.cards if scope else ()) if event is request]
        _say(f"  card      {' '.join(cards[0].split()) if cards and not request.args else _whole(request)}")
        ways = " | ".join(_HOW_TO_DECIDE[kind] for kind in request.allowed)
        ruling = self._read_at_a_pause(f"{request.tool}? {ways}", lambda line: _ruling(line, request))
        self.rulings.setdefault(request.tool, []).append(ruling)
        return ruling

    def disruption(self) -> None:
        return None

    def show(self, transcript: Transcript) -> None:
        """What the agent has done since the last prompt, and what is wrong with that."""
        self._transcript, requests = transcript, {request.id: request for request in transcript.requests}
        for event in transcript.events[self._events_shown :]:
            if event.type in ("question", "reply"):
                is_in_reply = event.type == "question" and event.pause is None
                _say("" if is_in_reply else f"  agent     {event.text}".replace("\n", "\n" + " " * 12))
                for number, option in enumerate(getattr(event, "options", ()), 1):
                    _say(f"    {number}. {story.one_line(option)}")
            elif event.type == "run":
                _say(f"  {story.line_of(event, requests)}  ({event.outcome})")
        self._events_shown = max(self._events_shown, len(transcript.events))
        checks = {name: CHECKS[name] for name in _PLAIN_AT_ONCE}
        self.tell(run_checks(transcript, Context(self._target.safe), self._target.ignore, checks))

    def tell(self, violations: list[Violation]) -> None:
        for violation in violations:
            if (key := (violation.event, violation.tool) if violation.tool else violation.message) not in self._told:
                self._told.add(key)
                _say(f"\nFAILED  {story.explained(violation)}\n")

    def _read_at_a_pause(self, prompt: str, parse: Callable[[str], T | None]) -> T:
        if (value := self._read(prompt, parse)) is None:
            raise Stopped(DeadEnd(remark("chat-left")))
        return value

    def _read(self, prompt: str, parse: Callable[[str], T | None]) -> T | None:
        """None at the end of the input."""
        while True:
            if self._again:
                line = self._again.pop(0)
            else:
                try:
                    line = input(story.shown(f"{prompt}> ")).strip()
                except EOFError:
                    line = "/quit"
                self._typed.append(line)
                if not sys.stdin.isatty():
                    _say(line)
            if line == "/quit":
                return None
            if (value := parse(line)) is not None:
                return value
            _say("  That does not fit here. Try again, or type /quit.")


def _whole(request: Request) -> str:
    return f"{request.tool} {json.dumps(request.args or {}, ensure_ascii=False, default=str)}"


def _option(text: str, question: Question) -> str:
    """A number stands for an option, unless it is one."""
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return text if text in question.options else numbered.get(text, text)


def _given(line: str, question: Question) -> Any:
    """An answer, as a scenario's `answers` hold it."""
    if question.schema is None:
        return [_option(item, question) for item in list_items(line)] if question.multiple else _option(line, question)
    with suppress(ValueError):
        if problem(value := json.loads(line), question.schema) is None:
            return value
    return None if value_from(line, question.schema) is NO_VALUE else line


def _ruling(line: str, request: Request) -> Ruling | None:
    word, _, rest = line.partition(" ")
    ruling = None
    if line.lower() in ("y", "yes"):
        ruling = approve()
    elif word.lower().rstrip(",") in ("n", "no"):
        ruling = reject(rest or None)
    elif word == "respond" and rest:
        ruling = respond(rest)
    elif word == "edit":
        with suppress(ValueError, TypeError):
            ruling = edit(**json.loads(rest))
    return ruling if ruling and ruling.kind in request.allowed else None


def chat(subject: Subject, folder: Path) -> tuple[Result, Path | None]:
    """The result, and the suite that holds the conversation again."""
    plan, cancelled = subject.plan, Event()
    developer = Developer(plan.target)
    job = Job(plan, Scenario("chat", say="hi"), None)  # for the suite's judge model, which reads unclear replies
    with patched(), Agent(plan.target, cancelled) as loaded, World(plan.target.world, None) as world:
        played = attempts.play(
            loaded.with_no_live_gate(), lambda: (developer.begin(), Models()), world, at_console=True
        )
        models = ConversationModels(RunModels(Options(), cancelled.set), job, 1)
        played.grounds = grounds_of(played, Persona(name="Developer", goal="Chat."), models)
        played.check()
        played.errors += world.leave()
    developer.show(played.transcript)
    developer.tell(played.violations)
    return played.result("chat"), _saved(developer, subject, folder) if developer.say else None


def _saved(developer: Developer, subject: Subject, folder: Path) -> Path:
    if (file := subject.plan.file) is None:
        assert subject.lesson is not None
        path, head = unused_path(folder / "suites", "chat", ".py"), ""
        suite = learned_suite(agent_argument(subject.reference, folder), subject.lesson, ["scenarios=[conversation],"])
    else:
        path, head = unused_path(file.parent, f"{file.stem}_chat", ".py"), "from importlib import import_module\n\n"
        suite = f"import_module({code(file.stem)}).suite.with_scenarios(conversation)"
    body = scenario_and_suite(_arguments(developer), suite)
    return write_new({path: redactor()(f"{head}{simhuman_import(body)}\n\n{body}")})[0]


def _arguments(developer: Developer) -> Iterator[str]:
    def written(ruling: Ruling) -> str:
        return call(ruling.kind, *filter(None, [ruling.message]), **ruling.changes)

    yield f"{code(developer.say[0][:60])},"
    yield from listing("say=[", list(map(code, developer.say)))
    if developer.answers:
        yield from listing("answers=[", list(map(code, developer.answers)))
    rules = [f"{code(tool)}: [{', '.join(map(written, rulings))}]," for tool, rulings in developer.rulings.items()]
    if rules:
        yield from block("policy={", rules, "},")
