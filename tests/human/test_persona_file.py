from pathlib import Path

import pytest

from simhuman._util.files import PERSONA
from simhuman.errors import UsageError
from simhuman.human.persona import Persona, load_persona

HEAD = "name: Zoë\ngoal: Buy tea.\n"
FACTS = "facts:\n  tea: 緑茶\n  cups: 2\n"
CLEAN = HEAD + FACTS


@pytest.fixture
def load(tmp_path):
    def load(content, name="persona.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_persona(path)

    return load


SAME = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "comments": "# Mine\n" + CLEAN.replace("\n", "  # note\n"),
    "document markers": f"---\n{CLEAN}...\n",
    "trailing marker": f"{CLEAN}---\n",
    "empty keys": CLEAN + "  milk:\nstyle:\nanswers: {}\nprefers: ~\npatience: null\nlike:\n",
    "letter case": CLEAN.replace("name", "Name").replace("facts", "FACTS") + "Prefers: Options.\n",
    "anchor": "x-tea: &tea 緑茶\n" + CLEAN.replace("  tea: 緑茶", "  tea: *tea"),
    "merge": "x-a: &a {tea: 緑茶, cups: 9}\nx-b: &b {tea: mint}\n" + HEAD + "facts:\n  <<: [*a, *b]\n  cups: 2\n",
    "reused anchor": "x-a: &a {tea: 緑茶}\nx-b: &a {<<: *a, cups: 2}\n" + HEAD + "facts: *a\n",
    "list of pairs": HEAD + "facts:\n- tea: 緑茶\n- cups: 2\n",
    "block text": "name: Zoë\ngoal: >\n  Buy\n  tea.\n" + FACTS,
    "json": '{"name": "Zo\\u00eb", "goal": "Buy tea.", "facts": {"tea": "緑茶", "cups": 2}}',
    "standard tag": CLEAN.replace("2", "!!str 2"),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_same_persona(load, form):
    assert load(SAME[form], "persona.yml") == Persona(name="Zoë", goal="Buy tea.", facts={"tea": "緑茶", "cups": 2})


@pytest.mark.parametrize("typed", ["no", "12:30", "01234", "1.10", "2026-01-02", "null", "1e3", "0x1F", "1_000"])
def test_a_fact_stays_as_typed(load, typed):
    assert load(f"{HEAD}facts:\n  {typed}: {typed}\n").facts == {typed: typed}


def test_lists_nested_facts_and_sentences(load):
    persona = load(HEAD + "facts:\n- teas: [green, no]\n- home: {zip: 01234}\n- I own a kettle\n")
    assert persona.flat_facts() == [("teas", "green, no"), ("home zip", "01234"), ("I own a kettle", "I own a kettle")]


def test_merged_facts_keep_their_order_and_ignore_letter_case(load):
    persona = load(HEAD + "facts:\n  <<: [{tea: green, cups: 9}, {milk: oat, Tea: mint}]\n  Cups: 2\n")
    assert persona.flat_facts() == [("tea", "green"), ("Cups", "2"), ("milk", "oat")]


def test_an_emoji_written_as_json_escapes_is_whole(load):
    assert load(HEAD + 'style: "\\ud83d\\ude00"').style == "😀"


BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
REFUSED = {
    "duplicate": (CLEAN + "  tea: mint\n", 6, "duplicate of the one on line 4"),
    "duplicate in another case": (CLEAN + "Name: Bo\n", 6, "duplicate of the one on line 1"),
    "misspelt key": (CLEAN + "Patiense: 3\n", 6, 'Did you mean "patience"'),
    "fact at the top": (CLEAN + "milk: oat\n", 6, 'A fact goes under "facts"'),
    "no goal": ("name: A\n", 1, "needs a goal"),
    "bad value": (CLEAN + "patience: lots\n", 6, "whole number"),
    "empty answer": (CLEAN + "answers:\n  a: b\n  why:\n", 8, "needs both"),
    "tab": (HEAD + "facts:\n\ttea: green\n", 4, "tab here. Replace it with spaces"),
    "empty": ("", 1, "empty"),
    "only comments": ("---\n# later\n", 1, "empty"),
    "undecodable": ("goal: Buy tea.\nname: Zoë\n".encode("latin-1"), 2, "Save the file as UTF-8"),
    "binary": (b"\x00\x01", 1, "Save the file as UTF-8"),
    "a list": ("- name: A\n", 1, '"key: value" lines'),
    "two documents": (f"{CLEAN}---\n{CLEAN}", 7, "its own file"),
    "alias in a second document": (f"x-a: &a b\n---\n{HEAD}style: *a\n", 3, "its own file"),
    "first of two mistakes": (CLEAN + "  tea: mint\n  x: *star\n", 6, "duplicate"),
    "colon in a value": (HEAD + "style: Brief: very\n", 3, "in quotes"),
    "no space after the colon": (HEAD + "style:brief\n" + FACTS, 3, "space after the colon"),
    "open quote": (HEAD + 'style: "brief\n' + FACTS, 3, "Close it"),
    "bad escape": (HEAD + 'style: "\\U99999999"\n', 3, "single quotes"),
    "code fence": (f"```yaml\n{CLEAN}```\n", 1, "Remove the ``` fence"),
    "no-break space": (CLEAN.replace("name: ", "name:\xa0"), 2, "no-break space"),
    "indentation": (CLEAN + " milk: oat\n", 6, "Line up the keys"),
    "placeholder": (CLEAN + "  milk: {{milk}}\n", 6, "in quotes"),
    "python object": (CLEAN + "  x: !!python/object/apply:builtins.len [[]]\n", 6, "is not allowed"),
    "unknown alias": (CLEAN + "  x: *star\n", 6, "no complete anchor"),
    "text taken for an anchor": (CLEAN + "  x: &co\n", 6, "in quotes"),
    "alias of itself": (HEAD + "facts: &f\n  x: *f\n", 4, "no complete anchor"),
    "merge of text": (CLEAN + "  <<: tea\n", 6, "mappings only"),
    "merge of an alias of text": ("x-a: &a tea\n" + CLEAN + "  <<: *a\n", 7, "mappings only"),
    "nesting": (HEAD + "facts: " + "[" * 5000, 3, "deeper than the limit"),
    "alias expansion": (BOMB + CLEAN, 5, "aliases expanded"),
    "aliases of long text": (f"x-a: &a {'a' * 20_000}\nx-b: [{'*a, ' * 60}]\n", 2, "aliases expanded"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_gives_file_line_and_fix(load, form):
    content, line, fix = REFUSED[form]
    with pytest.raises(UsageError) as caught:
        load(content)
    assert f"persona.yaml, line {line}: " in str(caught.value)
    assert fix in str(caught.value)


def test_a_huge_file_is_refused(load):
    with pytest.raises(UsageError, match="larger than the limit"):
        load(CLEAN + "#" * PERSONA.max_bytes)


def test_a_missing_file_suggests_its_neighbour(load, tmp_path):
    load(CLEAN, "zoe.yml")
    with pytest.raises(UsageError, match=r'does not exist. Did you mean "zoe.yml"'):
        load_persona(tmp_path / "zoe.yaml")


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot be read"):
        load_persona(tmp_path)


@pytest.mark.parametrize("value", ["#1234", "Order #1234"])
def test_a_number_that_yaml_would_take_for_a_comment(value):
    Path("ana.yaml").write_text(f"name: Ana # 1 of 2\ngoal: Ask. #todo\nfacts:\n  order: {value}\n")
    with pytest.raises(UsageError, match=r"line 4.*starts a comment"):
        load_persona(Path("ana.yaml"))
