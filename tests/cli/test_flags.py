import json
from dataclasses import fields
from pathlib import Path

import pytest
import typer
from kit import cli
from typer.testing import CliRunner

from simhuman import Gate
from simhuman.cli import commands, execution
from simhuman.spec.plan import Options
from simhuman.spec.target import Outside

HEADER = "from kit import *\nfrom simhuman import *\n"


@pytest.fixture
def parse(monkeypatch):
    """The plan and the options that a command line would run. Its agent is not run, and nothing stays patched."""
    monkeypatch.setattr("simhuman.cli.plans.keep_patched", lambda: None)
    monkeypatch.setattr("simhuman.learn.learner.has_unread_pauses", lambda *args: False)

    def parse(*args):
        seen = []
        monkeypatch.setattr(
            execution, "execute", lambda load, flags, **_: seen.extend([*load(), execution.options_of(flags)])
        )
        done = CliRunner().invoke(commands.app, args, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return seen

    return parse


def test_each_flag_of_run_has_the_name_of_its_option():
    flags = {item.name for item in typer.main.get_command(commands.app).commands["run"].params}
    options = {field.name for field in fields(Options)} - {"fuzz_flags"}
    assert flags == options | {"paths", "verbose", "json", "junit", "html"}


def test_search_flags_reach_an_agents_entry_but_not_its_saved_flags(parse):
    flags = ["--outside", "block", "--allow", "db.example, redis", "--say", "Yes, please.", "--say", "No."]
    plan, _ = parse("fuzz", "kit:stock", "--gated", "publish=outside", *flags)
    [entry] = plan.entries
    assert (entry.outside, entry.say) == (Outside("block", ("db.example", "redis")), ["Yes, please.", "No."])
    assert plan.target.gates == {"publish": Gate("publish", effect="outside")}
    assert plan.flags == {"agent": "kit:stock", "gated": ["publish=outside"]}


@pytest.mark.parametrize(("flags", "mode"), [((), "block"), (("--outside", "report"), "report")])
def test_outside_overrides_a_suite_while_allow_and_say_add_to_it(parse, flags, mode):
    entry = "Fuzz(outside='block', allow=['own'], say='Own.')"
    Path("suite.py").write_text(f"{HEADER}suite = Suite(stock(provider), scenarios=[{entry}])")
    Path("data").mkdir()
    plan, _ = parse("fuzz", "suite.py", *flags, "--allow", "data,a/b,.cache,~/x,http://h/p", "--say", "More.")
    paths = [str(Path(name).expanduser().absolute()) for name in ("data", "a/b", ".cache", "~/x")]
    assert plan.entries[0].outside == Outside(mode, ("own", *paths, "http://h/p"))
    assert plan.entries[0].say == ["Own.", "More."]


def test_the_flags_for_a_rerun_keep_what_changed_the_search(parse):
    flags = ["--seed", "0", "--examples", "0", "--outside", "block", "--allow", "db", "--say", "Hi.", "--strict"]
    _, options = parse("fuzz", "kit:stock", "--gated", "refund", *flags)
    assert options.search_flags() == flags


@pytest.mark.parametrize("command", [("run",), ("fuzz",), ("replay", "case.json", "--suite")])
def test_strict(parse, command):
    Path("suite.py").write_text(f"{HEADER}suite = Suite(stock(provider))")
    Path("case.json").write_text('{"version": 1, "check": "no-reply", "script": {"turns": [{}]}}')
    _, options = parse(*command, "suite.py", "--strict")
    assert (options.strict, options.flags()) == (True, ["--strict"])


def test_secrets_in_flags_reach_no_saved_case_and_the_case_still_replays():
    Path("bot.py").write_text(HEADER + "graph = stock(provider, gates=['purge'])")
    plain = {"user_id": "u1", "sort_key": "customer"}
    config = {"apiKey": "Zq7", "db": {"password": 'Zq7"', "url": "redis://:Zq7Zq7@cache"}, "auth": "Zq7" * 4} | plain
    flags = ["--gated", "refund", "--examples", "0", "--config", json.dumps(config)]
    assert cli("fuzz", "bot.py:graph", *flags).returncode == 1
    [case] = Path(".simhuman/cases").iterdir()
    assert "Zq7" not in case.read_text()
    assert json.loads(json.loads(case.read_text())["flags"]["config"]).items() >= plain.items()
    assert cli("replay", case).returncode == 1
