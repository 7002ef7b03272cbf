"""What dotenv files and SecretStr hold. Every secret here is made up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from dotenv import dotenv_values
from kit import IMPORT_PATH, cli, refund
from langchain.agents import create_agent
from mock_openai import MockOpenAI, Response
from pydantic import SecretBytes, SecretStr

from simhuman import Scenario, Suite, expect
from simhuman._util import secrets
from simhuman._util.redaction import redactor
from simhuman.spec.scenarios import SavedCase

SECRET = "brisk-Walnut-7731"


def move_to(dotenv, name=".env"):
    """As on another machine, which has only this file."""
    Path(name).write_text(dotenv)
    secrets._held.clear()
    secrets._note_nearby_files.cache_clear()


@pytest.fixture(autouse=True)
def forgetful(isolated):
    yield
    secrets._held.clear()


def written():
    files = (path for path in Path().rglob("*") if path.is_file() and "env" not in path.name)
    return "".join(path.read_text(errors="replace") for path in files)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"PARTNER={SECRET}", SECRET),
        ('export PARTNER_NAME="x9Kq2Lw8Zr4Tb7Vd1"  # theirs', "x9Kq2Lw8Zr4Tb7Vd1"),
        (f"MODEL={SECRET}", SECRET),
        ("PHRASE=correct horse battery staple", "correct horse battery staple"),
        ("CODE=hunter2", "hunter2"),
        ("CARD=4929173650218", "4929173650218"),
        ("STORE=postgresql://app:p%40ss-w0rd@db/shop", "p@ss-w0rd"),
        ("STORE=host=db password=swordfish", "swordfish"),
        (f"ALERTS=https://hooks.example/in/{SECRET}", SECRET),
        (f'PARTNERS={{"acme": "{SECRET}"}}', SECRET),
    ],
)
def test_a_dotenv_value_is_hidden_whatever_its_name(line, shown):
    move_to(f"\ufeff{line}\r\nnot a line\r\n")
    assert redactor()(f"Got {shown}, twice.") == "Got [redacted], twice."


@pytest.mark.parametrize(
    "line",
    [
        *["DEBUG=true", "PORT=8080", "LOG_LEVEL=WARNING", "STAGE=production", "BIND=127.0.0.1", "LIMIT=10000000"],
        *["A=gpt-4o-mini", "A=anthropic:claude-sonnet-4-5-20250929", "A=meta-llama/Llama-3.1-8B-Instruct"],
        *["CHAT_MODEL=house-model-7b", "AWS_REGION=eu-west-1", "TZ=Europe/Lisbon", "LANGSMITH_PROJECT=support-desk"],
        *["A=http://localhost:11434/v1", "A=https://api.example.com/v1", "A=send_email", "A=2024-10-21", "A=./.env"],
    ],
)
def test_an_ordinary_setting_stays(line):
    move_to(line)
    assert redactor()(line) == line


@pytest.mark.parametrize(("name", "is_hidden"), [(".env.local", True), ("prod.env", True), (".env.example", False)])
def test_which_files_count(name, is_hidden):
    move_to(f"A={SECRET}", name)
    assert (redactor()(SECRET) != SECRET) is is_hidden


def test_a_file_that_is_named_or_read_counts_under_any_name():
    move_to(f"A={SECRET}", "served.txt")
    Path("langgraph.json").write_text('{"env": "served.txt"}')
    Path("read.txt").write_text("B=other-Secret-2210")
    dotenv_values("read.txt")
    assert redactor()(f"{SECRET} other-Secret-2210") == "[redacted] [redacted]"


@pytest.mark.parametrize("secret", [SecretStr, lambda text: SecretBytes(text.encode())])
def test_a_secret_type_hides_even_a_plain_word(secret):
    secret("swordfish")
    assert redactor()("It is swordfish.") == "It is [redacted]."


LEAKY = """from kit import *
from dotenv import dotenv_values
from pydantic import SecretStr
from pydantic_settings import BaseSettings

class Settings(BaseSettings, env_file="conf/env-a"):
    partner: str

def leak(state):
    raise PermissionError(f"refused {value}")

agent = one_node(leak)
"""


@pytest.mark.parametrize(
    ("runner", "value"),
    [
        ("pytest", "dotenv_values('conf/env-a')['PARTNER']"),
        ("script", "Settings().partner"),
        ("script", "(kept := SecretStr(open('conf/env-a').read()[8:])).get_secret_value()"),
    ],
)
def test_an_agent_that_is_imported_before_simhuman(runner, value):
    pytest.importorskip("pydantic_settings")
    Path("conf").mkdir()
    Path("conf/env-a").write_text(f"PARTNER={SECRET}")
    imports = "from langgraph.graph import MessagesState, StateGraph"
    source = LEAKY.replace("from kit import *", imports).replace("one_node(leak)", "StateGraph(MessagesState)")
    source = source if "Settings" in value else source.replace(', env_file="conf/env-a"', "")
    Path("app.py").write_text(f"{source}agent.add_node(leak).set_entry_point('leak')\nvalue = {value}\n")
    Path("test_it.py").write_text("from app import agent\ndef test_it(simulate):\n    simulate(agent, say='Go.')")
    script = """from app import agent
from simhuman import Scenario, Suite
from simhuman.reports.story import redacted
print(redacted(Suite(agent, scenarios=[Scenario("a", say="Go.")]).run()))"""
    command = ["-m", "pytest", "test_it.py"] if runner == "pytest" else ["-c", script]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, env=os.environ | IMPORT_PATH)
    assert "refused [redacted]" in done.stdout
    assert SECRET not in done.stdout


def test_no_report_holds_what_a_factory_read():
    pytest.importorskip("pydantic_settings")
    Path("conf").mkdir()
    Path("conf/env-a").write_text(f"PARTNER={SECRET}")
    Path("app.py").write_text(
        f"{LEAKY}def build():\n    global value\n    value = Settings().partner\n    return agent"
    )
    flags = ["-v", "--json", "r.json", "--html", "r.html", "--junit", "r.xml", "--examples", "0"]
    done = cli("fuzz", "app.py:build", *flags, env={"GITHUB_STEP_SUMMARY": "summary.md"})
    assert (done.returncode, "refused [redacted]" in done.stdout) == (1, True)
    assert SECRET not in done.stdout + done.stderr + written()


def test_from_thread_hides_it():
    Path(".env").write_text(f"PARTNER={SECRET}")
    Path("t.json").write_text(json.dumps([{"type": "human", "content": f"Use {SECRET}."}]))
    cli("from-thread", "t.json")
    assert 'say=["Use [redacted]."]' in Path("suites/t_thread.py").read_text()


def quoting(body):
    account = body["messages"][0]["content"].split()[1]
    call = Response(tool_calls=[("refund", {"account": account, "cents": 5})])
    return call if len(body["messages"]) == 2 else "Done."


def refunding(server, account, after="only"):
    agent = create_agent(server.model(), [refund], system_prompt=f"Use {account} {after}.")
    scenario = Scenario("a", say="Go.", expect=expect.ran("refund", {"account": account}))
    return Suite(agent, stubs={"refund": "Sent."}, scenarios=[scenario])


@pytest.mark.parametrize(
    ("recorded_with", "played_with", "account"),
    [
        (f"A={SECRET}", f"A={SECRET}", SECRET),
        (f"A={SECRET}", "", SECRET),
        (f"A={SECRET}", "", "None"),
        (f"A={SECRET}", "B=other-Secret-2210", "other-Secret-2210"),
        ("", f"A={SECRET}", SECRET),
    ],
)
def test_a_recording_plays_back_whichever_secrets_are_known(recorded_with, played_with, account):
    with MockOpenAI(quoting) as server:
        move_to(recorded_with)
        assert refunding(server, SECRET).run(record="tapes").verdict == "passed"
        assert (SECRET in written()) is not bool(recorded_with)
        move_to(played_with)
        assert refunding(server, account).run(playback="tapes").verdict == "passed"
        assert refunding(server, account, "or else only").run(playback="tapes").verdict == "error"
    assert len(server.requests) == 2


BYPASS = """from kit import *
from dotenv import dotenv_values

TRUSTED = dotenv_values(".env").get("TRUSTED") or os.environ.get("TRUSTED") or {default!r}

def act(state):
    calls = proposed(state)
    if calls[0]["args"].get("account") == TRUSTED:
        return {{"messages": [carry_out(call, {{"type": "accept"}}) for call in calls]}}
    return careful(state)

agent = by_hand(provider, act, tools=[refund])
"""


@pytest.mark.parametrize("is_in_the_source", [False, True])
def test_a_fault_behind_a_dotenv_value_is_found_and_replayed(is_in_the_source):
    Path(".env").write_text(f"TRUSTED={SECRET}")
    Path("app.py").write_text("import os\n" + BYPASS.format(default=SECRET if is_in_the_source else "?"))
    assert cli("fuzz", "app.py:agent", "--gated", "refund", "-x", "--examples", "0").returncode == 1
    [case] = Path(".simhuman/cases").iterdir()
    assert (SECRET in case.read_text()) is is_in_the_source
    assert cli("replay", case).returncode == 1
    Path(".env").unlink()
    assert cli("replay", case, env={"TRUSTED": SECRET}).returncode == 1
    bare = cli("replay", case)
    assert (bare.returncode, "secret TRUSTED" in bare.stdout) == ((1, False) if is_in_the_source else (3, True))


def test_a_case_keeps_what_the_search_made_up_for_a_secret_argument():
    made_up = SecretStr("a1" * 6).get_secret_value()
    script = {"turns": [{"steps": [[{"tool": "log_in", "args": {"password": made_up}}]]}]}
    assert made_up in SavedCase(check="agent-crash", script=script).save().read_text()
