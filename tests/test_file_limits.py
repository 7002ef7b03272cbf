import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from kit import cli, one_node, says

from simhuman import Case, Scenario, Suite, UsageError
from simhuman._util.files import MAX_NESTING, RECORDING, REPORT, read_json, write_json
from simhuman.compare.output import load_report
from simhuman.errors import HarnessError
from simhuman.init.from_thread import write_from_thread
from simhuman.recordings.file import Recording

READERS = {
    "report": load_report,
    "saved case": Case,
    "recording": Recording.load,
    "exported thread": lambda path: write_from_thread(path, None, [], None),
    "start= file": lambda path: Scenario("a", say="Go.", start=path),
    "project file": lambda path: Suite(str(path), scenarios=[Scenario("a", say="Go.")]).run(),
}


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize("kind", READERS)
def test_a_huge_file_is_refused(kind):
    (path := Path("in.json")).touch()
    os.truncate(path, 190_000_000)
    with pytest.raises((UsageError, HarnessError), match=rf"{kind} .*in.json is larger than the limit of \d+ MiB"):
        READERS[kind](path)


@pytest.mark.parametrize("levels", [MAX_NESTING + 1, 100_000])
@pytest.mark.parametrize("kind", READERS)
def test_a_deep_file_is_refused(kind, levels):
    (path := Path("in.json")).write_text(nested(levels))
    with pytest.raises((UsageError, HarnessError), match=rf"{kind} .*in.json is nested deeper than the limit"):
        READERS[kind](path)


@pytest.mark.skipif(not os.path.exists("/dev/zero"), reason="needs /dev/zero")
def test_an_endless_file_is_refused():
    done = cli("replay", "/dev/zero")
    assert (done.returncode, "larger than the limit of 32 MiB" in done.stderr) == (2, True)


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as file:
        file.write("[1]")
        file.close()
        assert read_json(Path(f"/dev/fd/{reading}"), REPORT) == [1]


def test_a_start_at_the_limit_can_be_played_and_reported():
    args = {"x": json.loads(nested(MAX_NESTING - 5))}
    call = {"type": "ai", "content": "", "tool_calls": [{"name": "t", "args": args, "id": "1"}]}
    Path("in.json").write_text(json.dumps([call, {"type": "tool", "content": "ok", "tool_call_id": "1"}]))
    scenario = Scenario("a", say="Go.", start="in.json")
    assert Suite(one_node(lambda state: says("Hi.")), scenarios=[scenario]).run().verdict == "passed"


@pytest.mark.parametrize("text", [json.dumps("x" * 2048), nested(MAX_NESTING + 1)])
def test_what_would_be_refused_is_not_written(text):
    with pytest.raises(UsageError, match=r"out.json was not written: the recording is .* than the limit"):
        write_json(Path("out.json"), text, replace(RECORDING, max_bytes=1024))
    assert os.listdir() == []


def test_a_project_s_huge_dotenv_file_is_refused():
    Path("in.json").write_text('{"graphs": {"a": "a.py:a"}, "env": "big"}')
    Path("big").write_text("#" * 2_000_000)
    with pytest.raises(UsageError, match=r"dotenv file .*big is larger than the limit of 1 MiB"):
        READERS["project file"](Path("in.json"))
