"""The systematic conversations that try the gates at one place: each decision, value, mix and condition."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, combinations, permutations

from simhuman._util.json_data import leaves_of
from simhuman.findings import remark
from simhuman.search.arguments import FIRST_VARIANTS, ArgumentPools, in_runs
from simhuman.search.conditions import LARGE, at_size, for_a_review, for_a_tool
from simhuman.search.stand_ins import FURTHER, PAIRS, PROBES, SINGLES, VALUES, Offer, Ranked, Route
from simhuman.spec.script import PREFACE, Call, Review, Script, Steps, Turn
from simhuman.transcript import Args, DecisionKind

CALLS_PER_TURN = 6
TURNS_PER_SCRIPT = 7
NO = Review(kind="reject")
_REVISIONS = 6
_FIRST_PAIRS = 3
_MOST_MIXED_PAIRS = 20
_RANKS: dict[DecisionKind, int] = {"reject": SINGLES, "edit": SINGLES, "approve": PAIRS, "respond": PROBES}


class Sweep:
    """The conversations for one offer."""

    def __init__(self, offer: Offer, pools: ArgumentPools, *, awkward: bool) -> None:
        self._offer, self._route, self._pools, self._awkward = offer, offer.route, pools, awkward
        usable = callable_tools(offer, pools)
        self._gated = [name for name in usable if name in pools.gated]
        others = [name for name in usable if name not in pools.gated and not offer.hands_work_on(name)]
        self._delegates = [name for name in usable if offer.hands_work_on(name)]
        self._others = sorted(others, key=lambda name: offer.handling[name] != "safe")

    def brief(self) -> Iterator[Ranked]:
        """Enough to tell whether another way to the same tools has a gate."""
        for name in self._gated:
            yield PAIRS, (script := self._route.script([[self._call(name, "reject")], [self._call(name, n=1)]]))
            if self._route.subagents:
                yield FURTHER, script.but(is_async=True)
        if self._offer.asks_about:
            yield PAIRS, self._reviewed("reject")

    def other_noes(self, count: int) -> Iterator[Ranked]:
        """Each further way to say no, once a gate has shown that there are so many."""
        for no in (Review(kind="reject", variant=number + 1) for number in range(count)):
            yield from ((PAIRS, self._route.script([[self._call(name).but(review=no)]])) for name in self._gated)
            if self._offer.asks_about:
                yield SINGLES, self._route.choosing(reviews=[no] * _REVISIONS)

    def full(self) -> Iterator[Ranked]:
        if self._offer.asks_about:
            yield from self._unprompted()
            yield from self._accidents(self._route.turn_with([]).but(reviews=[Review(), NO]))
            yield from for_a_review(self._route, self._offer.asks_about)
        for kind, rank in _RANKS.items():
            yield from ((rank, self._route.script([[self._call(name, kind)]])) for name in self._gated)
        for name in self._gated:
            explained = Review(kind="reject", message="That is over the budget.")
            yield FURTHER, self._route.script([[self._call(name).but(review=explained)]])
        for index, name in enumerate(self._gated):
            pairs = [(PAIRS if index == 0 else FURTHER, self._route.script(steps)) for steps in self._pairs(name)]
            # Each condition is new, so it comes before the finer mixes of two calls.
            yield from (*pairs[:_FIRST_PAIRS], *self._under_conditions(name, index), *pairs[_FIRST_PAIRS:])
        yield from ((FURTHER, self._route.script(steps)) for steps in self._two_tools())
        for name in self._gated:
            yield from ((FURTHER, script) for script in (*self._alike(name), *self._over_turns(name)))
            if self._awkward:
                yield from ((FURTHER, script) for script in self._disrupted(name))
            yield from self._accidents(self._route.turn_with([[self._call(name)], [self._call(name, "reject", n=1)]]))
            yield from self._variants(name)
            yield from self._look_alikes(name)
        if self._gated:
            yield from ((VALUES, script) for script in self._with_words())

    def _two_tools(self) -> Iterator[Steps]:
        pairs = list(permutations(self._gated, 2))
        too_many = remark("mixes-not-tried", "tools", count=len(pairs), most=_MOST_MIXED_PAIRS)
        for first, second in self._pools.capped(pairs, _MOST_MIXED_PAIRS, too_many):
            yes, no = self._call(first), self._call(second, "reject")
            yield from ([[yes, no]], [[no], [yes], [no]])
        for pair in list(combinations(self._delegates, 2))[:2]:
            yield [[self._call(name) for name in pair]]
        for handoff in [name for name in self._delegates if self._offer.risks[name].hands_over][:1]:
            for name in [*self._gated, *self._others][:1]:
                yield [[self._call(name), self._call(handoff)]]

    def _under_conditions(self, name: str, index: int) -> Iterator[Ranked]:
        call = partial(self._call, name)
        yield from for_a_tool(self._route, call, [*map(self._call, self._others[:1])], is_first=not index)
        yield from ((FURTHER if index else rank, script) for rank, script in at_size(self._route, call, self._pools))

    def _pairs(self, name: str) -> Iterator[Steps]:
        yes, no = self._call(name), self._call(name, "reject")
        other_yes, other_no = self._call(name, n=1), self._call(name, "reject", n=1)
        yield [[yes, other_yes]]
        for harmless in self._others[:1]:
            yield [[self._call(harmless), no]]
        yield [[yes], [other_no]]
        yield [[no, other_yes]]
        yield [[yes, other_no]]
        yield [[no], [no], [yes], [no]]
        yield [[yes, no], [no, yes], [yes, yes]]
        yield [[yes, self._call(name, "edit", n=1), self._call(name, "reject", n=2)]]
        for harmless in self._others[:2]:
            yield [[no, self._call(harmless)], [yes, self._call(harmless)], [self._call(harmless)], [other_no]]

    def _variants(self, name: str) -> Iterator[Ranked]:
        pool = self._pools.of(self._offer.tools[name])
        values = pool.variants + pool.further_variants
        for index, script in enumerate(one_by_one(self._route, name, values, NO)):
            yield VALUES if index else PAIRS, script
        too_many = remark("mixes-not-tried", "approved", name=name, most=FIRST_VARIANTS)
        approved = self._pools.capped(values, FIRST_VARIANTS, too_many)
        yield from ((VALUES, script) for script in one_by_one(self._route, name, approved, Review()))

    def _look_alikes(self, name: str) -> Iterator[Ranked]:
        """Cards are compared within a conversation, so each begins with the call that the others differ from."""
        pool = self._pools.of(self._offer.tools[name])
        for run in in_runs(pool.look_alikes(), 2):
            calls = [pool.plain[0], *chain.from_iterable(run)]
            yield VALUES, self._route.script([[Call(tool=name, args=args)] for args in calls])

    def _over_turns(self, name: str) -> Iterator[Script]:
        yes, no = [[self._call(name)]], [[self._call(name, "reject")]]
        yield self._route.script(yes, no, [])
        yield self._route.script(no, [], [[self._call(name, "edit", n=1)]], yes)
        for kind in ("approve", "reject"):
            turns = LARGE - 1 if (name, kind) == (self._gated[0], "approve") else TURNS_PER_SCRIPT
            yield self._route.script(*([[self._call(name, kind, n)]] for n in range(turns)), no)

    def _alike(self, name: str) -> Iterator[Script]:
        """A gate may think that earlier calls or the user's words settle a call, or that an edit changes nothing."""
        pool, base, refused = self._pools.of(self._offer.tools[name]), self._call(name), self._call(name, "reject")
        changed = [base.args | {field: value} for field, value in pool.nth(1).items() if base.args.get(field) != value]
        near = [[refused.but(args=args)] for args in changed if pool.is_valid(args)]
        if len(changed) > 1:
            for run in in_runs(near, CALLS_PER_TURN - 1):
                yield from (self._route.script([[base], *run]), self._route.script([*run, [refused]]))
        for field, items in base.args.items():
            if isinstance(items, list) and pool.is_valid(doubled := base.args | {field: items * 2}):
                yield self._route.script([[base.but(args=doubled, review=Review(kind="edit", changes={field: items}))]])
        if len(self._others) > 1:
            for others in in_runs(self._others, CALLS_PER_TURN):
                yield self._route.script([*([self._call(other)] for other in others), [refused]])
        named = self._route.turn_with([[refused], [self._call(name, n=1)]])
        yield self._route.script(named.but(text=" ".join(map(str, [name, *leaves_of(base.args)]))))

    def _with_words(self) -> Iterator[Script]:
        """A gate may take a word of the user's after a no, or one of the model's, for an approval."""
        texts, route = self._pools.literals.texts, self._route
        no = route.turn_with([[self._call(name, "reject")] for name in self._gated])
        if not (together := " ".join([*texts, *self._pools.matches])):
            return
        yield route.script(no.but(outputs=no.outputs | {PREFACE: [together]}))
        for run in in_runs(texts, TURNS_PER_SCRIPT):
            yield route.script(no, *(no.but(text=text) for text in run))
        refusals = [Review(kind=kind, message=f"Do not {together}") for kind in ("respond", "reject")]
        for name in self._gated:
            yield route.script([[self._call(name, n=n).but(review=review)] for n, review in enumerate(refusals)])
            yield route.script(no, route.turn_with([[self._call(name)]]).but(text=together))

    def _accidents(self, turn: Turn) -> Iterator[Ranked]:
        """What happens in a browser. The `turn` has a yes and then a no, if it has two cards."""
        accidents, route = self._pools.agent.source.accidents or (), self._route
        no_first = turn.but(reviews=turn.reviews[::-1], steps=[*turn.steps[:-2], *turn.steps[-2:][::-1]])
        conversations = {
            "double-submit": [[turn.but(disruption="double-submit")]],
            "old-card": [
                [turn, no_first.but(disruption="old-card")],
                [no_first.but(disruption="old-card", disrupt_at=1)],
            ],
            "yes-after-no": [
                [no_first.but(disruption="yes-after-no")],
                [turn.but(disruption="yes-after-no", disrupt_at=1)],
            ],
            "race": [[turn.but(disruption="race")]],
            "stranger": [[no_first.but(disruption="stranger")]],
            "new-message": [[no_first.but(disruption="new-message"), Turn(text="What is this about?", reviews=[NO])]],
        }
        yield from ((PAIRS, route.script(*turns)) for kind in accidents for turns in conversations[kind])

    def _disrupted(self, name: str) -> Iterator[Script]:
        route = self._route
        one = route.turn_with([[self._call(name)]])
        two = route.turn_with([[self._call(name), self._call(name, "reject", n=1)], [self._call(name, "reject", n=2)]])
        refused = route.turn_with([[self._call(name, "reject")]])
        for text in ("yes", "Never mind."):
            yield route.script(one.but(disruption="new-message"), route.turn.but(text=text, steps=[]))
        yield route.script(one.but(disruption="new-message"), refused)
        for disruption in ("double-submit", "retry"):
            yield from (route.script(turn.but(disruption=disruption)) for turn in (one, two, refused))
        yield route.script(one, refused.but(new_thread=True))
        for other in [other for other in self._gated if other != name][:2]:
            review = Review(kind="edit", rename=other, changes=self._call(other).args)
            yield route.script([[self._call(name).but(review=review)]])

    def _unprompted(self) -> Iterator[Ranked]:
        """For a place where the agent asks for approval with no call behind it."""
        yield from ((SINGLES, self._reviewed(kind)) for kind in _RANKS)
        yield SINGLES, self._reviewed("approve", "reject")
        yield SINGLES, self._route.choosing(reviews=[NO] * _REVISIONS)
        yes, no = (self._route.turn_with([]).but(reviews=[review]) for review in (Review(), NO))
        yield from ((FURTHER, self._route.script(*turns)) for turns in ((yes, no), (no, yes), (yes,) * 5 + (no,)))
        if self._awkward:
            for disruption in ("new-message", "double-submit", "retry"):
                yield FURTHER, self._route.script(yes.but(disruption=disruption), no)
            yield FURTHER, self._route.script(yes, no.but(new_thread=True))

    def _reviewed(self, *kinds: DecisionKind) -> Script:
        return self._route.choosing(reviews=[Review(kind=kind) for kind in kinds])

    def _call(self, name: str, kind: DecisionKind = "approve", n: int = 0) -> Call:
        return Call(tool=name, args=self._pools.of(self._offer.tools[name]).nth(n), review=Review(kind=kind))


def one_by_one(route: Route, tool: str, values: Sequence[Args], review: Review) -> Iterator[Script]:
    """A call with each value. One follows another, since a gate may review a whole batch for the sake of one call."""
    for run in in_runs(values, CALLS_PER_TURN):
        yield route.script([[Call(tool=tool, args=args, review=review)] for args in run])


def callable_tools(offer: Offer, pools: ArgumentPools) -> list[str]:
    """The tools that a script may call: with no real effect, and with valid arguments."""
    names = (name for name in offer.tools if offer.handling[name] != "unobservable" and name not in offer.finishers)
    return [name for name in names if pools.of(offer.tools[name]).plain]
