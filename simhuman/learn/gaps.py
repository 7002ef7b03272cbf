"""What the learning left open, beyond single reviews: code that never paused, and work that follows a question."""

from collections.abc import Iterator
from dataclasses import replace
from types import CodeType

from simhuman._util.imports import shown_path
from simhuman.dialects.unknown import unknown_pause_message
from simhuman.intercept import frameworks
from simhuman.intercept.remarks import Remarks
from simhuman.learn.trials import Trials
from simhuman.pauses import Pause
from simhuman.play.agent import Agent
from simhuman.transcript import Answer, Asked


def pausing_code(agent: Agent) -> list[CodeType]:
    """The agent's own functions that call for a pause."""
    found = []
    for code, names in agent.tools.latest.own_code():
        used = [*code.co_names, *code.co_freevars, *(name for inner in _inlined(code) for name in inner.co_names)]
        values = [names[name] for name in used if name in names]
        can_pause = any(adapter.pauses(value) for adapter in frameworks.in_use for value in values)
        is_imported_inside = "interrupt" in code.co_names and "interrupt" in code.co_varnames
        found += [code] if can_pause or is_imported_inside else []
    return list(dict.fromkeys(found))


def never_paused(agent: Agent, seen: Remarks) -> list[CodeType]:
    paused = {(code.co_filename, code.co_firstlineno) for code in seen.visits.paused}
    return [code for code in pausing_code(agent) if (code.co_filename, code.co_firstlineno) not in paused]


def doubts(trials: Trials, agent: Agent, seen: Remarks) -> Iterator[str]:
    stops = [(item.subject, item.contact) for item in seen.contacts if item.fate == "stopped"]
    stops += [(f'"{run.tool}"', run.contact) for run in seen.guarded if run.contact]
    for code in never_paused(agent, seen):
        subject, contact = next((stop for stop in stops if code in stop[1].stack), next(iter(stops), (None, None)))
        why = "Give the search a way there, with --say, --input or --config."
        if contact is not None:
            why = f"{subject} {contact} first, and was stopped."
            why += " If that is the action itself, it comes before anybody is asked, which is a bug." * (
                code in contact.stack
            )
            why += contact.allow_advice
        yield f"{code.co_name}() ({shown_path(code.co_filename)}:{code.co_firstlineno}) can pause, but never did. {why}"
    yield from _work_after_questions(trials)


def _work_after_questions(trials: Trials) -> Iterator[str]:
    """A pause whose words did not show it to be a gate may still be one."""
    told: set[str] = set()
    for played in (trial.outcome for trial in trials.held):
        events = played.transcript.events
        answers = [position for position, event in enumerate(events) if isinstance(event, Answer)]
        asked = next((event for event in reversed(events) if isinstance(event, Asked) and event.pause), None)
        if not answers or asked is None or any(event.type == "request" for event in events[answers[-1] :]):
            continue
        stops = [(item.subject, item.contact) for item in played.remarks.contacts if item.position > answers[-1]]
        stops += [(item.subject, item.contact) for item in played.remarks.tool_contacts if item.tool == asked.tool]
        for place, heard in trials.listener.heard.items():
            if stops and heard.pause.origin.site == asked.site and place not in told | trials.learned.reviews.keys():
                told.add(place)
                subject, contact = stops[0]
                what = f'{subject} {contact} after the pause at "{place}", whose words do not say that it is a gate.'
                dialect = unknown_pause_message(_at_its_origin(heard.pause), [], heard.found)
                yield f"{what}{contact.allow_advice} If it is one:\n\n{dialect}"


def _at_its_origin(pause: Pause) -> Pause:
    """Its conversation has moved on, and can no longer say where it waits."""
    return replace(pause, locate=lambda: (pause.origin.node or "", {}))


def _inlined(code: CodeType) -> list[CodeType]:
    """Its comprehensions."""
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return [item for item in inner if item.co_name.startswith("<") and item.co_name != "<lambda>"]
