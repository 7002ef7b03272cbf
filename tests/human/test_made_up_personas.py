from pathlib import Path

from kit import REFUND, refund, scripted
from langchain.agents import create_agent
from mock_openai import MockOpenAI

from simhuman import Suite
from simhuman.init.personas import write_personas


def test_a_system_prompt_that_is_cut_is_said_and_leaves_no_half_of_a_secret(monkeypatch, caplog):
    monkeypatch.setenv("DB_PASS", secret := "Zq7Zq7Zq7Zq7")
    agent = create_agent(scripted(), [refund], system_prompt=f"{'Be kind. ' * 443}Use {secret}. {'Be brief. ' * 9}")
    with MockOpenAI({"arguments": REFUND[1], "name": "Ida", "goal": "Refund me.", "style": "Brief."}) as server:
        [path] = write_personas(Suite(agent, gated=["refund"]).plan, server.model(), 1, Path())
    assert path.exists() and "only the first 4,000 characters" in caplog.text
    assert "Zq7" not in server.requests[0].prompt
