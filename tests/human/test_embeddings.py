import sys
from importlib.util import find_spec

import pytest

from simhuman import Persona, UsageError
from simhuman.human.embeddings import VARIABLE, closest_fact
from simhuman.human.facts import Clause, Fact
from simhuman.human.offline import OfflinePersona
from simhuman.pauses import Question

FACTS = {"physician": "Dr Okafor", "member number": "A17", "home phone": "555 0100", "visit date": "May 2"}


needs_the_extra = pytest.mark.skipif(find_spec("onnxruntime") is None, reason="needs the embeddings extra")


def answer(text):
    return OfflinePersona(Persona(name="Ana", goal="Get help.", facts=FACTS)).answer(Question(text)).text


@pytest.mark.parametrize(
    ("question", "scores", "found"),
    [
        ("which doctor", {"physician": 0.8, "member": 0.2}, ["physician"]),
        ("which doctor", {"physician": 0.3}, []),
        ("which doctor", {"physician": 0.8, "member": 0.79}, []),
        ("which doctor", {"visit": 0.9}, []),
        ("what is your work phone", {"home phone": 0.9}, []),
    ],
)
def test_only_a_clear_lead_among_the_facts_that_could_be_meant_counts(question, scores, found):
    facts = [Fact.of(*item) for item in FACTS.items()]
    closest = closest_fact(Clause.of(question), facts, lambda subject, name: scores.get(name, 0))
    assert [fact.name for fact in closest] == found


def test_the_extra_is_needed_only_once_a_model_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delenv(VARIABLE, raising=False)
    assert answer("Which doctor?") == "I don't know."
    monkeypatch.setenv(VARIABLE, "./model")
    with pytest.raises(UsageError, match=r"simhuman\[embeddings\]"):
        answer("Which doctor?")


@needs_the_extra
def test_a_folder_without_a_model(monkeypatch, tmp_path):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with pytest.raises(UsageError, match="could not be loaded"):
        answer("Which doctor?")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Which doctor?", "Dr Okafor"),
        ("What is your passport number?", "I don't know."),
        ("What is your work phone?", "I don't know."),
        ("What is your date of birth?", "I don't know."),
    ],
)
@needs_the_extra
def test_a_real_model_knows_synonyms(monkeypatch, question, expected):
    monkeypatch.setenv(VARIABLE, "Xenova/all-MiniLM-L6-v2")
    assert answer(question) == expected
