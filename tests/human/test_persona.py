import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import jsonschema
import pytest
from kit import ROOT

from simhuman.errors import UsageError
from simhuman.human import persona as persona_module
from simhuman.human.persona import Persona, library_names, load_persona

EDITOR_SCHEMA = json.loads((ROOT / "simhuman" / "persona.schema.json").read_text())


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setattr(persona_module, "LIBRARY", tmp_path)
    (tmp_path / "very_brief.yaml").write_text(
        "name: Brief\ngoal: Buy tea.\nstyle: Few words.\npatience: 3\nprefers: free_text\n"
        "facts: {tea: green}\nanswers: {survey: No., newsletter: Never.}\n"
    )


def test_python_values_become_text():
    facts = {
        "cups": 0,
        "price": Decimal("1.10"),
        "sugar": False,
        "day": date(2026, 1, 2),
        "teas": ("green", "mint"),
        "home": {"city": "Oslo", "floor": None},
        "guests": [{"name": "Ana"}, {"name": "Bo"}],
    }
    assert Persona(name="A", goal="B", facts=facts).flat_facts() == [
        ("cups", "0"),
        ("price", "1.10"),
        ("sugar", "no"),
        ("day", "2026-01-02"),
        ("teas", "green, mint"),
        ("home city", "Oslo"),
        ("guests 1 name", "Ana"),
        ("guests 2 name", "Bo"),
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"goal": " "}, "needs a goal"),
        ({"fact": {}}, 'Did you mean "facts"'),
        ({"facts": "tall"}, "must be pairs"),
        ({"facts": {"pet": object()}}, '"facts.pet" must be text'),
        ({"answers": {"why": None}}, "needs both"),
        ({"prefers": "freetext"}, 'Did you mean "free_text"'),
        ({"patience": -1}, "whole number"),
        ({"patience": True}, "whole number"),
        ({"confirms": "maybe"}, "yes or no"),
        ({"traits": ["vauge"]}, 'Did you mean "vague"'),
        ({"also_called": ["zip"]}, "must be pairs"),
        ({"facts": {"postcode": 1}, "also_called": {"post code": "zip"}}, 'no fact. Did you mean "postcode"'),
        ({"background": {"age": 4}}, '"background" must be text'),
    ],
)
def test_a_bad_argument_is_explained(fields, message):
    with pytest.raises(UsageError, match=message):
        Persona(**{"name": "A", "goal": "B"} | fields)


def test_positional_arguments_are_explained():
    with pytest.raises(UsageError, match="keyword arguments"):
        Persona("A", "B")


def test_facts_that_contain_themselves_are_refused():
    facts = {}
    facts["again"] = facts
    with pytest.raises(UsageError, match="nested deeper"):
        Persona(name="A", goal="B", facts=facts)


def test_a_persona_survives_a_trip_through_json():
    persona = Persona(name="A", goal="B", facts={"a": [1, {"b": 2}]}, patience=0)
    assert Persona.model_validate_json(persona.model_dump_json()) == persona


def test_like_takes_traits_but_no_facts(library, tmp_path):
    path = tmp_path / "mine.yml"
    path.write_text("like: Very brief\nname: A\ngoal: B\npatience: 9\nanswers: {survey: Gladly.}\n")
    persona = load_persona(path)
    assert (persona.style, persona.prefers, persona.patience, persona.facts) == ("Few words.", "free_text", 9, {})
    assert persona.answers == {"survey": "Gladly.", "newsletter": "Never."}


@pytest.mark.parametrize(
    "lines",
    [
        "confirms: no\ntraits: [changes_mind, vague]\nalso_called:\n  home post_code: [zip, postal code]",
        "Confirms: FALSE\ntraits: Changes mind, vague\nalso_called:\n  Home Post Code: zip, postal code",
        "confirms: 'No'\ntraits:\n- changes-mind\n- vague\nalso_called:\n- home:\n    post_code: [zip, postal code]",
    ],
)
def test_a_file_may_spell_its_keys_in_several_ways(tmp_path, lines):
    path = tmp_path / "mine.yaml"
    path.write_text(f"name: A\ngoal: B\nfacts:\n  home:\n    post_code: 01\n{lines}\n")
    persona = load_persona(path)
    assert (persona.confirms, persona.traits) == (False, ["changes_mind", "vague"])
    assert persona.also_called == {"home post_code": ["zip", "postal code"]}
    assert Persona.model_validate_json(persona.model_dump_json()) == persona


def test_another_name_for_no_fact_is_an_error_with_its_line(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("name: A\ngoal: B\nfacts: {colour: red}\nalso_called:\n  color: shade\n")
    with pytest.raises(UsageError, match=r'line 5: .*Did you mean "colour"'):
        load_persona(path)


def test_what_belongs_to_the_sample_facts_is_not_inherited(library, tmp_path):
    (tmp_path / "keen.yaml").write_text(
        "name: K\ngoal: G\nconfirms: yes\ntraits: pushy\nbackground: Dry.\nfacts: {tea: a}\nalso_called: {tea: brew}"
    )
    for mine in (Persona(name="A", goal="B", like="keen"), Persona.named("keen", goal="B", facts={"a": 1})):
        assert (mine.confirms, mine.traits, mine.background, mine.also_called) == (True, ["pushy"], "", {})
    calm = Persona(name="A", goal="B", like="keen", confirms=False, traits=[])
    assert (calm.confirms, calm.traits) == (False, [])


def test_a_named_persona_keeps_its_facts_only_with_its_goal(library):
    assert library_names() == ["very_brief"]
    assert Persona.named("very-brief").facts == {"tea": "green"}
    mine = Persona.named("very_brief", goal="Sell a bike.", name="Seller", patience=None)
    assert (mine.name, mine.goal, mine.facts, mine.patience) == ("Seller", "Sell a bike.", {}, None)


def test_an_unknown_library_name_gets_a_suggestion(library):
    with pytest.raises(UsageError, match='Did you mean "very_brief"'):
        Persona.named("very_breif")


def test_the_editor_schema_is_in_step():
    described = {name: field["description"] for name, field in EDITOR_SCHEMA["properties"].items() if name != "version"}
    assert described == {name: field.description for name, field in Persona.model_fields.items()}
    assert EDITOR_SCHEMA["required"] == Persona.model_json_schema()["required"]
    validator = jsonschema.Draft7Validator(EDITOR_SCHEMA)
    assert validator.is_valid(Persona(name="A", goal="B", facts={"a": [1]}, answers={"b": "c"}).model_dump())
    for bad in ({"fact": {}}, {"prefers": "both"}, {"patience": -1}, {"confirms": "maybe"}, {"traits": ["shy"]}):
        assert not validator.is_valid({"name": "A", "goal": "B"} | bad)


def test_the_offline_user_loads_no_langchain():
    code = "import sys, simhuman.human.user, simhuman.human.persona; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not [name for name in loaded if name.startswith(("langchain", "langgraph", "openai"))]
