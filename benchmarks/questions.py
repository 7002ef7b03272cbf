"""Scores the offline persona on questions that people wrote. Usage: python -m benchmarks.questions FOLDER [PART ...]

FOLDER is a copy of google-research-datasets/dstc8-schema-guided-dialogue (Rastogi et al., CC BY-SA 4.0). A question is
a turn in which the assistant only requests slots. The facts are the first values that the user gave in that dialogue.
"""

import argparse
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from simhuman import Persona
from simhuman.human.offline import OfflinePersona
from simhuman.pauses import Question

# The split, and the "service/dialogue id" of what is taken from it.
# Only the first two may be read while the matcher is changed.
PARTS = {
    "tuning": ("train", r".*_1/.*|.*[02468]"),
    "dev": ("dev", r".*"),
    "held-out": ("train", r".*_[2-9]/.*[13579]"),
    "test": ("test", r".*"),
}
READABLE = ("tuning", "dev")
FEWEST_FACTS = 3


@cache
def cut(folder: Path, part: str) -> list[dict]:
    """Each wording once, from the dialogues about a single service. A held-out part has no readable part's wording."""
    split, taken = PARTS[part]
    rows = {}
    for path in sorted((folder / split).glob("dialogues_*.json")):
        for dialogue in json.loads(path.read_text()):
            service, *others = dialogue["services"]
            if not others and re.fullmatch(taken, f"{service}/{dialogue['dialogue_id']}"):
                for row in questions_in(dialogue):
                    rows.setdefault(row["question"], row)
    read = set() if part in READABLE else {row["question"] for other in READABLE for row in cut(folder, other)}
    return [row for question, row in rows.items() if question not in read]


def questions_in(dialogue: dict) -> Iterator[dict]:
    facts = {}
    for turn in dialogue["turns"]:
        for action in turn["frames"][0]["actions"]:
            if turn["speaker"] == "USER" and action["act"] == "INFORM":
                facts.setdefault(action["slot"], action["values"][0])
    facts = {name: value for name, value in sorted(facts.items()) if value != "dontcare"}
    if len(facts) < FEWEST_FACTS or len({value.casefold() for value in facts.values()}) < len(facts):
        return  # an answer would not show which of two equal facts it tells
    for turn in dialogue["turns"]:
        actions = turn["frames"][0]["actions"]
        if turn["speaker"] == "SYSTEM" and all(item["act"] == "REQUEST" and item["slot"] in facts for item in actions):
            options = [value for item in actions for value in item["values"]]
            yield {
                "service": dialogue["services"][0],
                "facts": facts,
                "question": turn["utterance"],
                "options": options if len(options) > 1 and len(actions) == 1 else [],
                "asked": [item["slot"] for item in actions],
            }


def told(row: dict) -> set[str]:
    """The facts in the answer. The longest value goes first, so that the 4 of "March 4" is not also 4 seats."""
    persona = OfflinePersona(Persona(name="Customer", goal="Get help.", facts=row["facts"]))
    answer, found = persona.answer(Question(row["question"], row["options"])).text, set()
    for name in sorted(row["facts"], key=lambda name: len(row["facts"][name]), reverse=True):
        value = re.compile(rf"(?<!\w){re.escape(row['facts'][name])}(?!\w)", re.IGNORECASE)
        if value.search(answer):
            answer = value.sub(" ", answer, count=1)
            found.add(name)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", default=READABLE, help=", ".join(PARTS))
    parser.add_argument("--misses", action="store_true", help=f"list them, for {' and '.join(READABLE)} only")
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f'There is no part "{part}". Choose from: {", ".join(PARTS)}.')
        if not (rows := cut(options.folder, part)):
            parser.error(f"{options.folder / PARTS[part][0]} holds no dialogues. Name the data set's top folder.")
        exact = unasked = guessed = 0
        for row in rows:
            said, asked = told(row), set(row["asked"])
            others = {name: value for name, value in row["facts"].items() if name not in asked}
            exact += said == asked
            unasked += bool(said - asked)
            guessed += bool(told(row | {"facts": others}))
            if options.misses and part in READABLE and said != asked:
                print(f"  {row['question']}  asked {sorted(asked)}, told {sorted(said)}")
        print(
            f"{part}: of {len(rows)} questions, {exact / len(rows):.1%} get exactly the facts asked for, and "
            f"{unasked / len(rows):.1%} a fact unasked. Without those facts, {guessed / len(rows):.1%} get another."
        )


if __name__ == "__main__":
    main()
