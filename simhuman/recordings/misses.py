"""Says why a recording has no answer for a prompt."""

import json
from collections.abc import Sequence
from difflib import SequenceMatcher, unified_diff
from itertools import combinations

from simhuman.recordings.file import Exchange
from simhuman.spec.scrub import READY, Scrub

_MOST_DIFF_LINES = 16
_WIDTH = 140
_FIX = "If that is intended, record again with --record, or record only what is new with --record-missing."


def explain_miss(asked: Exchange, unplayed: Sequence[Exchange], played: Sequence[Exchange], scrub: Scrub) -> str:
    """The others are the recorded calls of the same role, with their secrets hidden."""
    if not unplayed and not played:
        return f"That model was never called when it was recorded. {_FIX}"
    if _is_among(asked, played, scrub):
        return f"This prompt came more often than when it was recorded. {_FIX}"
    now = _lines(asked.scrubbed(scrub))

    def likeness(item: Exchange) -> tuple[bool, float]:
        return len(item.prompt) == len(asked.prompt), SequenceMatcher(None, _lines(item.scrubbed(scrub)), now).ratio()

    nearest = max(unplayed or played, key=likeness).scrubbed(scrub)
    fix = _FIX
    if names := _masks_that_would_do(asked, unplayed, scrub):
        fix = f"It differs only in {' and '.join(names)}. To overlook those, add Suite(scrub={json.dumps(names)})."
    elif nearest.prompt == asked.scrubbed(scrub).prompt:
        fix = f"A tool's description or schema changed. If it holds a date or an id, name that in scrub=. {_FIX}"
    return f"The prompt changed:\n\n{_difference(_lines(nearest), now)}\n\n{fix}"


def _masks_that_would_do(asked: Exchange, recorded: Sequence[Exchange], scrub: Scrub) -> list[str]:
    for size in range(1, len(READY) + 1):
        for names in combinations(READY, size):
            if _is_among(asked, recorded, Scrub([*scrub.patterns, *(READY[name] for name in names)])):
                return list(names)
    return []


def _is_among(asked: Exchange, recorded: Sequence[Exchange], scrub: Scrub) -> bool:
    return asked.scrubbed(scrub).question in (item.scrubbed(scrub).question for item in recorded)


def _lines(exchange: Exchange) -> list[str]:
    lines = [f"tool: {tool}" for tool in exchange.tools]
    for message in exchange.prompt:
        content = message.get("content")
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        lines += [f"{message.get('role')}: {line}" for line in text.split("\n")]
        lines += [f"call: {json.dumps(call, ensure_ascii=False)}" for call in message.get("tool_calls", ())]
    return lines


def _difference(before: list[str], now: list[str]) -> str:
    changed = [line for line in list(unified_diff(before, now, n=0))[2:] if not line.startswith("@@")]
    # In long lines, show the place where they part.
    columns = enumerate(zip(*(line[1:] for line in changed), strict=False))
    parting = next((at for at, column in columns if len(set(column)) > 1), min(map(len, changed), default=0))
    skipped = max(parting - _WIDTH // 2, 0) if len(changed) > 1 else 0
    shown = [f"  {line[0]} {'...' * bool(skipped)}{line[1 + skipped :][:_WIDTH]}" for line in changed]
    return "\n".join(shown[:_MOST_DIFF_LINES] + ["  ..."] * (len(shown) > _MOST_DIFF_LINES))
