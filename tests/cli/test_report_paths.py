import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from kit import cli

from simhuman import UsageError
from simhuman._util.files import REPORT, write_atomically
from simhuman.reports.outputs import Outputs
from simhuman.spec.plan import Options

SUITE = """from kit import *
from simhuman import *
suite = Suite(one_node(lambda state: says("Hi.")), scenarios=[Scenario("a", say="Go.")])
"""
BAD_PATHS = ["x" * 300, f"new/{'x' * 300}/report", "file/report", "loop", "loop/report", "nul\0"]


@pytest.fixture(autouse=True)
def files(isolated):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    Path("link").symlink_to("report")
    Path("here").symlink_to(".")


@pytest.mark.parametrize("path", [*BAD_PATHS, "."])
def test_a_bad_path_is_refused_before_the_run(path):
    with pytest.raises(UsageError, match=r"--html .* cannot be written: \w"):
        Outputs(None, None, Path(path))
    assert sorted(os.listdir()) == ["file", "here", "link", "loop"]


@pytest.mark.parametrize("path", BAD_PATHS)
def test_a_bad_folder_for_recordings_is_refused_before_the_run(path):
    with pytest.raises(UsageError, match=r"--record .* cannot be written"):
        Options(record=path)


@pytest.mark.parametrize("path", [*BAD_PATHS, "here"])
def test_a_failed_write_is_explained_and_leaves_no_file(path):
    with pytest.raises(UsageError, match="cannot be written"):
        write_atomically(Path(path), "text", REPORT)
    assert [name for _, _, names in os.walk(".") for name in names if name.endswith(".tmp")] == []


@pytest.mark.parametrize("other", ["report", "new/../report", "link", "here/report", "report/inside"])
def test_two_reports_cannot_share_a_path(other):
    with pytest.raises(UsageError, match=r"--json report and --html .* its own file"):
        Outputs(Path("report"), None, Path(other))


@pytest.mark.parametrize("name", ["x" * 255, "link"])
def test_the_longest_name_and_a_link_can_be_written(name):
    Outputs(Path(name), None, None)
    write_atomically(Path(name), "text", REPORT)
    assert (Path(name).read_text(), Path("link").is_symlink()) == ("text", True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_loses_only_its_own_report():
    Path("suite.py").write_text(SUITE)
    done = cli("run", "suite.py", "--json", "/dev/full", "--junit", "junit.xml", "--html", "report.html")
    assert done.stderr == "error: --json /dev/full cannot be written: No space left on device. Choose another path.\n"
    assert (done.returncode, "1 passed" in done.stdout) == (3, True)
    assert Path("junit.xml").exists() and Path("report.html").exists()


def test_a_report_sent_to_redirected_output_keeps_what_else_is_printed():
    code = "from simhuman._util.files import *; write_atomically(Path('out'), '[1, ', REPORT); print('2]')"
    with open("out", "w") as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True)
    assert json.loads(Path("out").read_text()) == [1, 2]


STORED = Path(__file__).parents[1] / "stored" / "version-1"
NOT_REPORTS = [
    SUITE,
    '{"version": 1, "results": []}',
    '<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"></testsuites>',
    "<!doctype html><title>Notes on simhuman</title>",
    (STORED / "case.json").read_text(),
]


@pytest.mark.parametrize("text", NOT_REPORTS)
@pytest.mark.parametrize("name", ["report", "link"])
def test_no_report_replaces_another_file(name, text):
    Path("report").write_text(text)
    with pytest.raises(UsageError, match=f"--junit {name} cannot be written: .* would be lost"):
        Outputs(None, Path(name), None)
    with pytest.raises(UsageError, match="would be lost"):
        write_atomically(Path(name), "text", REPORT)
    assert Path("report").read_text() == text


def test_reports_replace_earlier_ones_and_empty_files():
    Path("suite.py").write_text(SUITE)
    Path("old.json").write_text(json.dumps(json.loads((STORED / "report.json").read_text()), sort_keys=True))
    run = ["run", "suite.py", "--json", "old.json", "--junit", "file", "--html", "page"]
    compare = ["compare", "old.json", "old.json", "--html"]
    commands = [run, [*compare, "page"], run, [*compare, "suite.py"]]
    assert [cli(*command).returncode for command in commands] == [0, 0, 0, 2]
    assert Path("suite.py").read_text() == SUITE


def test_a_file_that_appears_during_the_run_is_kept():
    Path("suite.py").write_text(f"{SUITE}open('notes', 'w').write('mine')")
    done = cli("run", "suite.py", "--json", "notes")
    assert (done.returncode, "would be lost" in done.stderr, Path("notes").read_text()) == (3, True, "mine")


def test_a_recording_replaces_only_a_recording():
    Path("suite.py").write_text(SUITE)
    record = ["run", "suite.py", "--record", "tapes", "--repeat", "2"]
    assert [cli(*record).returncode for _ in range(2)] == [0, 0]
    [second] = Path("tapes").glob("*/*-2.json")
    second.write_text("mine")
    done = cli(*record)
    assert (done.returncode, "would be lost" in done.stderr, second.read_text()) == (2, True, "mine")
