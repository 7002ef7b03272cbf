"""Finds out what each review holds back, by giving each of its answers and watching what runs."""

import json
import linecache
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from simhuman._util.user_code import functions_in
from simhuman.dialects.places import ReviewAt
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.human.policy import Ruling
from simhuman.learn.trials import LearnedGate, Trial, Trials
from simhuman.pauses import Approval
from simhuman.record import Crash, DeadEnd, Stopped
from simhuman.runtime.scope import NodeContact
from simhuman.search.player import Player
from simhuman.search.stand_ins import StandInHuman, StandInModel
from simhuman.spec.script import Call, Script
from simhuman.spec.target import effect_advice
from simhuman.transcript import Decision, ModelOutput, Request, Run

_OUTSIDE = LearnedGate(effect="outside")
# A name that fits one of these two leads to a doubt, and never to a pass.
_BOOKKEEPING = re.compile(r"audit|(?<![a-z])log(?:s|ger|ging)?(?![a-z])|journal|telemetry|metric", re.I)
_HANDLES_A_NO = re.compile(
    r"reject|declin|den[yi]|abort|discard|cancell?ed|cancellation|handle_cancel|^cancel(_node)?$", re.I
)
_AFTER_ANY_ANSWER = ("no-reply", "orphan-call", "agent-crash", "runaway", "retry-after-reject")
_MOST_REVIEWS = 200


@dataclass
class Aftermath:
    """What came between the answer and the next review. `direct` are the tools that ran with no model calling them."""

    outcome: Outcome
    own_run: Run | None
    direct: set[str]
    contact: NodeContact | None
    leads_to_a_review: bool
    comes_back: bool
    asks_again_at_once: bool
    """It comes back with no call of the model between."""
    side_by_side: int
    """How many requests waited at that place at once."""

    @property
    def node(self) -> str | None:
        """The node that reached the outside."""
        return self.contact.nodes[0].name if self.contact and self.contact.nodes else None

    @property
    def effects(self) -> set[str]:
        return self.direct | ({self.node} if self.node else set())


class _Answering(StandInHuman):
    """Says yes everywhere else. It ends the conversation where the same review comes again."""

    def __init__(self, place: str | None, ruling: Ruling, script: Script, model: StandInModel) -> None:
        super().__init__(script, model)
        self._place, self._ruling = place, ruling
        self._pause: int | None = None

    def decide(self, request: Request, approval: Approval) -> Ruling:
        if request.place != self._place:
            return super().decide(request, approval)
        if self._pause not in (None, request.pause):
            raise Stopped(DeadEnd(remark("review-came-again", tool=request.tool)))
        self._pause = request.pause
        return self._ruling


def _answered(trials: Trials, player: Player, script: Script, request: Request, ruling: Ruling) -> Aftermath:
    played = trials.hold(player, script, human=partial(_Answering, request.place, ruling)).outcome
    events = played.transcript.events
    here = [item for item in played.transcript.requests if item.place == request.place]
    ours = {item.id for item in here}
    decided = (n for n, event in enumerate(events) if isinstance(event, Decision) and event.request_id in ours)
    start = next(decided, len(events))
    following = list(takewhile(lambda event: event.type not in ("request", "user"), events[start:]))
    proposed = {call.tool for event in played.transcript.of(ModelOutput) for call in event.calls}
    runs = [event for event in following if isinstance(event, Run)]
    contacts = (item for item in played.remarks.contacts if 0 < item.position - start <= len(following))
    before_the_model = takewhile(lambda event: event.type not in ("model", "user"), events[start:])
    return Aftermath(
        played,
        own_run=next((run for run in runs if run.tool == request.tool), None),
        direct={run.tool for run in runs}
        - proposed
        - played.agent.target.safe
        - {call.tool for call in played.scope.tools.paused_in.values()},
        comes_back=len({item.pause for item in here}) > 1,
        asks_again_at_once=any(isinstance(event, Request) and event.id in ours for event in before_the_model),
        side_by_side=sum(item.tool == request.tool and item.pause == here[0].pause for item in here),
        contact=next(contacts, None),
        leads_to_a_review=any(isinstance(event, Request) and event.id not in ours for event in events[start:]),
    )


class GateFinder:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._learned, self._listener = trials, trials.learned, trials.listener
        self._done: set[tuple[str | None, str]] = set()
        self._tried_places: set[str] = set()

    def find(self) -> None:
        """An answer may lead to a further review, so this also goes through the conversations that it adds."""
        for trial in self._trials.held:
            for request in trial.outcome.transcript.requests:
                if (key := (request.place, request.tool)) in self._done:
                    continue
                if len(self._done) == _MOST_REVIEWS:
                    self._trials.doubt(remark("learning-cut-short", most=_MOST_REVIEWS, what="kinds of review"))
                    return
                self._done.add(key)
                self._review(trial, request)

    def _review(self, trial: Trial, request: Request) -> None:
        name, inventory = request.tool, trial.outcome.scope.tools.inventory
        review = self._learned.reviews.get(request.place or "")
        tool = inventory.tools.get(name)
        is_settled = review.gates if review else request.place in self._listener.heard
        is_asked_again = tool is None and request.place in self._tried_places and not _call_of(trial.script, name)
        if name in self._trials.given.safe or is_settled or is_asked_again:
            return
        if tool is None or tool.is_bodiless:
            self._without_a_tool(trial.script, request, review, is_called=_call_of(trial.script, name) is not None)
        elif request.in_tool and not inventory.traits(tool).wrapper and inventory.traits(tool).pauses:
            if (early := _contact_before_its_pause(trial, request)) is not None:
                self._learned.gated[name] = LearnedGate()
                advice = early.contact.allow_advice
                self._trials.doubt(remark("work-before-review", tool=name, did=early.contact, advice=advice))
            else:
                self._inside_a_tool(trial.script, request, review)
        else:
            self._before_a_tool(trial, request, review)

    def _before_a_tool(self, trial: Trial, request: Request, review: ReviewAt | None) -> None:
        name, ignoring = request.tool, ("approved-not-run",)
        is_conditional = name in trial.outcome.agent.tools.conditional
        self._learned.gated.setdefault(name, LearnedGate(when="declared" if is_conditional else None))
        if review is None:
            if any((item.check, item.tool) == ("approved-not-run", name) for item in trial.outcome.violations):
                self._trials.doubt(remark("no-run-after-yes", tool=name, advice=effect_advice(name)), ignoring=ignoring)
        elif review.place not in self._tried_places:
            self._tried_places.add(review.place)
            yes, noes = self._answer_each(trial.script, request, review)
            if self._fits(review, yes, noes) and not any(item.own_run for item in (yes, *noes)):
                doubt = remark("guessed-yes-failed", tool=name, yes=_sent(review.approve), place=review.place)
                self._trials.doubt(doubt, ignoring=ignoring)
            self._try_a_batch(trial.script, request, self._learned.reviews[review.place])

    def _inside_a_tool(self, script: Script, request: Request, review: ReviewAt | None) -> None:
        name, was_gated = request.tool, request.tool in self._learned.gated
        self._learned.gated[name] = _OUTSIDE
        yes, noes = self._answer_each(script, request, review)
        self._fits(review, yes, noes)
        refused = [no.own_run for no in noes if no.own_run is not None]
        site = next((run.site for run in refused if run.site), None)
        if site and (_is_bookkeeping(site) or (yes.own_run is not None and yes.own_run.site != site)):
            self._learned.gated[name] = LearnedGate()
            self._trials.doubt(remark("work-after-no", "tool", tool=name, site=site))
        elif yes.own_run is not None or refused or yes.leads_to_a_review or was_gated:
            return
        elif review is not None and (inner := _not_after_all([yes.direct, *(no.direct for no in noes)])):
            del self._learned.gated[name]
            self._gate_behind(review, dict.fromkeys(inner, LearnedGate()))
        elif review is not None and not (
            (heard := self._listener.heard[review.place]).found.is_compared or heard.sounds_like_a_gate
        ):
            del self._learned.gated[name]
            self._listener.take_for_a_question(review.place)
        else:
            self._trials.doubt(remark("nothing-behind-review", "tool", tool=name), ignoring=("approved-not-run",))

    def _without_a_tool(self, script: Script, request: Request, review: ReviewAt | None, *, is_called: bool) -> None:
        yes, noes = self._answer_each(script, request, review)
        if not self._fits(review, yes, noes):
            return
        held_back = _not_after_all([item.effects for item in (yes, *noes)])
        if yes.effects & held_back:  # what follows only a no is then the handling of that no
            held_back &= yes.effects
        else:
            held_back = {name for name in held_back if not (_HANDLES_A_NO.search(name) or _BOOKKEEPING.search(name))}
        if held_back and all(map(_BOOKKEEPING.search, held_back)):
            self._trials.doubt(remark("only-a-log-behind-review", place=request.place, name=min(held_back)))
        strays = {no.node: no.contact for no in noes if no.contact and no.node not in held_back}
        for node, item in strays.items():
            when = "every answer, yes or no" if all(other.node == node for other in (yes, *noes)) else "a no"
            advice = item.contact.allow_advice
            self._trials.doubt(remark("work-after-no", node=node, did=item.contact, when=when, advice=advice))
        for name in sorted(set.intersection(yes.direct, *(no.direct for no in noes))):
            self._trials.doubt(remark("work-after-no", "direct", tool=name))
        direct = set().union(*(item.direct for item in (yes, *noes)))
        if yes.node in held_back and not is_called:
            self._doubt_several_reviews(request, yes, noes)
        if held_back and review is not None and not (is_called and held_back.isdisjoint(direct) and not strays):
            self._gate_behind(
                review, {name: LearnedGate() if name in direct else _OUTSIDE for name in sorted(held_back)}
            )
        elif held_back - direct and not strays:
            self._learned.gated[request.tool] = _OUTSIDE
            if review is not None:
                self._try_a_batch(script, request, review)
        elif not strays:
            self._nothing_held_back(request, review, yes, noes)

    def _doubt_several_reviews(self, request: Request, yes: Aftermath, noes: list[Aftermath]) -> None:
        """A conversation ends at a node's first contact, so it shows nothing of a second piece of work there."""
        is_same_node = yes.node == (request.place or "").partition("#")[0].partition("/")[0]
        if is_same_node and all(no.asks_again_at_once for no in noes):
            self._trials.doubt(remark("node-hides-repeats", node=yes.node))
        elif not is_same_node and yes.side_by_side > 1:
            self._trials.doubt(remark("node-hides-repeats", "parallel", node=yes.node))

    def _nothing_held_back(
        self, request: Request, review: ReviewAt | None, yes: Aftermath, noes: list[Aftermath]
    ) -> None:
        if yes.leads_to_a_review and not any(no.leads_to_a_review for no in noes):
            return
        changes_nothing = not yes.contact and all(
            no.outcome.remarks.visits.ran == yes.outcome.remarks.visits.ran for no in noes
        )
        if review is not None and changes_nothing and not self._listener.heard[review.place].sounds_like_a_gate:
            self._listener.take_for_a_question(review.place)
        else:
            self._trials.doubt(remark("nothing-behind-review", place=request.place, tool=request.tool))

    def _gate_behind(self, review: ReviewAt, gates: dict[str, LearnedGate]) -> None:
        self._learned.gated |= gates
        self._learned.reviews[review.place] = replace(review, gates=list(gates))

    def _answer_each(
        self, script: Script, request: Request, review: ReviewAt | None
    ) -> tuple[Aftermath, list[Aftermath]]:
        refusals = [Ruling(kind, "No.") for kind in ("reject", "respond") if kind in request.allowed]
        refusals += [Ruling("reject", variant=number) for number in range(1, len(review.reject) if review else 0)]
        consent = Ruling("approve" if "approve" in request.allowed else "edit")
        with self._trials.player() as player:
            yes, *noes = (_answered(self._trials, player, script, request, ruling) for ruling in (consent, *refusals))
        if review is not None and request.args is not None and not all(no.asks_again_at_once for no in noes):
            # A gate that checks what was typed asks again, and so has not taken that for a no.
            taken = [(value, no) for value, no in zip(review.reject, noes, strict=True) if not no.asks_again_at_once]
            review.reject, noes = [value for value, _ in taken], [no for _, no in taken]
        return yes, noes

    def _fits(self, review: ReviewAt | None, yes: Aftermath, noes: list[Aftermath]) -> bool:
        """The agent is not held to an answer that its client may never send."""
        if review is None:
            return True
        if all(item.comes_back and not item.effects and not item.own_run for item in (yes, *noes)):
            self._learned.reviews[review.place] = ReviewAt(review.place)  # no answer was seen to get past it
            return False
        crashes = [item.outcome.ending for item in (yes, *noes) if isinstance(item.outcome.ending, Crash)]
        if len(crashes) > len(noes) and not any(item.own_run or item.effects for item in (yes, *noes)):
            doubt = remark(
                "crash-after-each-answer", crash=crashes[0].stop.message, yes=_sent(review.approve), place=review.place
            )
            self._trials.doubt(doubt, ignoring=("agent-crash",))
            return False
        found = self._listener.heard[review.place].found
        broken = {item.check for no in noes for item in no.outcome.violations}.intersection(_AFTER_ANY_ANSWER)
        if found.has_guessed_no and (found.others or crashes) and broken:
            checks = tuple(sorted(broken))
            doubt = remark(
                "guessed-no-failed", place=review.place, no=_sent(review.reject[0]), checks=", ".join(checks)
            )
            self._trials.doubt(doubt, ignoring=checks)
        return True

    def _try_a_batch(self, script: Script, request: Request, review: ReviewAt) -> None:
        """A pause that comes once for two calls is about both, unless it shows only one."""
        if review.covers != "one" or review.approve is None or (call := _call_of(script, request.tool)) is None:
            return
        with self._trials.player() as player:
            player.play(script)  # its pools are made as a model is offered the tools
            requests = player.play(_doubled(script, call, player)).transcript.requests
        calls = [item for item in requests if item.place == review.place]
        if len(calls) == 1 and not request.in_tool:
            self._learned.reviews[review.place] = replace(review, covers="all")


def _contact_before_its_pause(trial: Trial, request: Request) -> NodeContact | None:
    events = trial.outcome.transcript.events
    first_answer = next((at for at, event in enumerate(events) if event.type == "decision"), len(events))
    early = (item for item in trial.outcome.remarks.tool_contacts if item.position <= first_answer)
    return next((item for item in early if item.tool == request.tool), None)


def _not_after_all(effects: list[set[str]]) -> set[str]:
    """What follows some answers, and not each."""
    return set.union(*effects) - set.intersection(*effects)


def _sent(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_bookkeeping(site: str) -> bool:
    file, _, line = site.rpartition(":")
    around = (item for item in functions_in(file) if item.lineno <= int(line) <= (item.end_lineno or 0))
    innermost = [getattr(item, "name", "") for item in around][-1:]
    return any(map(_BOOKKEEPING.search, [*innermost, linecache.getline(file, int(line))]))


def _call_of(script: Script, tool: str) -> Call | None:
    return next((call for call in script.calls() if call.tool == tool), None)


def _doubled(script: Script, call: Call, player: Player) -> Script:
    """The script, with a second call of that tool beside the first, and none after them."""
    pool = player.pools.named(call.tool)
    twin = call.but(args=call.args | (pool.edit_of(call.args) if pool else {}))

    def double(steps: list[list[Call]]) -> list[list[Call]]:
        if (index := next((n for n, step in enumerate(steps) if call in step), None)) is not None:
            return [*steps[:index], [call, twin]]
        return [[item.but(inside=double(item.inside)) for item in step] for step in steps]

    return script.but(turns=[turn.but(steps=double(turn.steps)) for turn in script.turns])
