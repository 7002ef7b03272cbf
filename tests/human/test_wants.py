import re
from pathlib import Path

import pytest

from simhuman import Persona, UsageError
from simhuman.human.persona import library_names, load_persona
from simhuman.human.persona_wants import as_written, with_facts
from simhuman.init.scaffold import persona_text

HEAD = "name: Ann\ngoal: Refund.\nfacts:\n  order number: 01042\n  home: {city: Oslo}\n  items: [a, b]\n"


def loaded(text):
    (path := Path("ann.yaml")).write_text(HEAD + text)
    return load_persona(path)


@pytest.mark.parametrize(
    ("text", "wants"),
    [
        ("", None),
        ("wants:\n", None),
        ("wants: []\n", []),
        ("wants: [refund]\n", [{"refund": {}}]),
        ("wants:\n  - refund:\n", [{"refund": {}}]),
        ("wants:\n  refund: {id: 1}\n", [{"refund": {"id": "1"}}]),
        ("wants:\n  - refund:\n      id: $order number\n", [{"refund": {"id": "$order number"}}]),
    ],
)
def test_the_ways_to_write_it(text, wants):
    assert loaded(text).wants == wants


def test_what_a_dollar_stands_for():
    persona = loaded("wants:\n- a: {b: $Order_Number, c: [$home.city], d: $home, e: $items, f: $9.50, g: $$HOME}\n")
    filled = with_facts(persona.wants[0]["a"], persona.facts_by_name())
    assert filled == {"b": "01042", "c": ["Oslo"], "d": {"city": "Oslo"}, "e": ["a", "b"], "f": "$9.50", "g": "$HOME"}
    assert with_facts(as_written({"a": ["$items", "$$"]}), persona.facts_by_name()) == {"a": ["$items", "$$"]}


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("wants:\n- a\n- refund: {id: $order numbr}\n", 9, 'Did you mean "$order number"?'),
        ("wants: a refund\n", 7, "must be a list of tool calls"),
        ("wants:\n- refund:\n  id: 1\n", 8, "go further in"),
        ("wants:\n- refund: 1042\n", 8, "must be pairs"),
        ("wants:\n- refund(id=1)\n", 8, "in the place of a tool's name"),
        ("wants:\n- refund: {amount: 1,250}\n", 8, "a value that holds a comma"),
    ],
)
def test_a_slip_names_its_line_and_the_fix(text, line, advice):
    with pytest.raises(UsageError, match=rf"ann.yaml, line {line}: .*{re.escape(advice)}"):
        loaded(text)


def test_a_matcher_is_sent_to_expect():
    with pytest.raises(UsageError, match=r"expect\.ran"):
        Persona(name="a", goal="b", wants=[{"pay": {"amount": lambda amount: amount < 5}}])


def test_it_is_no_part_of_a_recording_or_of_the_library():
    assert loaded("wants: [refund]\n").own_settings() == loaded("").own_settings()
    assert all(Persona.named(name).wants is None for name in library_names())


@pytest.mark.parametrize(("gated", "wants"), [([], None), (["pay", "wipe"], [{"pay": {}}]), (["a: b"], [{"a: b": {}}])])
def test_init_writes_the_first_gate(gated, wants):
    (path := Path("user.yaml")).write_text(persona_text([], gated))
    assert load_persona(path).wants == wants
