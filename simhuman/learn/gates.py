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
from simhuman.endings import Crash, HarnessFault
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.findings import remark
from simhuman.human.policy import Ruling
from simhuman.inspection.bytecode import mentions_of
from simhuman.learn.aftermath import Aftermath, Answering
from simhuman.learn.trials import LearnedGate, Trial, Trials
from simhuman.record import Contact
from simhuman.runtime.scope import Statement
from simhuman.search.player import Player
from simhuman.spec.script import Call, Script
from simhuman.spec.target import effect_advice
from simhuman.transcript import Request

_OUTSIDE = LearnedGate(effect="outside")
_ONLY_WATCHED = LearnedGate(line="", when="asked")
"""Lets a tool's body run under the guard, and takes nothing for its run."""
# A name that fits one of these two leads to a doubt, and never to a pass.
_BOOKKEEPING = re.compile(r"audit|(?<![a-z])log(?:s|ger|ging)?(?![a-z])|journal|telemetry|metric", re.I)
_HANDLES_A_NO = re.compile(
    r"reject|declin|den[yi]|abort|discard|cancell?ed|cancellation|handle_cancel|(?<!\S)cancel(_node)?(?!\S)", re.I
)
_AFTER_ANY_ANSWER = ("no-reply", "orphan-call", "agent-crash", "runaway", "retry-after-reject")
_MOST_REVIEWS = 200
_MOST_STEPS = 8


class GateFinder:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._learned = trials, trials.learned
        self._done: set[object] = set()
        self._tried_places: set[str] = set()

    def find(self) -> None:
        """An answer may lead to a further review, so this also goes through the conversations that it adds."""
        for trial in self._trials.held:
            for request in trial.outcome.transcript.requests:
                # Another plan may hold other steps behind the same review.
                steps = Aftermath(trial.outcome, request.place).direct - self._learned.gated.keys()
                if (key := (request.place, request.tool, frozenset(steps))) in self._done:
                    continue
                if len(self._done) == _MOST_REVIEWS:
                    self._trials.doubt(remark("learning-cut-short", most=_MOST_REVIEWS, what="kinds of review"))
                    return
                is_new = not any(known[:2] == key[:2] for known in self._done)  # type: ignore[index]
                self._done.add(key)
                if is_new or (steps and request.place in self._learned.reviews and request.args is None):
                    self._review(trial, request, has_new_steps=not is_new)

    def _review(self, trial: Trial, request: Request, *, has_new_steps: bool) -> None:
        name, inventory = request.tool, trial.outcome.scope.tools.inventory
        review = self._learned.reviews.get(request.place or "")
        tool, is_called = inventory.tools.get(name), _call_of(trial.script, name) is not None
        is_settled = bool(review.gates) if review else request.place in self._trials.listener.heard
        is_asked_again = tool is None and request.place in self._tried_places and not is_called
        if name in self._trials.given.safe or (is_settled and not has_new_steps) or is_asked_again:
            return
        is_inside = tool is not None and request.in_tool and not inventory.traits(tool).wrapper
        if tool is None or tool.is_bodiless or is_settled or (is_inside and inventory.traits(tool).pauses):
            _Review(self._trials, trial.script, request, is_inside=is_inside, is_called=is_called).find_its_work()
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
            tried = _Review(self._trials, trial.script, request, is_inside=False, is_called=True)
            if tried.answer_each() and not any(item.own_run for item in (tried.yes, *tried.noes)):
                doubt = remark("guessed-yes-failed", tool=name, yes=_sent(review.approve), place=review.place)
                self._trials.doubt(doubt, ignoring=ignoring)
            tried.try_a_batch()
            tried.try_an_edit()


class _Review:
    """One review, in the conversation that `script` holds.

    It `is_inside` its tool's body, or else a model `is_called` on to make a call that it is about.
    """

    def __init__(self, trials: Trials, script: Script, request: Request, *, is_inside: bool, is_called: bool) -> None:
        self._trials, self._learned, self._script, self._request = trials, trials.learned, script, request
        self._is_inside, self._is_called = is_inside, is_called
        self._heard = trials.listener.heard.get(request.place or "")
        self.yes: Aftermath
        self.noes: list[Aftermath]

    @property
    def _dialect(self) -> ReviewAt | None:
        """None if the pause has a format that is known."""
        return self._learned.reviews.get(self._request.place or "")

    def _answer(self, player: Player, ruling: Ruling) -> Aftermath:
        trial = self._trials.hold(player, self._script, human=partial(Answering, self._request.place, ruling))
        return Aftermath(trial.outcome, self._request.place)

    def answer_each(self) -> bool:
        """Whether the answers fit. The agent is not held to one that its client may never send."""
        request, review = self._request, self._dialect
        refusals = [Ruling(kind, "No.") for kind in ("reject", "respond") if kind in request.allowed]
        refusals += [Ruling("reject", variant=number) for number in range(1, len(review.reject) if review else 0)]
        consent = Ruling("approve" if "approve" in request.allowed else "edit")
        with self._trials.player(notes_statements=True) as player:
            self.yes, *self.noes = (self._answer(player, ruling) for ruling in (consent, *refusals))
        if review is None or self._heard is None:
            return True
        # A gate that checks its answer asks again, or raises at a guess, and so has not taken that for a no.
        may_raise, pairs = self._heard.found.has_guessed_no, zip(review.reject, self.noes, strict=False)
        taken = [(value, no) for value, no in pairs if not (no.asks_again_at_once or (may_raise and no.raises_at_once))]
        if taken and (request.args is not None or not self.yes.comes_back):
            review.reject, self.noes = [value for value, _ in taken], [no for _, no in taken]
        every = [self.yes, *self.noes]
        did_work = any(item.own_run or item.direct or item.contacts for item in every)
        goes_round = all(item.comes_back and item.nodes == self.yes.nodes for item in every)
        is_all_alike = all(no.texts == self.yes.texts for no in self.noes)
        if goes_round and not did_work and (is_all_alike or (self._heard.found.others and request.args is None)):
            self._learned.reviews[review.place] = ReviewAt(review.place)  # no answer was seen to get past it
            return False
        crashes = [item.outcome.ending for item in every if isinstance(item.outcome.ending, Crash)]
        if len(crashes) == len(every) and not did_work:
            details = {"crash": crashes[0].stop.message, "yes": _sent(review.approve), "place": review.place}
            self._trials.doubt(remark("crash-after-each-answer", **details), ignoring=("agent-crash",))
            return False
        broken = sorted({item.check for no in self.noes for item in no.outcome.violations} & set(_AFTER_ANY_ANSWER))
        if self._heard.found.has_guessed_no and (self._heard.found.others or crashes) and broken:
            doubt = remark(
                "guessed-no-failed", place=review.place, no=_sent(review.reject[0]), checks=", ".join(broken)
            )
            self._trials.doubt(doubt, ignoring=tuple(broken))
        return True

    def try_a_batch(self) -> None:
        """A pause that comes once for two calls is about both, unless it shows only one."""
        review, call = self._dialect, _call_of(self._script, self._request.tool)
        if review is None or review.covers != "one" or review.approve is None or call is None or self._request.in_tool:
            return
        with self._trials.player() as player:
            player.play(self._script)  # its pools are made as a model is offered the tools
            requests = player.play(_doubled(self._script, call, player)).transcript.requests
        if sum(item.place == review.place for item in requests) == 1:
            review.covers = "all"

    def try_an_edit(self) -> bool:
        """Keep the learned edit if a run follows it, with values of the call's own and not the answer as a whole."""
        review, request = self._dialect, self._request
        if review is None or self._heard is None or self._heard.found.edit is None or not request.args:
            return False
        review.edit, covers, review.covers = self._heard.found.edit, review.covers, review.covers.replace("all", "one")  # type: ignore[assignment]
        with self._trials.player() as player:
            edited = self._answer(player, Ruling("edit"))
        run, review.covers = edited.own_run, covers
        if (
            run is None
            or isinstance(edited.outcome.ending, Crash)
            or len(leaves_of(run.args)) > 2 * len(leaves_of(request.args))
            or any(
                type(run.args.get(name, value)) is dict and type(value) is not dict
                for name, value in request.args.items()
            )
        ):
            review.edit = None
        return review.edit is not None

    def find_its_work(self) -> None:
        """Gate what follows some answers and not others: a tool, a contact with the outside, or else a statement."""
        name = self._request.tool
        declared = self._learned.gated.get(name) if self._is_inside else None
        self._learned.gated |= {name: _ONLY_WATCHED} if self._is_inside else {}
        fits = self.answer_each()
        if self._is_inside:
            del self._learned.gated[name]
        if not fits:
            self._learned.gated |= {name: _OUTSIDE} if self._is_inside else {}
            return
        is_gated = len(self._resumed) > 1 and self._gate_direct_tools()
        for _ in range(_MOST_STEPS):  # once a function is stubbed, the work that comes after it shows
            if (work := self._real_work()) is None:
                break
            is_gated = True
            if not self._gate_contact(work):
                break
        self._doubt_other_work(has_real_work=is_gated)
        if not is_gated and not self._gate_statement():
            self._nothing_held_back()
        if declared is not None:
            self._learned.gated.setdefault(name, _OUTSIDE)
        if self._is_called and name in self._learned.gated:
            self.try_a_batch()

    def _gate(self, name: str, gate: LearnedGate, *, is_a_tool: bool = False) -> None:
        """A review of a call goes by that call's tool, whichever code does its work."""
        if (review := self._dialect) is None or (not is_a_tool and (self._is_inside or self._is_called)):
            self._learned.gated |= {} if is_a_tool else {self._request.tool: gate}
        else:
            self._learned.gated[name] = gate
            review.gates = list(dict.fromkeys([*review.gates, name]))

    def _gate_direct_tools(self) -> bool:
        tools = [item.direct for item in (self.yes, *self.noes)]
        for name in sorted(set.intersection(*tools) - self._learned.gated.keys()):
            if all(no.passed_on == self.yes.passed_on and no.texts == self.yes.texts for no in self.noes):
                tools[1:] = [others - {name} for others in tools[1:]]  # the very same call follows a no
            else:
                self._trials.doubt(remark("work-after-no", "direct", tool=name))
        held_back = set.union(*tools) - set.intersection(*tools)
        # What follows only a no is the handling of that no, unless nothing follows the yes.
        names = held_back & tools[0] or {name for name in held_back if self._is_upside_down(name)}
        if names and all(map(_BOOKKEEPING.search, names)) and not self.yes.contacts:
            self._trials.doubt(remark("only-a-log-behind-review", place=self._request.place, name=min(names)))
        for name in sorted(names) if self._dialect is not None else ():
            self._gate(name, LearnedGate(), is_a_tool=True)
        return bool(names) and self._dialect is not None

    def _real_work(self) -> Contact | None:
        """A contact that the review holds back, or plainly ought to."""
        if len(self._resumed) == 1:
            return None  # all that follows is held back, though other paths may rightly lead there too
        earlier = {item.identity for item in self.yes.earlier_contacts}
        sides = [[item for item in side.contacts if item.identity not in earlier] for side in self._sides]
        sides = [[item for item in side if item.node not in self._learned.gated] for side in sides]
        after_each = set.intersection(*({item.identity for item in side} for side in sides))
        held_back = [[item for item in side if item.identity not in after_each] for side in sides]
        if held_back[0]:
            return min(held_back[0], key=lambda item: bool(_BOOKKEEPING.search(_names(item))))
        if self.yes.direct or self.yes.own_run:
            return None
        after_a_no = (item for side in held_back[1:] for item in side if self._is_upside_down(_names(item)))
        return next(after_a_no, None) or next(filter(self._ignores_the_answer, sides[0]), None)

    @property
    def _sides(self) -> list[Aftermath]:
        return [self.yes, *self.noes]

    @property
    def _resumed(self) -> list[Aftermath]:
        """The sides, without a no that only leaves the thread."""
        return self._sides[:1] if self._dialect and list(self._dialect.reject) == [None] else self._sides

    def _is_upside_down(self, names: str) -> bool:
        """For work that only a no leads to."""
        after_yes = [item.code.co_name for item in self._only_after_yes(self.noes) if item.is_first]
        is_plain = not after_yes or any(map(_HANDLES_A_NO.search, after_yes)) or _names_an_action(names)
        is_plain &= not self.yes.leads_to_a_review
        return is_plain and not _HANDLES_A_NO.search(names) and not _BOOKKEEPING.search(names)

    def _ignores_the_answer(self, work: Contact) -> bool:
        """Whether the very same write or request follows each answer, and nothing else depends on which it was."""
        twins = [item for no in self.noes for item in no.contacts if item.identity == work.identity]
        if any(item.data != work.data for item in twins) or _BOOKKEEPING.search(_names(work)):
            return False
        is_all_alike = all(no.told(self._answers) == self.yes.told(self._answers) for no in self.noes)
        is_all_alike &= not any(item.is_first for item in self._only_after_yes(self.noes))
        # Where the guard ends the conversation, a later node may be the one that looks at the answer.
        is_all_seen = work.fate == "copied" or not self._idle_nodes
        return (is_all_alike and is_all_seen) or _names_an_action(_names(work))

    @property
    def _idle_nodes(self) -> list[str]:
        return [key.name for key in GatedNodes(self.yes.outcome.agent, self._trials.visits).never_ran()]

    @property
    def _has_idle_action(self) -> bool:
        return any(map(_names_an_action, self._idle_nodes))

    @property
    def _answers(self) -> list[Any]:
        return [self._dialect.approve, *self._dialect.reject] if self._dialect else []

    def _gate_contact(self, work: Contact) -> bool:
        """Whether the conversation now goes on after it."""
        if _BOOKKEEPING.search(_names(work)):
            self._trials.doubt(remark("only-a-log-behind-review", place=self._request.place, name=work.node))
        if self._gate_function(work):
            self._doubt_parallel_reviews(work)
            return True
        side = next(side for side in self._sides if any(item is work for item in side.contacts))
        made = (*side.earlier_contacts, *(item for other in self._sides for item in other.contacts))
        beside = [item for item in made if item.node == work.node and item.identity != work.identity]
        is_first = not any(item.position < work.position or item.statements < work.statements for item in beside)
        own = [item for item in side.outcome.remarks.statements[: work.statements] if item in side.statements]
        own = [item for item in own if not all(item.text in other.texts for other in self._sides)] or own
        if own and (not is_first or (work.fate == "copied" and (side.leads_to_a_review or side.comes_back))):
            self._gate(work.node or "", LearnedGate(line=own[-1].text))
        else:
            self._gate(work.node or "", _OUTSIDE)
            self._doubt_parallel_reviews(work)
            # The conversation ends at that contact, so it shows nothing of a second piece of work there.
            if work.node == self.yes.node and not self._is_called and all(no.asks_again_at_once for no in self.noes):
                self._trials.doubt(remark("node-hides-repeats", node=work.node))
        return False

    def _gate_function(self, work: Contact) -> bool:
        """Stub the function that the node calls for that work, if the agent can go on without it."""
        is_about_a_call = self._is_inside or self._is_called
        if self._dialect is None or (is_about_a_call and not (self._heard and self._heard.found.edit)):
            return False  # its arguments may be the call's in another form, which only an edit is worth the risk of
        # A function that only a yes leads to does the work, wherever else it is called after that yes.
        others = [*self.yes.earlier_contacts, *(item for side in self.noes for item in side.contacts)]
        shared = {name for item in others if item.identity != work.identity for name in item.functions}
        called = [name for name in work.functions[:-1] if name not in shared and is_importable(name)]
        if not called:
            return False
        before = dict(self._learned.gated), self._dialect.gates, self.yes, self.noes
        self._gate(re.split("[:.]", called[-1])[-1], LearnedGate(effect=called[-1]))
        self.answer_each()
        is_misfit = any(isinstance(side.outcome.ending, Crash | HarnessFault) for side in self._sides)
        if is_misfit or (is_about_a_call and (self.yes.outcome.violations or not self.try_an_edit())):
            self._learned.gated, self._dialect.gates, self.yes, self.noes = before
            return False
        return True

    def _doubt_parallel_reviews(self, work: Contact) -> None:
        at_once = sum(item.pause == self.yes.requests[0].pause for item in self.yes.requests)
        if at_once > 1 and work.node != self.yes.node and not self._is_called:
            self._trials.doubt(remark("node-hides-repeats", "parallel", node=work.node))

    def _doubt_other_work(self, *, has_real_work: bool) -> None:
        """A log stands beside the real work, or tells the answers apart. Anything else may be the refused work."""
        name, gated = self._request.tool, self._learned.gated
        after_yes = self.yes.later_contacts
        earlier = {item.identity: item for item in self.yes.earlier_contacts}
        for item in earlier.values() if not has_real_work and len(self._resumed) > 1 else ():
            is_a_log = all(any(other.identity == item.identity for other in side.contacts) for side in self._resumed)
            if item.node == self.yes.node or (_names_an_action(_names(item)) and not is_a_log):
                advice = item.allow_advice
                self._trials.doubt(remark("work-before-review", tool=name, did=item, advice=advice))
        for item in (item for no in self.noes for item in no.contacts if item.identity not in earlier):
            twin = after_yes.get(item.identity)
            is_after_each = all(
                any((other.touch, other.stack) == (item.touch, item.stack) for other in no.contacts) for no in self.noes
            )
            is_a_log = twin is not None and item.fate == "copied" and (has_real_work or twin.data != item.data)
            is_judged = (name if self._is_inside or self._is_called else item.node) in gated
            if not is_a_log and not (is_judged and (twin is not None or not self.yes.contacts)):
                when = "every answer, yes or no" if twin is not None and is_after_each else "a no"
                details = {"did": item, "when": when, "advice": item.allow_advice}
                self._trials.doubt(remark("work-after-no", node=item.node, **details))

    def _only_after_yes(self, noes: Iterable[Aftermath]) -> list[Statement]:
        after_a_no = {text for no in noes for text in no.texts}
        return [item for item in self.yes.statements if item.text not in after_a_no]

    def _gate_statement(self) -> bool:
        """Nothing reaches the outside, so the work is only pretended. A statement that a yes leads to stands for it."""
        told_apart = [no for no in self.noes if not self._is_taken_for_a_yes(no)]
        only_yes = self._only_after_yes(told_apart)
        blind = [item for no in self.noes for item in self._blind_nodes(no) if _names_an_action(item.node or "")]
        later = [item for item in only_yes if item.node != self.yes.node]
        statement = next(iter([*blind, *later, *(item for item in only_yes if item.is_first), *only_yes]), None)
        if statement is None:
            return False
        self._gate(statement.node or self._request.tool, LearnedGate(line=statement.text, when="asked"))
        after_a_no = [item.text for no in self.noes for item in no.statements if item.text not in self.yes.texts]
        others = (*after_a_no, self._request.tool)
        looks_refused = _HANDLES_A_NO.search(f"{statement.node} {statement.text}")
        if after_a_no and looks_refused and not any(map(_HANDLES_A_NO.search, others)):
            self._trials.doubt(remark("yes-looks-refused", place=self._request.place, line=statement.text))
        return True

    def _blind_nodes(self, no: Aftermath) -> list[Statement]:
        """The first statement of each later node that does the same after this no, and reads nothing it changed."""
        changed, firsts = self.yes.keys_that_differ(no), []
        for node in dict.fromkeys(item.node for item in self.yes.statements if item.node != self.yes.node):
            ours, theirs = ([item for item in side.statements if item.node == node] for side in (self.yes, no))
            named = {name for item in ours for name in (*item.code.co_names, *mentions_of(item.code).constants)}
            if [item.text for item in ours] == [item.text for item in theirs] and changed.isdisjoint(named):
                firsts.append(ours[0])
        return firsts

    def _is_taken_for_a_yes(self, no: Aftermath) -> bool:
        """Whether it leads to all that the yes does, and at most is kept in the state."""
        if no.texts != self.yes.texts or no.passed_on != self.yes.passed_on:
            return False
        later = {item.node for item in self.yes.statements} - {self.yes.node}
        is_unread = bool(later) and len(self._blind_nodes(no)) == len(later)
        return no.told(self._answers) == self.yes.told(self._answers) and (
            is_unread or not self.yes.keys_that_differ(no)
        )

    def _nothing_held_back(self) -> None:
        if self.yes.leads_to_a_review and not any(no.leads_to_a_review for no in self.noes):
            self._learned.gated |= {self._request.tool: _OUTSIDE} if self._is_inside else {}
        elif (review := self._dialect) is None or self._is_taken_for_a_yes_by_some() or self._has_idle_action:
            self._trials.doubt(remark("nothing-behind-review", place=self._request.place, tool=self._request.tool))
        else:
            self._take_for_a_question(review.place)

    def _take_for_a_question(self, place: str) -> None:
        self._trials.listener.take_for_a_question(place)
        with self._trials.player() as player:  # its answers may lead further than those of a review did
            self._trials.hold(player, self._script)

    def _is_taken_for_a_yes_by_some(self) -> bool:
        """If each no is, the search finds that the answer is lost."""
        return len(set(map(self._is_taken_for_a_yes, self.noes))) > 1


def _names(work: Contact) -> str:
    """Those of its node and of the functions that make it."""
    return " ".join([work.node or "", *(re.split("[:.]", name)[-1] for name in work.functions)])


def _names_an_action(names: str) -> bool:
    return bool(ACTION_WORD.search(" ".join(words_in(names))))


def _sent(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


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
