import sys

import pytest
from kit import NO_CONDITIONS, broken, play, provider, scripted, stock
from mock_openai import MockOpenAI

from simhuman import Fuzz, Suite, UsageError, expect
from simhuman.human.llm.models import chat_model


@pytest.mark.parametrize("name", ["llama3:8b", "ft:gpt-4o:acme::x1", "deepseek:67b", "qwen:latest", "openai:gpt-5"])
def test_other_names_go_to_the_openai_compatible_server(name):
    model = chat_model(name, need_key=False)
    assert (type(model).__name__, model.model_name) == ("ChatOpenAI", name.removeprefix("openai:"))


def test_a_providers_name_gives_its_own_model_and_asks_for_its_own_key(monkeypatch):
    pytest.importorskip("langchain_anthropic")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY is not set"):
        chat_model("anthropic:claude-x")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    model = chat_model("anthropic:claude-x")
    assert (type(model).__name__, model.model) == ("ChatAnthropic", "claude-x")


def test_a_missing_package_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    with pytest.raises(UsageError, match=r"pip install langchain-groq$"):
        chat_model("groq:llama")


@pytest.mark.parametrize(("passed", "violated"), [(True, set()), (False, {"suite-check"})])
def test_a_suites_check_may_be_judged(passed, violated):
    with MockOpenAI({"reason": "So it is.", "passed": passed}) as server:
        result = play(stock(scripted()), gated=[], checks=[expect.judge("is polite")], judge_model=server.model())
    assert (broken(result), result.reasons, len(server.requests)) == (violated, [], 1)


@pytest.mark.slow
def test_a_search_says_that_it_judged_nothing():
    checks = [expect.judge("is polite")]
    suite = Suite(stock(provider), gated=["refund"], checks=checks, ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)])
    [result] = suite.run().results
    assert (result.verdict, 'A search calls no model, so "is polite" was not judged.' in result.notes) == (
        "passed",
        True,
    )
