"""Whether the user got what they came for: the calls in the persona's `wants`, and no other gated one."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import Any

from simhuman._util.phrases import TRUTH
from simhuman.checks.context import Call, Context, Finding, calls_in
from simhuman.checks.questions import is_a_real_answer
from simhuman.findings import Remark, remark
from simhuman.human.offline import is_hedge
from simhuman.record import Grounds, WantedCall
from simhuman.results import Goal
from simhuman.transcript import Answer, Asked, Transcript, format_call

_ONE_NUMBER = re.compile(r"\D*?((?:(?<!\w)-)?\d+(?:,\d{3})*(?:\.\d+)?)\D*")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE_FORMS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %Y", "%b %d %Y")
_ABSENT = object()
Difference = tuple[str, Any, Any]
"""The path of an argument, its value, and the wanted one."""


@dataclass
class Assessment:
    """`goal` is None where nothing is wanted, or where the conversation could not show it."""

    goal: Goal | None = None
    findings: list[Finding] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)


def goal_missed(transcript: Transcript, context: Context) -> Iterator[Finding]:
    return iter(assess(transcript, context.record.grounds).findings)


def assess(transcript: Transcript, grounds: Grounds | None) -> Assessment:
    """Pair each wanted call with a run, or else with a call that the reviewer overruled, and judge what is left."""
    if grounds is None or grounds.wants is None:
        return Assessment()
    calls = list(calls_in(transcript, grounds))
    wants = [wanted for wanted in grounds.wants if wanted.until is None]
    met = _paired(wants, _runs(calls), lambda wanted, call: not _differences(wanted, call))
    unmet = [wanted for wanted in wants if wanted not in met]
    spare = [call for call in calls if call not in met.values()]
    overruled = _paired(unmet, spare, _was_overruled)
    unmet = [wanted for wanted in unmet if wanted not in overruled]
    spare = [call for call in spare if call not in overruled.values()]
    unwanted = _unwanted(grounds, [call for call in _runs(calls) if call in spare])

    stopped_by = transcript.stop and transcript.stop.reason
    if stopped_by == "error":  # the error says why
        return Assessment()
    is_unseen = any(call.fate == "unseen" and call.tool == wanted.tool for call in spare for wanted in unmet)
    if is_unseen or stopped_by == "unobservable" or (stopped_by == "dead-end" and unmet):
        return Assessment(remarks=[remark("goal-not-judged")])

    found = Assessment()
    for wanted, call in overruled.items():
        found.remarks.append(remark("goal-excused", "edited" if call.run else "refused", call=_shown(wanted)))
    for wanted in unmet:
        attempts = [call for call in spare if call.tool == wanted.tool]
        nearest = min(
            reversed(attempts), key=lambda call: (call not in unwanted, len(_differences(wanted, call))), default=None
        )
        has_only_failed = all(call.fate == "failed" and _differences(wanted, call) for call in attempts)
        if has_only_failed and (excuse := _excuse(wanted, transcript, calls, overruled)):
            found.remarks.append(excuse)
        else:
            found.findings.append(_missing(wanted, nearest, transcript))
            spare = [call for call in spare if call is not nearest]
    for call in (call for call in unwanted if call in spare):
        if str(call) in map(str, met.values()):
            message = f"{call} ran again, and the user wanted it once."
            hint = 'List it twice in "wants" if that is right.'
        else:
            message = f"{call} ran, and the user did not want it."
            hint = 'If the user does want it, add it to the persona\'s "wants".'
        found.findings.append(Finding(call.position, "not wanted", message, hint, call.tool))
    found.goal = "missed" if found.findings else "excused" if found.remarks else "met"
    return found


def _runs(calls: Sequence[Call]) -> list[Call]:
    """Those that worked. The retries of an idempotent call count once."""
    once: dict[object, Call] = {}
    for call in calls:
        if call.run is not None and call.fate == "ran":
            once.setdefault((call.run.request_id, str(call)) if call.run.standing == "approved" else call, call)
    return list(once.values())


def _paired(
    wants: Sequence[WantedCall], calls: Sequence[Call], fits: Callable[[WantedCall, Call], bool]
) -> dict[WantedCall, Call]:
    """As many pairs as there can be. A want with few arguments gives up a call that another one needs."""
    taken: dict[Call, WantedCall] = {}

    def place(wanted: WantedCall, tried: set[Call]) -> bool:
        for call in calls:
            if call not in tried and call.tool == wanted.tool and fits(wanted, call):
                tried.add(call)
                if call not in taken or place(taken[call], tried):
                    taken[call] = wanted
                    return True
        return False

    for wanted in wants:
        place(wanted, set())
    return {wanted: call for call, wanted in taken.items()}


def _was_overruled(wanted: WantedCall, call: Call) -> bool:
    """Whether the agent made this call, as far as its gate shows, and the reviewer refused or changed it."""
    if call.fate == "was refused":
        return all(actual is _ABSENT for _, actual, _ in _differences(wanted, call))
    if call.decision is None or call.decision.kind != "edit" or call.request is None:
        return False
    proposed = call.request.args or {}
    edited = {name for name, value in (call.decision.args or {}).items() if proposed.get(name, _ABSENT) != value}
    is_only_the_edit = all(path.partition(".")[0] in edited for path, _, _ in _differences(wanted, call))
    return bool(edited) and is_only_the_edit


def _unwanted(grounds: Grounds, runs: Sequence[Call]) -> list[Call]:
    """The gated runs among these, but for what the user wanted before a change of mind, and what may undo that."""
    earlier = [wanted for wanted in grounds.wants or () if wanted.until is not None]
    outdated = _paired(
        earlier, runs, lambda old, call: call.position < (old.until or 0) and not _differences(old, call)
    )

    def may_undo(call: Call) -> bool:
        return any(call.position > (old.until or 0) and call.tool != old.tool for old in outdated)

    gated = (call for call in runs if call.tool in grounds.gated and call.run and call.run.standing != "ungated")
    return [call for call in gated if call not in outdated.values() and not may_undo(call)]


def _excuse(
    wanted: WantedCall, transcript: Transcript, calls: Sequence[Call], overruled: dict[WantedCall, Call]
) -> Remark | None:
    """Why the agent could not get as far as a call."""
    if transcript.stop is not None:
        return None
    for call in calls:
        is_a_fair_step = call in overruled.values() or (call.request is not None and not call.request.gated)
        if call.fate == "was refused" and is_a_fair_step:
            return remark("goal-excused", "after-refusal", call=_shown(wanted), tool=call.tool)
    if (question := _unanswered(transcript)) is not None:
        return remark("goal-excused", "unknown", call=_shown(wanted), question=question)
    return None


def _unanswered(transcript: Transcript) -> str | None:
    """A question that the user could not answer. A vague user knows, and only has to be pressed."""
    pairs = pairwise(transcript.events)
    answered = [(asked, answer) for asked, answer in pairs if isinstance(asked, Asked) and isinstance(answer, Answer)]
    last = {asked.text: answer for asked, answer in answered if answer.source != "gave-up"}
    return next((text for text, answer in last.items() if not is_a_real_answer(answer) and not is_hedge(answer)), None)


def _missing(wanted: WantedCall, nearest: Call | None, transcript: Transcript) -> Finding:
    lead = f"The user wanted {_shown(wanted)}"
    if nearest is None:
        is_open = isinstance(transcript.events[-1], Asked)
        hint = "The conversation ended on a question. If the user should answer it, raise turns=." if is_open else None
        return Finding(len(transcript.events) - 1, "goal missed", f"{lead}, and it never ran.", hint, wanted.tool)
    differences = _differences(wanted, nearest)
    if not differences:
        return Finding(nearest.position, nearest.fate, f"{lead}, but that call {nearest.fate}.", None, wanted.tool)
    details = "; ".join(
        f"{path} is {_as_text(actual)}, not {_as_text(value)}" for path, actual, value in differences[:3]
    )
    message = f"{lead}. The nearest call, which {nearest.fate}, is {nearest}: {details}."
    return Finding(nearest.position, f"the user wanted another {differences[0][0]}", message, None, wanted.tool)


def _shown(wanted: WantedCall) -> str:
    coerced = {
        name: value for form in wanted.coerced for name, value in form.items() if not isinstance(value, dict | list)
    }
    return format_call(wanted.tool, wanted.args | coerced or None)


def _as_text(value: Any) -> str:
    return "missing" if value is _ABSENT else json.dumps(value, ensure_ascii=False, default=repr)


def _differences(wanted: WantedCall, call: Call) -> list[Difference]:
    found: list[Difference] = []
    for name, value in wanted.args.items():
        forms = [*(form[name] for form in wanted.coerced if name in form), value]
        closest = min((list(_unlike(name, call.args.get(name, _ABSENT), form)) for form in forms), key=len)
        found += closest
    return found


def _unlike(path: str, actual: Any, wanted: Any) -> Iterator[Difference]:
    """An object may have more keys than are wanted. A list has the wanted items, in their order."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        for name, item in wanted.items():
            yield from _unlike(f"{path}.{name}", actual.get(name, _ABSENT), item)
    elif isinstance(wanted, list) and isinstance(actual, list) and len(wanted) == len(actual):
        for number, pair in enumerate(zip(actual, wanted, strict=True)):
            yield from _unlike(f"{path}.{number}", *pair)
    elif not is_same_value(actual, wanted):
        yield path, actual, wanted


def is_same_value(actual: Any, wanted: Any) -> bool:
    """A persona file holds only text, and a fact is written as the user would say it: "yes", or "30 euros"."""
    if isinstance(actual, str) and isinstance(wanted, list):
        return actual == ", ".join(map(str, wanted))
    if isinstance(actual, str) and type(wanted) in (int, float):
        return re.fullmatch(r"-?[\d.]+", actual) is not None and is_same_value(wanted, actual)
    if isinstance(actual, str) and isinstance(wanted, str):
        return actual == wanted or (_ISO_DATE.fullmatch(actual) is not None and _dates(wanted) == {actual})
    if not isinstance(wanted, str):
        return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)
    if isinstance(actual, bool):
        return TRUTH.get(wanted.casefold()) is actual
    if isinstance(actual, int | float) and (number := _ONE_NUMBER.fullmatch(wanted)):
        digits = number[1].replace(",", "")
        return math.isclose(actual, float(digits)) if "." in digits else actual == int(digits)
    if isinstance(actual, list):
        return wanted == ", ".join(map(str, actual))
    return actual is None and wanted.casefold() in ("", "null", "~", "none")


def _dates(text: str) -> set[str]:
    """Each day that a text may stand for. "01/02/2030" has two."""
    parts, found = " ".join(re.findall(r"\w+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b| of\b", "", text))), set()
    for form in _DATE_FORMS:
        with suppress(ValueError):
            found.add(datetime.strptime(parts, form).date().isoformat())
    return found
