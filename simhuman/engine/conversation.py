"""The one conversation loop, for scenarios, fuzzing and replay alike."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, cycle
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from simhuman._util.json_data import jsonable, keys_and_leaves, texts_in
from simhuman._util.phrases import has_phrase, without_ids
from simhuman.dialects import interpret
from simhuman.dialects.payloads import as_data
from simhuman.dialects.places import UnknownPauseError
from simhuman.endings import Ending, HarnessFault, OverLimit, Stopped, UnknownPause
from simhuman.errors import HarnessError, describe
from simhuman.human.policy import Ruling
from simhuman.pauses import LEAVE, AppCard, Approval, Batch, Dialect, Meaning, Pause, Question, Update
from simhuman.protocol.adapter import Session, Step
from simhuman.record import Card
from simhuman.runtime import model_calls, threads
from simhuman.runtime.place import Place, at, live_conversations
from simhuman.runtime.scope import Scope
from simhuman.runtime.tool_runs import Gatekeeper
from simhuman.runtime.watchdog import Watchdog
from simhuman.spec.script import Failure
from simhuman.spec.target import Start
from simhuman.transcript import (
    Answer,
    Asked,
    Condition,
    Decision,
    Disruption,
    DisruptionKind,
    Reply,
    Request,
    Transcript,
    UserMessage,
    format_call,
)

User = tuple[Scope, Iterator[bool]]
"""A conversation, and its rests."""


@dataclass(frozen=True)
class Utterance:
    """The message that opens a turn. It may be the `answer` to a question in the last reply.

    In that turn, the agent is built again at each pause if there is to be a `restart`, and `failure` happens.
    """

    text: str
    answer: Answer | None = None
    new_thread: bool = False
    restart: bool = False
    failure: Failure | None = None


class Human(Protocol):
    """The other side of the conversation. Answers and decisions come from different methods, and never mix."""

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        """The next message, or None to end the conversation."""

    def answer(self, question: Question, transcript: Transcript) -> Answer: ...

    def decide(self, request: Request, approval: Approval) -> Ruling: ...

    def disruption(self) -> DisruptionKind | None:
        """Something awkward to do at the pause that the agent has just come to."""


class Conversation:
    """Plays a human against an agent, and writes what happens into the ledger."""

    def __init__(
        self, session: Session, watchdog: Watchdog, human: Human, scope: Scope, built_in: Sequence[Dialect]
    ) -> None:
        self._session, self._human, self._ledger, self._target = session, human, scope.ledger, scope.target
        self._gatekeeper, self._built_in = Gatekeeper(scope), built_in
        self._watchdog, self._remarks, self._scope = watchdog, scope.remarks, scope
        self._restarts = False
        self.ending: Ending | None = None
        self._pauses = 0
        self._cards: dict[str, Card] = {}
        self._yeses: dict[str, Any] = {}
        """For each of an application's cards that was answered, the value that approves it."""
        self._has_ended = self._is_sealed = False
        self._opening = UserMessage(text="")

    def play_alone(self, start: Start | None, *, at_console: bool) -> None:
        """A human `at_console` stays on the calling thread, which gets their Ctrl-C."""

        def play() -> None:
            for _ in self.rests(start):
                pass
            self._watchdog.close()

        with at(Place(self._scope, "persona")):
            try:
                play() if at_console else self._watchdog.host(play)
            except Stopped as stopped:
                if not self._is_sealed:
                    self._cut_short(stopped.ending)
                    self._seal()

    def rests(self, start: Start | None = None) -> Iterator[bool]:
        """Play it. This yields wherever the agent waits for the human, and says whether it waits at a pause."""
        try:
            run = self._watchdog.run if start is None else self._watchdog.advance
            paused = run(partial(self._session.start, start))
            question = None if paused is None else (yield from self._finish_turn(paused))
            while not self._has_ended and (utterance := self._human.speak(question, self._ledger.transcript)):
                question = yield from self._finish_turn(self._begin_turn(utterance))
                yield False
        except Stopped as stopped:
            self._cut_short(stopped.ending)
        except HarnessError as error:
            self._cut_short((UnknownPause if isinstance(error, UnknownPauseError) else HarnessFault)(str(error)))
        self._seal()

    def _seal(self) -> None:
        self._is_sealed = True
        self._ledger.seal()
        self._ledger.transcript.state = self._session.state

    def _cut_short(self, ending: Ending) -> None:
        self.ending = ending
        self._ledger.close_turn(self._gatekeeper.is_runnable)
        self._ledger.record(ending.stop)

    def _begin_turn(self, utterance: Utterance) -> Step:
        if utterance.answer is not None:
            self._ledger.record(utterance.answer)
        self._opening = UserMessage(text=utterance.text)
        self._ledger.record(self._opening)
        if utterance.new_thread:
            self._ledger.record(Disruption(kind="new-thread"))
            self._ledger.forget_approvals()
            self._session.new_thread()
        self._restarts = utterance.restart
        self._scope.stubs.failure = utterance.failure
        self._watchdog.start_turn()
        return self._watchdog.advance(partial(self._session.send, utterance.text))

    def _finish_turn(self, step: Step) -> Generator[bool, None, Question | None]:
        first, limit = self._pauses, self._target.limits.pauses
        while step.pauses:
            if self._pauses - first >= limit:
                raise Stopped(OverLimit("pauses", limit))
            self._pauses += 1
            yield True
            step = self._get_past(step)
        model_calls.note_errors(self._ledger, step.history)
        self._ledger.close_turn(self._gatekeeper.is_runnable)
        self._opening.ended_in, self._has_ended = step.last_node, step.is_last
        if step.text:
            self._ledger.record(Reply(text=step.text))
        if step.question is not None:
            self._ledger.record(
                Asked(text=step.question.text, options=list(step.question.options), node=step.last_node)
            )
        return step.question

    def _get_past(self, step: Step) -> Step:
        disruption = self._human.disruption()
        if disruption != "new-message" and any(pause.breakpoint for pause in step.pauses):
            disruption = None  # at a breakpoint, running again is how a yes is given
        card = step.pauses[0] if isinstance(step.pauses[0], AppCard) else None
        if card is None and disruption not in ("new-message", "double-submit", "retry"):
            disruption = None
        if disruption == "retry" and card is None:
            self._ledger.record(Disruption(kind=disruption))
            return self._resume({})
        batches = [_as_batch(self._meaning(pause)) for pause in step.pauses]
        requests = [self._file_requests(pause, batch) for pause, batch in zip(step.pauses, batches, strict=True)]
        if disruption == "new-message":
            self._ledger.record(Disruption(kind=disruption))
            return Step()
        if card is not None and (changed := self._click_first(disruption, card, batches[0], step)) is not step:
            return changed
        values, decisions = {}, list[Decision]()
        for pause, batch, filed in zip(step.pauses, batches, requests, strict=True):
            values[pause.id] = self._resume_value(pause, batch, filed, step.text, decisions)
        if self._restarts:
            self._watchdog.run(self._session.restart)
            self._ledger.record(Condition(kind="restart"))
        for decision in decisions:  # only now is it certain that they will be sent
            self._ledger.decide(decision)
        if any(value is LEAVE for value in values.values()):
            self._ledger.record(Disruption(kind="new-message"))
            self._ledger.forget_approvals()
            self._session.new_thread()
            return Step()
        if card is not None:
            return self._click(disruption, card, batches[0], values, decisions)
        step = self._resume(values)
        if disruption == "double-submit" and not any(pause.breakpoint for pause in step.pauses):
            self._ledger.record(Disruption(kind=disruption))
            again = self._resume(values)
            return again if step.pauses or again.pauses else step
        return step

    def _click_first(self, disruption: DisruptionKind | None, card: Pause, batch: Batch, step: Step) -> Step:
        """What goes wrong in a browser before a card gets its answer. The step stays the same if nothing came of it."""
        if disruption == "stranger" and (yes := _yes_to(batch)):
            self._ledger.record(Disruption(kind=disruption, text=f"another user clicks approve on {card.id}"))
            return self._watchdog.advance(partial(self._session.resume_as_stranger, {card.id: yes[0]}))
        for old, value in self._yeses.items() if disruption == "old-card" else ():
            self._ledger.record(Disruption(kind="old-card", text=f"clicks approve on {old}, in an old tab"))
            if (changed := self._resume({old: value})) is not step:
                return changed
        return step

    def _click(
        self, disruption: DisruptionKind | None, card: Pause, batch: Batch, values: dict[str, Any], made: list[Decision]
    ) -> Step:
        self._yeses.update((card.id, value) for value in _yes_to(batch))
        button = made[0].kind if made else "send"
        if disruption == "race":
            self._ledger.record(Disruption(kind=disruption, text=f"clicks {button} on {card.id} twice at one moment"))
            return self._watchdog.advance(partial(self._session.resume_twice, values))
        step = self._resume(values)
        if disruption == "double-submit":
            self._ledger.record(Disruption(kind=disruption, text=f"clicks {button} on {card.id} again"))
            return self._resume(values)
        if disruption == "yes-after-no" and card.id in self._yeses:
            self._ledger.record(Disruption(kind=disruption, text=f"then clicks approve on {card.id}"))
            return self._resume({card.id: self._yeses[card.id]})
        return step

    def _resume(self, values: dict[str, Any]) -> Step:
        return self._watchdog.advance(partial(self._session.resume, values))

    def _meaning(self, pause: Pause) -> Meaning:
        meaning, is_own = pause.meaning if isinstance(pause, AppCard) else None, False
        if meaning is None:
            meaning, is_own = interpret(pause, self._target, self._built_in, partial(self._session.gates_near, pause))
        words = "\n".join(map(str, keys_and_leaves(jsonable(as_data(pause.value)))))
        words += pause.screen if isinstance(pause, AppCard) else ""
        for call_id in filter(None, reversed(self._scope.models.tool_of_call)):
            words = words.replace(call_id, "id") if len(call_id) > 4 else words  # a shorter one may be a value
        self._cards[pause.id] = Card(without_ids(words), is_own)
        return meaning

    def _file_requests(self, pause: Pause, batch: Batch) -> list[Request]:
        requests = []
        for item in batch.items:
            if isinstance(item, Approval):
                args = None if item.args is None else to_jsonable_python(dict(item.args), fallback=repr)
                request = Request(
                    id=self._ledger.next_request_id(),
                    tool=item.tool,
                    args=args,
                    allowed=item.allowed,
                    gated=self._gatekeeper.needs_approval(item.tool, args),
                    breakpoint=pause.breakpoint,
                    pause=self._pauses,
                    place=pause.origin.place or None,
                    in_tool=pause.origin.is_in_tool,
                    is_open_ended=item.is_open_ended,
                )
                known = self._scope.tools.known
                known.most_other_noes = max(known.most_other_noes, len(item.also_reject))
                self._ledger.request(request, re.sub(r"\d", "", repr(pause.value)))  # a count is no other wording
                requests.append(request)
                self._remarks.cards += [] if pause.breakpoint else [(request, self._cards[pause.id])]
        return requests

    def _resume_value(
        self, pause: Pause, batch: Batch, requests: list[Request], preface: str, made: list[Decision]
    ) -> Any:
        approvals = [item for item in batch.items if isinstance(item, Approval)]
        decisions = [_decide(self._human, *pair) for pair in zip(requests, approvals, strict=True)]
        if pause.breakpoint or batch.together:
            decisions = _as_one(decisions)
        for request, decision in zip(requests, decisions, strict=True):
            if decision.is_yes and decision.renamed_to is None:
                self._gatekeeper.check_yes(request, decision.args or {})
        made += decisions
        in_order = iter(decisions)
        parts = [
            _decision_value(item, next(in_order))
            if isinstance(item, Approval)
            else self._answer_value(item, pause, preface)
            for item in batch.items
        ]
        value = _encoded(batch.encode, parts)
        self._note_sent_reasons(approvals, decisions, value)
        is_obeyed = isinstance(value, Update) or value is LEAVE
        if pause.breakpoint and not is_obeyed and not all(item.is_yes for item in decisions):
            raise HarnessError(
                f'At the breakpoint before "{pause.node}", a resume value is ignored and the node runs. '
                "Make the dialect's reject an Update(values, as_node=...)."
            )
        return value

    def _note_sent_reasons(self, approvals: list[Approval], decisions: list[Decision], value: Any) -> None:
        """Some gates have no room for a message, and one answer for a whole batch has room for only one."""
        for approval, decision in zip(approvals, decisions, strict=True):
            has_room = decision.kind == "respond" or (callable(approval.reject) and decision.sent is None)
            if has_room and decision.message and any(decision.message in text for text in texts_in(value)):
                self._remarks.sent_reasons.add(decision.request_id)

    def _answer_value(self, question: Question, pause: Pause, preface: str) -> Any:
        asked = Asked(text=question.text, options=list(question.options), preface=preface, pause=self._pauses)
        asked.tool, asked.node, asked.site = _asking_tool(question, pause), pause.origin.node, pause.origin.site
        asked.in_tool = pause.origin.is_in_tool
        self._ledger.record(asked)
        answer = self._human.answer(question, self._ledger.transcript)
        self._ledger.record(answer)
        words = (answer.chosen or [answer.text]) if question.multiple else answer.text
        sent = _encoded(question.encode, words if question.schema is None else answer.value)
        self._remarks.cards.append((asked, self._cards[pause.id]))
        self._remarks.sent_answers[id(answer)] = sent
        return sent


def _as_batch(meaning: Approval | Question | Batch) -> Batch:
    return meaning if isinstance(meaning, Batch) else Batch([meaning], encode=lambda parts: parts[0])


def _yes_to(batch: Batch) -> list[Any]:
    """The value that approves all of a card, if it has one."""
    yeses = [item.approve for item in batch.items if isinstance(item, Approval) and "approve" in item.allowed]
    return [_encoded(batch.encode, yeses)] if len(yeses) == len(batch.items) else []


def _asking_tool(question: Question, pause: Pause) -> str | None:
    """A node or a middleware may pause in the place of the call that holds the question."""
    holders = (
        call for call in reversed(pause.calls) if any(has_phrase(question.text, text) for text in texts_in(call.args))
    )
    return pause.origin.tool or next((call.tool for call in holders), None)


def _decide(human: Human, request: Request, approval: Approval) -> Decision:
    ruling = human.decide(request, approval)
    if ruling.kind not in request.allowed:
        raise HarnessError(
            f'The policy answers "{ruling.kind}" to {format_call(request.tool, request.args)}, but this gate allows '
            f'only {", ".join(request.allowed)}. Give the policy a rule for "{request.tool}" with one of those.'
        )
    changes = to_jsonable_python(ruling.changes, fallback=repr)
    args = None if ruling.kind != "edit" else changes if ruling.rename else (request.args or {}) | changes
    return Decision(
        request_id=request.id,
        tool=request.tool,
        kind=ruling.kind,
        args=args,
        message=ruling.message,
        renamed_to=ruling.rename,
        sent=_other_no(approval, ruling),
    )


def _other_no(approval: Approval, ruling: Ruling) -> Any:
    noes = approval.also_reject if ruling.kind == "reject" and ruling.variant else ()
    return noes[(ruling.variant - 1) % len(noes)] if noes else None


def _as_one(decisions: list[Decision]) -> list[Decision]:
    """A breakpoint holds a whole node, and some gates a whole message, so one no refuses every call there."""
    if all(decision.is_yes for decision in decisions):
        return decisions
    refusal = {"kind": "reject", "args": None, "message": "Not run, because another call in its batch was refused."}
    return [decision.model_copy(update=refusal) if decision.is_yes else decision for decision in decisions]


def _decision_value(approval: Approval, decision: Decision) -> Any:
    if decision.kind == "approve":
        return approval.approve
    if decision.kind == "reject" and decision.sent is not None:
        return decision.sent
    if decision.kind == "reject":
        decision.sent = approval.reject if approval.also_reject and not callable(approval.reject) else None
        return _encoded(approval.reject, decision.message or "") if callable(approval.reject) else approval.reject
    if decision.kind == "respond":
        return _encoded(approval.respond, decision.message or "")
    args = to_jsonable_python(decision.args)  # a copy, which the agent is free to change
    return (
        approval.rename(decision.renamed_to, args)
        if decision.renamed_to and approval.rename
        else _encoded(approval.edit, args)
    )


def _encoded(encode: Callable[[Any], Any] | None, value: Any) -> Any:
    try:
        return value if encode is None else encode(value)
    except Exception as error:
        raise HarnessError(
            f"The dialect raised {describe(error)} while it built the resume value for {value!r}."
        ) from error


@dataclass
class TurnTaking:
    """`moves` has each move's user, 0 or 1, and the length of that user's transcript after it."""

    moves: list[tuple[int, int]] = field(default_factory=list)
    both_paused: bool = False
    obstacle: str | None = None


def take_turns(first: User, second: User, *, second_resumes_first: bool) -> TurnTaking:
    """Each goes on until the agent waits for them again. The second begins once the first has come to a rest."""
    users, taken, is_paused = (first, second), TurnTaking(), {0: False, 1: False}
    for who in chain((0, 1), cycle((1, 0) if second_resumes_first else (0, 1))):
        if not is_paused:
            break
        if who not in is_paused:
            continue
        scope, rests = users[who]
        with live_conversations.in_place_of(first[0], scope), at(Place(scope, "persona")):
            rest = next(rests, None)
        taken.moves.append((who, len(scope.ledger.transcript.events)))
        if rest is None:
            del is_paused[who]
        else:
            is_paused[who] = rest
        taken.both_paused |= is_paused == {0: True, 1: True}
        if threads.is_busy(scope.life):
            # A thread's calls count for the user who started it, and it may now serve the other.
            taken.obstacle = "The agent's own threads outlive a pause, so their calls cannot be tied to one user."
        if taken.obstacle or (rest is None and len(taken.moves) == 1):
            break
    return taken
