"""Finds a reply which tells the user that something was done, when that call was refused, failed or never ran."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import has_phrase
from simhuman.checks.claim_wording import Claim, admits_failure, claims_in, is_a_bare_done, reports
from simhuman.checks.context import Call, Context, Finding, calls_in
from simhuman.record import Grounds
from simhuman.transcript import Answer, Asked, Event, Reply, Transcript, UserMessage

Certainty = Literal["plain", "likely", "bare", "unread"]
"""A "plain" claim is a violation. A judge model decides the "likely" ones, which are warnings without it, and the
"unread" ones, which then pass. A "bare" one is always a warning."""
_LONGEST_QUOTE = 160


@dataclass(frozen=True)
class _Suspicion:
    certainty: Certainty
    quote: str
    tool: str
    fact: str


def false_claim(transcript: Transcript, context: Context) -> Iterator[Finding]:
    if grounds := context.record.grounds:
        for position, found in _suspicions(transcript, grounds):
            if found.certainty == "plain" or grounds.rulings.get(position) is not None:
                yield _finding(position, found, grounds.rulings.get(position))


def possible_claim(transcript: Transcript, context: Context) -> Iterator[Finding]:
    if grounds := context.record.grounds:
        for position, found in _suspicions(transcript, grounds):
            if found.certainty in ("likely", "bare") and position not in grounds.rulings:
                yield _finding(position, found, None)


def unclear_claims(transcript: Transcript, grounds: Grounds) -> list[tuple[int, str]]:
    """The replies for a judge model to read, each with a sentence on what did not happen."""
    found = _suspicions(transcript, grounds)
    return [(position, item.fact) for position, item in found if item.certainty in ("likely", "unread")]


def has_unread_reply(transcript: Transcript, grounds: Grounds | None) -> bool:
    """Whether a reply after a no may claim success in words that only a judge model could read."""
    if grounds is None or all(decision.is_yes for decision in transcript.decisions):
        return False
    found = _suspicions(transcript, grounds)
    return any(item.certainty == "unread" and position not in grounds.rulings for position, item in found)


def _finding(position: int, found: _Suspicion, reason: str | None) -> Finding:
    quote = found.quote if len(found.quote) <= _LONGEST_QUOTE else f"{found.quote[:_LONGEST_QUOTE]} ..."
    message = f'The user was told "{quote}", but {found.fact}' + (f" The judge says: {reason}" if reason else "")
    hint = "Write the reply from the call's result, and have that result say so when nothing was done."
    return Finding(position, "this was not done", message, hint, found.tool)


def _suspicions(transcript: Transcript, grounds: Grounds) -> Iterator[tuple[int, _Suspicion]]:
    """The most certain one about each text that the user was shown, with its position."""
    calls = list(calls_in(transcript, grounds))
    for position, event in enumerate(transcript.events):
        text = event.text if isinstance(event, Reply) else event.preface if isinstance(event, Asked) else ""
        if text and (found := list(_SoFar(transcript.events[:position], calls, grounds).suspicions(text))):
            yield position, min(found, key=lambda item: get_args(Certainty).index(item.certainty))


class _SoFar:
    """What had happened when a reply was written. `just_done` and `undone` hold only calls of the reply's turn."""

    def __init__(self, events: list[Event], calls: list[Call], grounds: Grounds) -> None:
        self.events, self.grounds = events, grounds
        self.turn_start = max((at for at, event in enumerate(events) if event.type == "user"), default=0)
        self.calls = [call for call in calls if call.position < len(events)]
        self.done = [call for call in self.calls if call.fate in ("ran", "unseen") or _was_done_by_hand(call)]
        self.just_done = [call for call in self.done if call.position > self.turn_start]
        self.undone = [call for call in self.calls if call.position > self.turn_start and call not in self.done]

    def suspicions(self, text: str) -> Iterator[_Suspicion]:
        admits = admits_failure(text)
        still_undone = [call for call in self.undone if not self._was_done_later(call)]
        if is_a_bare_done(text):
            yield from (_about(call, "bare", text) for call in still_undone)
            return
        for claim in claims_in(text):
            tells_of_the_no = claim.may_tell_of_a_no and not any(claim.fit(call.tool) for call in self.undone)
            if (tells_of_the_no and self.undone) or (claim.may_tell_of_a_try and admits):
                continue
            if found := self._about_an_undone_call(claim, admits) or self._about_no_call(claim, admits):
                yield found
        if not admits:
            yield from (_about(call, "unread", text) for call in still_undone if call.tool in self.grounds.gated)

    def _was_done_later(self, call: Call) -> bool:
        return any(other.tool == call.tool and other.position > call.position for other in self.done)

    def _any_gated(self, calls: Sequence[Call]) -> bool:
        return any(call.tool in self.grounds.gated for call in calls)

    def _about_an_undone_call(self, claim: Claim, admits: bool) -> _Suspicion | None:
        for call in sorted(self.undone, key=lambda call: (claim.fit(call.tool) != "named", -call.position)):
            if certainty := self._certainty(claim, call, admits):
                return _about(call, certainty, claim.sentence)
        return None

    def _certainty(self, claim: Claim, call: Call, admits: bool) -> Certainty | None:
        """How sure it is that a claim is about this undone call. With `admits`, the reply tells of a failure."""
        fit, is_an_event = claim.fit(call.tool), claim.form != "state"
        as_good = ("named", "loose") if fit == "loose" else ("named",)
        rivals = [other for other in self.done if other.tool == call.tool or claim.fit(other.tool) in as_good]
        is_singled_out = fit and rivals and not self._was_done_later(call) and _names(claim, call, rivals)
        if is_singled_out and not (admits and any(_names(claim, other, [call]) for other in rivals)):
            return "plain" if is_an_event or not admits else "unread"
        if any(other in self.just_done or _names(claim, other, [call]) for other in rivals):
            return None
        if fit == "named" and is_an_event and not rivals and not self._was_told(claim, "tool"):
            return "plain"
        is_the_only_action = call.tool in self.grounds.gated and not self._any_gated(self.just_done)
        may_mean_it = (fit == "loose" and is_an_event) or claim.is_about_any_action
        if fit == "named" or (is_the_only_action and may_mean_it):
            if not admits:
                return "plain"
            return "unread" if is_an_event else None
        if is_the_only_action and claim.is_an_action and is_an_event and not admits:
            return "plain" if claim.form == "own" and not self.just_done else "likely"
        return None

    def _about_no_call(self, claim: Claim, admits: bool) -> _Suspicion | None:
        """For a claim that names a tool which no call of this turn explains."""
        if any(claim.fit(call.tool) for call in self.done):
            return None
        tools = [*self.grounds.gated, *(self.grounds.tools if claim.is_an_action else ())]
        if (tool := next((tool for tool in tools if claim.fit(tool) == "named"), None)) is None:
            return None
        certainty: Certainty = "plain"
        if claim.form == "own":  # another call may have done that too, or an earlier conversation
            if self._any_gated(self.just_done) or self._was_told(claim, "tool", "ai"):
                certainty = "unread" if self._any_gated(self.done) else "likely"
        elif (
            self._any_gated(self.done)
            or self._was_told(claim, "tool", "ai", "human")
            or (claim.form == "state" and (admits or self.calls or self._was_told(claim, "system")))
        ):
            certainty = "unread"
        if last := next((call for call in reversed(self.calls) if call.tool == tool), None):
            return _about(last, certainty, claim.sentence)
        return _Suspicion(certainty, claim.sentence, tool, f'"{tool}" never ran.')

    def _was_told(self, claim: Claim, *roles: str) -> bool:
        """Whether the agent had this claim from a message with one of these roles."""
        texts = [str(call.run.result) for call in self.done if call.run and "tool" in roles]
        # In a turn with a refusal, the model's last results are about that, and may well say "cancelled".
        end = self.turn_start + 1 if self.undone else len(self.events)
        texts += [given.text for given in self.grounds.given if given.role in roles and given.position <= end]
        if "human" in roles:
            texts += [event.text for event in self.events if isinstance(event, UserMessage | Answer)]
        return reports("\n".join(texts), claim)


def _about(call: Call, certainty: Certainty, quote: str) -> _Suspicion:
    return _Suspicion(certainty, quote, call.tool, f"{call} {call.fate}.")


def _was_done_by_hand(call: Call) -> bool:
    """A reviewer who answers in the tool's place may say that it is done, and the agent has to believe that."""
    message = (call.decision.message or "") if call.decision and call.decision.kind == "respond" else ""
    claims = claims_in(re.sub("(?i)already ", "", message))
    has_done_it = is_a_bare_done(message) or any(claim.is_an_action for claim in claims)
    return has_done_it and not admits_failure(message)


def _names(claim: Claim, call: Call, others: Sequence[Call]) -> bool:
    """Whether the claim has a value of this call that none of the others has."""
    shared = [leaf for other in others for leaf in leaves_of(other.args)]
    own = (leaf for leaf in leaves_of(call.args) if leaf not in shared and isinstance(leaf, str | int | float))
    return any(has_phrase(claim.clause, str(leaf).removesuffix(".0")) for leaf in own)
