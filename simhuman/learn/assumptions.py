"""What was learned, in the few lines that head a report."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from simhuman.learn import inputs
from simhuman.learn.learner import Lesson


def assumptions(lesson: Lesson) -> Iterator[str]:
    learned = lesson.learned
    yield from (f"The {name} is {value} (--{name})." for name, value in inputs.describe(learned))
    if learned.reply is not None:
        yield f'The reply is in "{learned.reply}" (--reply).'
    yield f"Gated: {', '.join(learned.gated) or 'nothing'}."
    if inline := [name for name, gate in learned.gated.items() if gate.effect]:
        yield f"The first contact with the outside counts as the run of: {', '.join(inline)}."
    if narrowed := [name for name, gate in learned.gated.items() if gate.when]:
        yield f"The gate's own condition decides which calls need approval: {', '.join(narrowed)}."
    places: dict[str, list[str]] = defaultdict(list)
    for place, review in learned.reviews.items():
        if review.approve is not None:
            others = f" Not tried: {_values(lesson.untried[place], ', ')}." if lesson.untried[place] else ""
            places[f"yes is {_values([review.approve])}, and no is {_values(review.reject)}.{others}"].append(place)
    yield from (f"At {', '.join(names)}, {answers}" for answers, names in places.items())
    if learned.gated and not places:
        yield "Yes and no are said as the gate's own format, or your dialect, defines them."
    for place, question in learned.questions.items():
        yield f"At {place}, the agent asks a question, and takes {_values(question.values or [question.answer])}."
    yield from lesson.remarks
    if lesson.unasked:
        yield f"Run with nobody asked: {', '.join(lesson.unasked)}. If one needs approval, that is a bug."


def _values(values: Iterable[object], joint: str = " or ") -> str:
    return joint.join(json.dumps(value, ensure_ascii=False) for value in values)
