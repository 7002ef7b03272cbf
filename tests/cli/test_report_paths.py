import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from kit import cli

from simhuman import UsageError
from simhuman._util.files import write_atomically
from simhuman.cli.outputs import Outputs
from simhuman.spec.options import Options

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
        write_atomically(Path(path), "text")
    assert [name for _, _, names in os.walk(".") for name in names if name.endswith(".tmp")] == []


@pytest.mark.parametrize("other", ["report", "new/../report", "link", "here/report", "report/inside"])
def test_two_reports_cannot_share_a_path(other):
    with pytest.raises(UsageError, match=r"--json report and --html .* its own file"):
        Outputs(Path("report"), None, Path(other))


@pytest.mark.parametrize("name", ["x" * 255, "link"])
def test_the_longest_name_and_a_link_can_be_written(name):
    Outputs(Path(name), None, None)
    write_atomically(Path(name), "text")
    assert (Path(name).read_text(), Path("link").is_symlink()) == ("text", True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_loses_only_its_own_report():
    Path("suite.py").write_text(SUITE)
    done = cli("run", "suite.py", "--json", "/dev/full", "--junit", "junit.xml", "--html", "report.html")
    assert done.stderr == "error: --json /dev/full cannot be written: No space left on device. Choose another path.\n"
    assert (done.returncode, "1 passed" in done.stdout) == (3, True)
    assert Path("junit.xml").exists() and Path("report.html").exists()


def test_a_report_sent_to_redirected_output_keeps_what_else_is_printed():
    code = "from simhuman._util.files import *; write_atomically(Path('out'), '[1, '); print('2]')"
    with open("out", "w") as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True)
    assert json.loads(Path("out").read_text()) == [1, 2]
