"""Finds out what each review holds back, by giving each of its answers and watching what runs."""

import json
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from simhuman._util.imports import is_importable
from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import ACTION_WORD, words_in
from simhuman.dialects.places import ReviewAt
from simhuman.endings import Crash, DeadEnd, HarnessFault, Stopped
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.findings import remark
from simhuman.human.policy import Ruling
from simhuman.learn.aftermath import Aftermath, names_used
from simhuman.learn.trials import LearnedGate, Trial, Trials
from simhuman.pauses import Approval
from simhuman.record import Contact
from simhuman.runtime.scope import Statement
from simhuman.search.player import Player
from simhuman.search.stand_ins import StandInHuman, StandInModel
from simhuman.spec.script import Call, Script
from simhuman.spec.target import effect_advice
from simhuman.transcript import Args, Request

_OUTSIDE = LearnedGate(effect="outside")
_ONLY_WATCHED = LearnedGate(line="", when="asked")
"""Lets a tool's body run under the guard, and takes nothing for its run."""
# Work that reaches the outside is never excused by one of these two names: it is gated, or it is a doubt.
_BOOKKEEPING = re.compile(r"audit|(?<![a-z])log(?:s|ger|ging)?(?![a-z])|journal|telemetry|metric", re.I)
_HANDLES_A_NO = re.compile(
    r"reject|declin|den[yi]|abort|discard|cancell?ed|cancellation|handle_cancel|(?<!\S)cancel(_node)?(?!\S)", re.I
)
_AFTER_ANY_ANSWER = {"no-reply", "orphan-call", "agent-crash", "runaway", "retry-after-reject"}
_MOST_REVIEWS = 200
_MOST_STEPS = 8


def find_gates(trials: Trials) -> None:
    """An answer may lead to a further review, so this also goes through the conversations that it adds."""
    learned, tried_places = trials.learned, set[str]()
    kinds: set[tuple[str | None, str, frozenset[str]]] = set()
    for trial in trials.held:
        for request in trial.outcome.transcript.requests:
            # Another plan may hold other steps behind the same review.
            steps = Aftermath(trial.outcome, request.place).direct_tools - learned.gated.keys()
            if (kind := (request.place, request.tool, frozenset(steps))) in kinds:
                continue
            if len(kinds) == _MOST_REVIEWS:
                trials.doubt(remark("learning-cut-short", most=_MOST_REVIEWS, what="kinds of review"))
                return
            is_new = all(other[:2] != kind[:2] for other in kinds)
            kinds.add(kind)
            if is_new:
                _Review(trials, *_with_most_to_show(trials, trial, request)).learn(tried_places, has_new_steps=False)
            elif steps and request.place in learned.reviews and request.args is None:
                _Review(trials, trial, request).learn(tried_places, has_new_steps=True)


def _with_most_to_show(trials: Trials, first: Trial, request: Request) -> tuple[Trial, Request]:
    """The first plan that came to a review may be a harmless one. Then take one whose yes reaches the outside."""
    if not Aftermath(first.outcome, request.place).did_work:
        for trial in trials.held:
            for other in trial.outcome.transcript.requests:
                is_the_same = (other.place, other.tool) == (request.place, request.tool)
                if is_the_same and Aftermath(trial.outcome, other.place).contacts:
                    return trial, other
    return first, request


class _Answering(StandInHuman):
    """Gives one answer at a place, and a yes everywhere else. It ends the conversation if that review comes again."""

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
        return Ruling("edit", changes=self._small_edit(request)) if self._ruling.kind == "edit" else self._ruling


class _Review:
    """One review of a trial. Its conversation is held again with each answer, which gives `_yes` and `_noes`."""

    _yes: Aftermath
    _noes: list[Aftermath]

    def __init__(self, trials: Trials, trial: Trial, request: Request) -> None:
        self._trials, self._learned, self._trial, self._request = trials, trials.learned, trial, request
        self._heard = trials.listener.heard.get(request.place or "")
        self._call = next((call for call in trial.script.calls() if call.tool == request.tool), None)
        inventory = trial.outcome.scope.tools.inventory
        self._tool = inventory.tools.get(request.tool)
        self._traits = inventory.traits(self._tool) if self._tool and request.in_tool else None
        self._is_in_the_body = self._traits is not None and not self._traits.wrapper
        self._is_about_a_call = self._is_in_the_body or self._call is not None

    @property
    def _dialect(self) -> ReviewAt | None:
        """None if the pause has a format that is known."""
        return self._learned.reviews.get(self._request.place or "")

    @property
    def _sides(self) -> list[Aftermath]:
        return [self._yes, *self._noes]

    @property
    def _has_a_resuming_no(self) -> bool:
        """Whether there is a no that resumes the agent. At a breakpoint, the only no may be to leave the thread."""
        return bool(self._noes) and not (self._dialect and list(self._dialect.reject) == [None])

    def learn(self, tried_places: set[str], *, has_new_steps: bool) -> None:
        """Gate the tool that the review stands before, or else the work that it holds back."""
        request, tool = self._request, self._tool
        is_settled = bool(self._dialect.gates) if self._dialect else self._heard is not None
        is_asked_again = tool is None and self._call is None and request.place in tried_places
        if request.tool in self._trials.given.safe or (is_settled and not has_new_steps) or is_asked_again:
            return
        pauses_itself = self._is_in_the_body and self._traits is not None and self._traits.pauses
        if tool is None or tool.is_bodiless or is_settled or pauses_itself:
            self._gate_its_work()
        else:
            self._gate_its_tool(tried_places)

    def _gate_its_tool(self, tried_places: set[str]) -> None:
        name, review, played = self._request.tool, self._dialect, self._trial.outcome
        is_conditional = name in played.agent.tools.conditional
        self._learned.gated.setdefault(name, LearnedGate(when="declared" if is_conditional else None))
        if review is None:
            if any((item.check, item.tool) == ("approved-not-run", name) for item in played.violations):
                doubt = remark("no-run-after-yes", tool=name, advice=effect_advice(name))
                self._trials.doubt(doubt, ignoring=["approved-not-run"])
        elif review.place not in tried_places:
            tried_places.add(review.place)
            if self._answer_each() and not any(side.own_run for side in self._sides):
                doubt = remark("guessed-yes-failed", tool=name, yes=_as_json(review.approve), place=review.place)
                self._trials.doubt(doubt, ignoring=["approved-not-run"])
            self._try_a_batch()
            self._try_an_edit()

    def _answer(self, player: Player, ruling: Ruling) -> Aftermath:
        human = partial(_Answering, self._request.place, ruling)
        return Aftermath(self._trials.hold(player, self._trial.script, human=human).outcome, self._request.place)

    def _answer_each(self) -> bool:
        """Give the yes and each no. Returns whether the agent takes answers of this form."""
        request, review = self._request, self._dialect
        rulings = [Ruling("approve" if "approve" in request.allowed else "edit")]
        rulings += [Ruling(kind, "No.") for kind in ("reject", "respond") if kind in request.allowed]
        rulings += [Ruling("reject", variant=number) for number in range(1, len(review.reject) if review else 0)]
        with self._trials.player(notes_statements=True) as player:
            self._yes, *self._noes = (self._answer(player, ruling) for ruling in rulings)
        if review is None or self._heard is None:
            return True
        found, yes = self._heard.found, self._yes
        self._drop_refused_noes(review, may_raise=found.has_guessed_no)
        crashes = [side.outcome.ending for side in self._sides if isinstance(side.outcome.ending, Crash)]
        if not any(side.did_work for side in self._sides):
            goes_round = all(side.comes_back and side.nodes == yes.nodes for side in self._sides)
            is_all_alike = all(no.lines == yes.lines for no in self._noes)
            if goes_round and (is_all_alike or (found.others and request.args is None)):
                self._learned.reviews[review.place] = ReviewAt(review.place)  # no answer was seen to get past it
                return False
            if len(crashes) == len(self._sides):
                details = {"crash": crashes[0].stop.message, "yes": _as_json(review.approve), "place": review.place}
                self._trials.doubt(remark("crash-after-each-answer", **details), ignoring=["agent-crash"])
                return False
        broken = sorted({item.check for no in self._noes for item in no.outcome.violations} & _AFTER_ANY_ANSWER)
        crashes = [crash for crash in crashes if crash.stop.message not in self._heard.own_crashes]
        if found.has_guessed_no and (found.others or crashes) and broken:
            details = {"place": review.place, "no": _as_json(review.reject[0]), "checks": ", ".join(broken)}
            details["crash"] = f" {crashes[0].stop.message}." if crashes else ""
            self._trials.doubt(remark("guessed-no-failed", **details), ignoring=broken)
        return True

    def _drop_refused_noes(self, review: ReviewAt, *, may_raise: bool) -> None:
        """A gate that checks its answer asks again, or raises at a guess. Its client cannot be sending that no."""
        pairs = zip(review.reject, self._noes, strict=False)
        taken = [(value, no) for value, no in pairs if not (no.asks_again_at_once or (may_raise and no.raises_at_once))]
        if taken and (self._request.args is not None or not self._yes.comes_back):
            review.reject, self._noes = [value for value, _ in taken], [no for _, no in taken]

    def _try_a_batch(self) -> None:
        """A pause that comes once for two calls is about both, unless it shows only one."""
        review, call, script = self._dialect, self._call, self._trial.script
        if review is None or review.covers != "one" or review.approve is None or call is None or self._request.in_tool:
            return
        with self._trials.player() as player:
            player.play(script)  # its pools are made as a model is offered the tools
            requests = player.play(_doubled(script, call, player)).transcript.requests
        if sum(item.place == review.place for item in requests) == 1:
            review.covers = "all"

    def _try_an_edit(self) -> bool:
        """Keep the learned form of an edit if the tool then runs with arguments like the call's. Returns whether so."""
        review, args = self._dialect, self._request.args
        if review is None or self._heard is None or self._heard.found.edit is None or not args:
            return False
        review.edit, covers = self._heard.found.edit, review.covers
        review.covers = "one" if covers == "all" else covers  # an answer for all calls offers no edit
        with self._trials.player() as player:
            edited = self._answer(player, Ruling("edit"))
        run, review.covers = edited.own_run, covers
        if run is None or isinstance(edited.outcome.ending, Crash) or _holds_the_whole_answer(run.args, args):
            review.edit = None
        return review.edit is not None

    def _gate_its_work(self) -> None:
        """Gate what follows some answers and not others: a tool, a contact with the outside, or else a statement."""
        name = self._request.tool
        is_declared = self._is_in_the_body and name in self._learned.gated
        if self._is_in_the_body:
            self._learned.gated[name] = _ONLY_WATCHED
        fits = self._answer_each()
        if self._is_in_the_body:
            del self._learned.gated[name]
        if not fits:
            self._gate_the_body()
            return
        has_real_work = False
        # With no other answer to compare, all that follows is held back, though other paths may rightly lead there.
        if self._has_a_resuming_no:
            has_real_work |= self._gate_direct_tools()
            has_real_work |= self._gate_contacts()
            if not has_real_work:
                self._doubt_work_before_the_review()
                self._doubt_tools_after_a_no()
        self._doubt_contacts_after_a_no(has_real_work=has_real_work)
        if not has_real_work and not self._gate_statement():
            self._nothing_held_back()
        if is_declared:
            self._learned.gated.setdefault(name, _OUTSIDE)
        if name in self._learned.gated:
            self._try_a_batch()

    def _gate_the_body(self) -> None:
        """With nothing better, the first contact of a tool that pauses itself counts as its run."""
        if self._is_in_the_body:
            self._learned.gated[self._request.tool] = _OUTSIDE

    def _gate(self, name: str, gate: LearnedGate) -> None:
        """A review of a call goes by that call's tool, whichever code does its work."""
        if self._dialect is None or self._is_about_a_call:
            self._learned.gated[self._request.tool] = gate
        else:
            self._put_behind(self._dialect, name, gate)

    def _put_behind(self, review: ReviewAt, name: str, gate: LearnedGate) -> None:
        self._learned.gated[name] = gate
        review.gates = list(dict.fromkeys([*review.gates, name]))

    def _gate_direct_tools(self) -> bool:
        """Gate the tools that a node calls after some answers. Returns whether there are any."""
        yes, tools = self._yes, [side.direct_tools for side in self._sides]
        after_each = set.intersection(*tools)
        held_back = set.union(*tools) - after_each
        for name in sorted(after_each - self._learned.gated.keys()):
            if all(no.passed_on == yes.passed_on and no.lines == yes.lines for no in self._noes):
                held_back.add(name)  # the very same call follows a no
            else:
                self._trials.doubt(remark("work-after-no", "direct", tool=name))
        # What follows only a no is the handling of that no, unless nothing follows the yes.
        names = held_back & yes.direct_tools or set(filter(self._is_upside_down, held_back))
        if names and all(map(_BOOKKEEPING.search, names)) and not yes.contacts:
            self._trials.doubt(remark("only-a-log-behind-review", place=self._request.place, name=min(names)))
        if self._dialect is None:
            return False
        for name in sorted(names):
            # A function or a statement that is gated already has runs too, and has to stay what it is.
            known = self._learned.gated.get(name, LearnedGate())
            self._put_behind(self._dialect, name, known if known.effect or known.line else LearnedGate())
        return bool(names)

    def _gate_contacts(self) -> bool:
        """Once a function is stubbed, the work that comes after it shows. Returns whether any contact was gated."""
        steps = 0
        while (work := self._held_back_contact()) is not None:
            if steps == _MOST_STEPS:
                self._trials.doubt(remark("learning-cut-short", most=_MOST_STEPS, what="steps behind one review"))
                break
            steps += 1
            if _BOOKKEEPING.search(_names(work)):
                self._trials.doubt(remark("only-a-log-behind-review", place=self._request.place, name=work.node))
            if not self._gate_function(work):
                self._gate_node(work)
                break
            self._doubt_parallel_reviews(work)
        return steps > 0

    def _held_back_contact(self) -> Contact | None:
        """A contact that the review holds back, or plainly ought to."""
        earlier, gated = _identities(self._yes.earlier_contacts), self._learned.gated
        new = [
            [item for item in side.contacts if item.identity not in earlier and item.node not in gated]
            for side in self._sides
        ]
        after_each = set.intersection(*map(_identities, new))
        after_yes, *after_noes = ([item for item in side if item.identity not in after_each] for side in new)
        if after_yes:
            return min(after_yes, key=lambda item: bool(_BOOKKEEPING.search(_names(item))))
        if self._yes.direct_tools or self._yes.own_run:
            return None
        upside_down = (item for side in after_noes for item in side if self._is_upside_down(_names(item)))
        return next(upside_down, None) or next(filter(self._ignores_the_answer, new[0]), None)

    def _is_upside_down(self, names: str) -> bool:
        """Whether work of these names, which only a no leads to, is the action itself."""
        if self._yes.leads_to_a_review or _HANDLES_A_NO.search(names) or _BOOKKEEPING.search(names):
            return False
        after_yes = [item.code.co_name for item in self._only_after_yes(self._noes) if item.is_first]
        return not after_yes or any(map(_HANDLES_A_NO.search, after_yes)) or _names_an_action(names)

    def _ignores_the_answer(self, work: Contact) -> bool:
        """Whether the very same write or request follows each answer, and nothing else depends on which it was."""
        twins = [item for no in self._noes for item in no.contacts if item.identity == work.identity]
        if any(item.data != work.data for item in twins) or _BOOKKEEPING.search(_names(work)):
            return False
        enters_a_function = any(item.is_first for item in self._only_after_yes(self._noes))
        is_all_alike = all(map(self._tells_the_same, self._noes)) and not enters_a_function
        # Where the guard ends the conversation, a later node may be the one that looks at the answer.
        is_all_seen = work.fate == "copied" or not self._idle_nodes()
        return (is_all_alike and is_all_seen) or _names_an_action(_names(work))

    def _tells_the_same(self, no: Aftermath) -> bool:
        answers = [self._dialect.approve, *self._dialect.reject] if self._dialect else []
        return no.told(answers) == self._yes.told(answers)

    def _only_after_yes(self, noes: Iterable[Aftermath]) -> list[Statement]:
        after_a_no = {line for no in noes for line in no.lines}
        return [item for item in self._yes.statements if item.text not in after_a_no]

    def _idle_nodes(self) -> list[str]:
        return [key.name for key in GatedNodes(self._yes.outcome.agent, self._trials.visits).never_ran()]

    def _gate_function(self, work: Contact) -> bool:
        """Stub the function that the node calls for that work. Returns whether the agent can go on without it."""
        if self._dialect is None or (self._is_about_a_call and not (self._heard and self._heard.found.edit)):
            return False  # its arguments may be the call's in another form, which only an edit is worth the risk of
        # A function that only a yes leads to does the work, wherever else it is called after that yes.
        others = [*self._yes.earlier_contacts, *(item for no in self._noes for item in no.contacts)]
        others = [item for item in others if item.identity != work.identity]
        shared = {name for item in others for name in item.functions}
        called = [name for name in work.functions[:-1] if name not in shared and is_importable(name)]
        if not called:
            return False
        before = dict(self._learned.gated), self._dialect.gates, self._yes, self._noes
        self._gate(_short_name(called[-1]), LearnedGate(effect=called[-1]))
        self._answer_each()
        is_misfit = any(isinstance(side.outcome.ending, Crash | HarnessFault) for side in self._sides)
        if is_misfit or (self._is_about_a_call and (self._yes.outcome.violations or not self._try_an_edit())):
            self._learned.gated, self._dialect.gates, self._yes, self._noes = before
            return False
        return True

    def _gate_node(self, work: Contact) -> None:
        """Take the node's first contact for its run. If that would end the conversation too early, take a statement."""
        side = next(side for side in self._sides if any(item is work for item in side.contacts))
        made = (*side.earlier_contacts, *(item for other in self._sides for item in other.contacts))
        beside = [item for item in made if item.node == work.node and item.identity != work.identity]
        is_first = not any(item.position < work.position or item.statements < work.statements for item in beside)
        has_more_to_come = work.fate == "copied" and (side.leads_to_a_review or side.comes_back)
        leading = [item.text for item in side.outcome.remarks.statements[: work.statements] if item in side.statements]
        if leading and (has_more_to_come or not is_first):
            not_after_each = [line for line in leading if not all(line in other.lines for other in self._sides)]
            self._gate(work.node or "", LearnedGate(line=(not_after_each or leading)[-1]))
            return
        self._gate(work.node or "", _OUTSIDE)
        self._doubt_parallel_reviews(work)
        # The conversation ends at that contact, so it shows nothing of a second piece of work there.
        if work.node == self._yes.node and self._call is None and all(no.asks_again_at_once for no in self._noes):
            self._trials.doubt(remark("node-hides-repeats", node=work.node))

    def _doubt_parallel_reviews(self, work: Contact) -> None:
        at_once = sum(item.pause == self._yes.requests[0].pause for item in self._yes.requests)
        if at_once > 1 and work.node != self._yes.node and self._call is None:
            self._trials.doubt(remark("node-hides-repeats", "parallel", node=work.node))

    def _doubt_work_before_the_review(self) -> None:
        """No work follows the review, so the action may have come before it."""
        for identity, item in {item.identity: item for item in self._yes.earlier_contacts}.items():
            is_a_log = all(identity in _identities(side.contacts) for side in self._sides)
            if item.node == self._yes.node or (_names_an_action(_names(item)) and not is_a_log):
                details = {"did": item, "advice": item.allow_advice}
                self._trials.doubt(remark("work-before-review", tool=self._request.tool, **details))

    def _doubt_tools_after_a_no(self) -> None:
        """If nothing works after a yes, a tool that reaches the outside after a no may be the action, by any name."""
        if self._yes.did_work or self._yes.leads_to_a_review:
            return
        for no in self._noes:
            for item in no.outcome.remarks.tool_contacts:
                if item.tool in no.direct_tools:
                    self._trials.doubt(remark("work-after-no", "tool", tool=item.tool, did=item))

    def _doubt_contacts_after_a_no(self, *, has_real_work: bool) -> None:
        """A log stands beside the real work, or tells the answers apart. Anything else may be the refused work."""
        earlier, after_yes = _identities(self._yes.earlier_contacts), self._yes.later_contacts
        for item in (item for no in self._noes for item in no.contacts if item.identity not in earlier):
            twin = after_yes.get(item.identity)
            is_a_log = twin is not None and item.fate == "copied" and (has_real_work or twin.data != item.data)
            is_gated = (self._request.tool if self._is_about_a_call else item.node) in self._learned.gated
            is_left_to_the_search = is_gated and (twin is not None or not self._yes.contacts)
            if not is_a_log and not is_left_to_the_search:
                made = (item.touch, item.stack)
                is_after_each = all(made in ((other.touch, other.stack) for other in no.contacts) for no in self._noes)
                when = "every answer, yes or no" if twin is not None and is_after_each else "a no"
                details = {"did": item, "when": when, "advice": item.allow_advice}
                self._trials.doubt(remark("work-after-no", node=item.node, **details))

    def _gate_statement(self) -> bool:
        """Nothing reaches the outside, so a statement after the yes stands for the work. Returns whether one does."""
        only_yes = self._only_after_yes(no for no in self._noes if not self._is_taken_for_a_yes(no))
        blind = [item for no in self._noes for item in self._blind_nodes(no) if _names_an_action(item.node or "")]
        in_later_nodes = [item for item in only_yes if item.node != self._yes.node]
        entering_functions = [item for item in only_yes if item.is_first]
        if not (likeliest_first := [*blind, *in_later_nodes, *entering_functions, *only_yes]):
            return False
        statement = likeliest_first[0]
        self._gate(statement.node or self._request.tool, LearnedGate(line=statement.text, when="asked"))
        only_no = [line for no in self._noes for line in no.lines if line not in self._yes.lines]
        looks_refused = _HANDLES_A_NO.search(f"{statement.node} {statement.text}")
        if only_no and looks_refused and not any(map(_HANDLES_A_NO.search, (*only_no, self._request.tool))):
            self._trials.doubt(remark("yes-looks-refused", place=self._request.place, line=statement.text))
        return True

    def _blind_nodes(self, no: Aftermath) -> list[Statement]:
        """The first statement of each later node that does the same after this no, and reads nothing it changed."""
        changed, firsts = self._yes.keys_that_differ(no), []
        for node in dict.fromkeys(item.node for item in self._yes.statements if item.node != self._yes.node):
            ours, theirs = ([item for item in side.statements if item.node == node] for side in (self._yes, no))
            if [item.text for item in ours] == [item.text for item in theirs] and changed.isdisjoint(names_used(ours)):
                firsts.append(ours[0])
        return firsts

    def _is_taken_for_a_yes(self, no: Aftermath) -> bool:
        """Whether it leads to all that the yes does, and at most is kept in the state."""
        if no.lines != self._yes.lines or no.passed_on != self._yes.passed_on or not self._tells_the_same(no):
            return False
        later = {item.node for item in self._yes.statements} - {self._yes.node}
        is_unread = bool(later) and len(self._blind_nodes(no)) == len(later)
        return is_unread or not self._yes.keys_that_differ(no)

    def _nothing_held_back(self) -> None:
        """The pause only leads to a further review, or it is a question, or its work cannot be seen."""
        if self._yes.leads_to_a_review and not any(no.leads_to_a_review for no in self._noes):
            self._gate_the_body()
            return
        # If each no is taken for a yes, the search finds that the answer is lost.
        has_mixed_noes = len(set(map(self._is_taken_for_a_yes, self._noes))) > 1
        if self._dialect is None or has_mixed_noes or any(map(_names_an_action, self._idle_nodes())):
            self._trials.doubt(remark("nothing-behind-review", place=self._request.place, tool=self._request.tool))
            return
        self._trials.listener.take_for_a_question(self._dialect.place)
        with self._trials.player() as player:  # its answers may lead further than those of a review did
            self._trials.hold(player, self._trial.script)


def _identities(contacts: Iterable[Contact]) -> set[object]:
    return {item.identity for item in contacts}


def _names(work: Contact) -> str:
    """The names of the node and the functions that make a contact."""
    return " ".join([work.node or "", *map(_short_name, work.functions)])


def _short_name(function: str) -> str:
    return re.split("[:.]", function)[-1]


def _names_an_action(names: str) -> bool:
    return bool(ACTION_WORD.search(" ".join(words_in(names))))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _holds_the_whole_answer(ran: Args, shown: Args) -> bool:
    """Whether a run got far more than the call had, or an object in the place of a plain argument."""
    has_new_object = any(type(ran.get(name)) is dict and type(value) is not dict for name, value in shown.items())
    return has_new_object or len(leaves_of(ran)) > 2 * len(leaves_of(shown))


def _doubled(script: Script, call: Call, player: Player) -> Script:
    """The script, with a second call of that tool beside the first, and none after them."""
    pool = player.pools.named(call.tool)
    twin = call.but(args=call.args | (pool.edit_of(call.args) if pool else {}))

    def double(steps: list[list[Call]]) -> list[list[Call]]:
        if (index := next((n for n, step in enumerate(steps) if call in step), None)) is not None:
            return [*steps[:index], [call, twin]]
        return [[item.but(inside=double(item.inside)) for item in step] for step in steps]

    return script.but(turns=[turn.but(steps=double(turn.steps)) for turn in script.turns])
