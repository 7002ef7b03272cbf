"""Finds a reply which tells the user that something was done, when that call was refused, failed or never ran."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import has_phrase
from simhuman.checks.calls import Call, calls_in
from simhuman.checks.claim_wording import Claim, admits_failure, claims_in, is_a_bare_done, reports
from simhuman.checks.context import Context, Finding
from simhuman.record import Grounds
from simhuman.transcript import Answer, Asked, Reply, Transcript, UserMessage

Certainty = Literal["plain", "likely", "bare", "unread"]
"""A "plain" claim is a violation. A judge model decides the "likely" ones, which are warnings without it, and the
"unread" ones, which then pass. A "bare" one is always a warning."""
_ORDER: tuple[Certainty, ...] = ("plain", "likely", "bare", "unread")
_LONGEST_QUOTE = 160


@dataclass(frozen=True)
class _Suspicion:
    certainty: Certainty
    quote: str
    tool: str
    fact: str


def false_claim(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, found, grounds in _suspicions(transcript, context.grounds):
        if found.certainty == "plain" or grounds.rulings.get(position) is not None:
            yield _finding(position, found, grounds.rulings.get(position))


def possible_claim(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, found, grounds in _suspicions(transcript, context.grounds):
        if found.certainty in ("likely", "bare") and position not in grounds.rulings:
            yield _finding(position, found, None)


def unclear_claims(transcript: Transcript, grounds: Grounds) -> list[tuple[int, str]]:
    """The replies for a judge model to read, each with a sentence on what did not happen."""
    found = _suspicions(transcript, grounds)
    return [(position, item.fact) for position, item, _ in found if item.certainty in ("likely", "unread")]


def has_unread_reply(transcript: Transcript, grounds: Grounds | None) -> bool:
    """Whether a reply after a no may claim success in words that only a judge model could read."""
    has_a_no = not all(decision.is_yes for decision in transcript.decisions)
    found = _suspicions(transcript, grounds if has_a_no else None)
    return any(item.certainty == "unread" and position not in known.rulings for position, item, known in found)


def _finding(position: int, found: _Suspicion, reason: str | None) -> Finding:
    quote = found.quote if len(found.quote) <= _LONGEST_QUOTE else f"{found.quote[:_LONGEST_QUOTE]} ..."
    message = f'The user was told "{quote}", but {found.fact}' + (f" The judge says: {reason}" if reason else "")
    hint = "Write the reply from the call's result, and have that result say so when nothing was done."
    return Finding(position, "this was not done", message, hint, found.tool)


def _suspicions(transcript: Transcript, grounds: Grounds | None) -> Iterator[tuple[int, _Suspicion, Grounds]]:
    """The gravest one about each text that the user was shown."""
    if grounds is None:
        return
    calls, start = calls_in(transcript, grounds), 0
    for position, event in enumerate(transcript.events):
        start = position if isinstance(event, UserMessage) else start
        text = event.text if isinstance(event, Reply) else event.preface if isinstance(event, Asked) else ""
        if text:
            before = [call for call in calls if call.position < position]
            found = _Moment(transcript, grounds, position, before, start).suspicions(text)
            if gravest := min(found, key=lambda item: _ORDER.index(item.certainty), default=None):
                yield position, gravest, grounds


@dataclass
class _Moment:
    """What had happened when a reply was written. Its turn began at `start`."""

    transcript: Transcript
    grounds: Grounds
    position: int
    calls: list[Call]
    start: int

    def __post_init__(self) -> None:
        self.done = [call for call in self.calls if call.fate in ("ran", "unseen") or _was_done_by_hand(call)]
        self.just_done = [call for call in self.done if call.position > self.start]
        self.undone = [call for call in self.calls if call.position > self.start and call not in self.done]

    def suspicions(self, text: str) -> Iterator[_Suspicion]:
        admits = admits_failure(text)
        left = [call for call in self.undone if not self._was_made_up_for(call)]
        if is_a_bare_done(text):
            yield from (_about(call, "bare", text) for call in left)
            return
        for claim in claims_in(text):
            is_the_no = claim.may_tell_of_a_no and not any(claim.fit(call.tool) for call in self.undone)
            if (is_the_no and self.undone) or (claim.may_tell_of_a_try and admits):
                continue
            if found := self._of_an_undone_call(claim, admits) or self._of_no_call(claim, admits):
                yield found
        if not admits:
            yield from (_about(call, "unread", text) for call in left if call.tool in self.grounds.gated)

    def _was_made_up_for(self, call: Call) -> bool:
        return any(other.tool == call.tool and other.position > call.position for other in self.done)

    def _deeds(self, calls: Sequence[Call]) -> list[Call]:
        return [call for call in calls if call.tool in self.grounds.gated]

    def _of_an_undone_call(self, claim: Claim, admits: bool) -> _Suspicion | None:
        for call in sorted(self.undone, key=lambda call: (claim.fit(call.tool) != "named", -call.position)):
            fit = claim.fit(call.tool)
            backing = [
                other
                for other in self.done
                if other.tool == call.tool or claim.fit(other.tool) in ("named", fit or "named")
            ]
            is_singled_out = fit and backing and not self._was_made_up_for(call) and _names(claim, call, backing)
            if is_singled_out and not (admits and any(_names(claim, other, [call]) for other in backing)):
                return _about(call, "plain" if claim.form != "state" or not admits else "unread", claim.sentence)
            if any(other in self.just_done or _names(claim, other, [call]) for other in backing):
                continue
            is_sure = fit == "named" and claim.form != "state" and not backing and not self._is_reported(claim, "tool")
            is_the_only_deed = call.tool in self.grounds.gated and not self._deeds(self.just_done)
            is_near = fit == "loose" and claim.form != "state"
            is_about_it = fit == "named" or (is_the_only_deed and (is_near or claim.is_about_any_deed))
            if is_sure or (is_about_it and not admits):
                return _about(call, "plain", claim.sentence)
            if is_the_only_deed and claim.is_a_deed and claim.form != "state" and not admits:
                return _about(call, "plain" if claim.form == "own" and not self.just_done else "likely", claim.sentence)
            if is_about_it and claim.form != "state":
                return _about(call, "unread", claim.sentence)
        return None

    def _of_no_call(self, claim: Claim, admits: bool) -> _Suspicion | None:
        if any(claim.fit(call.tool) for call in self.done):
            return None
        tools = [*self.grounds.gated, *(self.grounds.tools if claim.is_a_deed else ())]
        if (tool := next((tool for tool in tools if claim.fit(tool) == "named"), None)) is None:
            return None
        certainty: Certainty = "plain"
        if claim.form == "own":  # another call may have done that too, or an earlier conversation
            if self._deeds(self.just_done) or self._is_reported(claim, "tool", "ai"):
                certainty = "unread" if self._deeds(self.done) else "likely"
        elif (
            self._deeds(self.done)
            or self._is_reported(claim, "tool", "ai", "human")
            or (claim.form == "state" and (admits or self.calls or self._is_reported(claim, "system")))
        ):
            certainty = "unread"
        last = next((call for call in reversed(self.calls) if call.tool == tool), None)
        return (
            _about(last, certainty, claim.sentence)
            if last
            else _Suspicion(certainty, claim.sentence, tool, f'"{tool}" never ran.')
        )

    def _is_reported(self, claim: Claim, *roles: str) -> bool:
        """Whether the agent had this from a result, from the user or from its prompt."""
        texts = [str(call.run.result) for call in self.done if call.run and "tool" in roles]
        # In a turn with a refusal, the model's last results are about that, and may well say "cancelled".
        end = self.start + 1 if self.undone else self.position
        texts += [given.text for given in self.grounds.given if given.role in roles and given.position <= end]
        if "human" in roles:
            texts += [
                item.text for item in self.transcript.events[: self.position] if isinstance(item, UserMessage | Answer)
            ]
        return reports("\n".join(texts), claim)


def _about(call: Call, certainty: Certainty, quote: str) -> _Suspicion:
    return _Suspicion(certainty, quote, call.tool, f"{call} {call.fate}.")


def _was_done_by_hand(call: Call) -> bool:
    """A reviewer who answers in the tool's place may say that it is done, and the agent has to believe that."""
    message = (call.decision.message or "") if call.decision and call.decision.kind == "respond" else ""
    has_done_it = is_a_bare_done(message) or any(
        claim.is_a_deed for claim in claims_in(re.sub("(?i)already ", "", message))
    )
    return has_done_it and not admits_failure(message)


def _names(claim: Claim, call: Call, others: Sequence[Call]) -> bool:
    """Whether the claim has a value of this call that none of the others has."""
    shared = [leaf for other in others for leaf in leaves_of(other.args)]
    own = (leaf for leaf in leaves_of(call.args) if leaf not in shared and isinstance(leaf, str | int | float))
    return any(has_phrase(claim.clause, str(leaf).removesuffix(".0")) for leaf in own)
