"""Settings, arguments and databases that an agent needs in order to load."""

import os
import sqlite3
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from kit import NO_CONDITIONS, provider, refund, stock

from simhuman import Fuzz, Scenario, Suite, UsageError
from simhuman._util import made_up
from simhuman.adapters.listing import resolve

SETTINGS = """
from pydantic import Field, PostgresDsn, SecretStr
from pydantic_settings import BaseSettings
class Settings(BaseSettings, env_prefix="shop_"):
    store: PostgresDsn
    token: SecretStr
    teams: list[str]
    seats: int = Field(le=3, alias="SEATS")
found = Settings()
value = found.store.hosts()[0]["host"], found.token.get_secret_value()[:8], found.teams, found.seats
"""
KEY = made_up.PLACEHOLDER_PREFIX + "SHOP_TOKEN"


@pytest.fixture(autouse=True)
def own_process(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)
    for name in ("shop", "shop_config"):
        sys.modules.pop(name, None)


def loaded(code, name="value"):
    Path("shop.py").write_text(f"import os, sys, getpass\n{code}")
    return resolve(f"shop.py:{name}", Path.cwd())


def search(agent, gated=("refund",), **options):
    return Suite(agent, gated=gated, ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0, **options)]).run(exit_first=True)


@pytest.mark.parametrize(
    ("code", "value"),
    [
        (SETTINGS, (made_up.HOST, "simhuman", [], 1)),
        ("value = os.environ['SHOP_URL']", f"https://{made_up.HOST}/"),
        ("value = int(os.getenv('SHOP_SEATS'))", 10),
        ("os.environ['OTHER'] = value = os.getenv('SHOP_TOKEN')", KEY),
        ("value, extra = os.getenv('SHOP_TOKEN'), os.getenv('EXTRA')\nvalue or sys.exit(1)\nassert not extra", KEY),
        ("value, b = os.getenv('SHOP_TOKEN'), os.getenv('B')\nif not (value and b):\n    raise OSError('No.')", KEY),
        ("os.getenv('SHOP_TOKEN')\nvalue = getpass.getpass('Yours: ')", KEY),
        ("value = input('Enter SHOP_TOKEN: ')", KEY),
        ("from shop_config import TOKEN\nvalue = TOKEN.strip()", KEY),
        ("from langchain_openai import AzureChatOpenAI\nvalue = '.invalid' in AzureChatOpenAI().azure_endpoint", True),
    ],
)
def test_a_setting_gets_a_placeholder_of_its_type(code, value):
    Path("shop_config.py").write_text("import os\nTOKEN = os.getenv('SHOP_TOKEN')")
    assert loaded(code) == value
    assert made_up.given() and "EXTRA" not in made_up.given()
    assert not {"SHOP_URL", "SHOP_TOKEN", "SEATS", "OTHER"} & os.environ.keys()


def test_the_agents_own_file_wins_and_its_own_error_stays():
    Path(".env").write_text("SHOP_TOKEN=real")
    code = "os.environ['SHOP_TOKEN']\nimport dotenv\ndotenv.load_dotenv('.env')\nvalue = os.environ['SHOP_TOKEN']"
    assert loaded(code) == "real"
    del sys.modules["shop"]
    with pytest.raises(UsageError, match="ValueError: Broken"):
        loaded("os.getenv('SHOP_URL')\nraise ValueError('Broken')")


def test_a_node_in_a_search_gets_its_settings_even_those_read_on_import():
    code = """
from kit import *
from langchain_openai import ChatOpenAI
MODEL = os.getenv("SHOP_MODEL")
def think(state):
    int(os.environ["SHOP_SEATS"])
    return {"messages": [ChatOpenAI(model=MODEL).invoke(state["messages"])]}
value = one_node(think)
"""
    report = search(loaded(code), gated=[])
    assert [result.violations for result in report.results] == [[]]
    assert "placeholder: SHOP_SEATS, SHOP_MODEL" in " ".join(report.notes)


@dataclass
class Options:
    limit: int


@pytest.mark.parametrize(("gates", "verdict"), [(["refund"], "passed"), (["purge"], "failed")])
def test_a_factory_gets_placeholders_for_its_arguments(gates, verdict):
    def build(llm, db_path, user_id, config: Options):
        assert not Path(db_path).is_relative_to(Path.cwd()) and isinstance(config.limit, int)
        return stock(llm, [refund], gates)

    report = search(build)
    assert (report.verdict, "build(llm=)" in " ".join(report.notes)) == (verdict, True)
    with pytest.raises(UsageError, match='needs "llm"'):
        Suite(build, scenarios=[Scenario("real", say="Hi.")]).run()


def test_a_search_without_the_real_tools_does_not_pass():
    report = search(lambda tools: stock(provider, [refund, *tools], ["refund"]))
    assert (report.verdict, "tools-not-given" in report.model_dump_json()) == ("inconclusive", True)


@pytest.mark.parametrize(
    "code",
    [
        "from langgraph.checkpoint.sqlite import SqliteSaver\nimport sqlite3\n"
        "conn = sqlite3.connect('threads.db')\nsaver = SqliteSaver(conn)\nsaver.setup()\nvalue = lambda: build(saver)",
        "async def value():\n    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver\n"
        "    async with AsyncSqliteSaver.from_conn_string('threads.db') as saver:\n"
        "        await saver.setup()\n    return build(saver)",
        "from langgraph.checkpoint.postgres import PostgresSaver\nimport psycopg\n"
        "saver = PostgresSaver(psycopg.connect(URL))\nsaver.setup()\nvalue = build(saver)",
        "from langgraph.store.postgres import PostgresStore\n"
        "with PostgresStore.from_conn_string(URL) as store:\n    store.setup()\n    value = build(None)",
        "async def value():\n    from psycopg_pool import AsyncConnectionPool\n"
        "    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver\n"
        "    async with AsyncConnectionPool(URL, timeout=1) as pool, pool.connection() as conn:\n"
        "        await (saver := AsyncPostgresSaver(conn)).setup()\n    return build(saver)",
    ],
)
def test_a_checkpointers_database_is_never_opened(code):
    if "postgres" in code:
        pytest.importorskip("langgraph.checkpoint.postgres")
    head = "from kit import *\nimport os\nURL = f'host={os.getcwd()}'\n"  # a folder with no socket in it
    head += "build = lambda saver: stock(provider, [refund], ['purge']).copy({'checkpointer': saver})\n"
    Path("shop.py").write_text(head + code)
    assert search("shop.py:value").verdict == "failed"
    assert not Path("threads.db").exists()


def test_a_start_is_read_from_a_copy_of_the_agents_own_file():
    from langgraph.checkpoint.sqlite import SqliteSaver

    code = """
import sqlite3
from kit import *
from langgraph.checkpoint.sqlite import SqliteSaver
notes = sqlite3.connect("notes.db")
saver = SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False))
value = stock(scripted(REFUND), [refund], ["refund"]).copy({"checkpointer": saver})
"""
    config, real = {"configurable": {"thread_id": "t"}}, sqlite3.connect("threads.db", check_same_thread=False)
    loaded(code).copy({"checkpointer": SqliteSaver(real)}).invoke({"messages": "Go."}, config)
    del sys.modules["shop"]
    before = Path("threads.db-wal").read_bytes()
    report = Suite("shop.py:value", gated=["refund"], scenarios=[Scenario("goes on", start=config)]).run()
    assert [request.tool for request in report.results[0].transcript.requests] == ["refund"]
    assert Path("threads.db-wal").read_bytes() == before and Path("notes.db").exists()
    real.close()
