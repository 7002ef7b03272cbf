from pathlib import Path

import pytest

from simhuman import Case, Report, UsageError
from simhuman.errors import HarnessError
from simhuman.human.persona import load_persona
from simhuman.recordings.file import Recording


@pytest.mark.parametrize(
    "load", [Case, Recording.load, load_persona, lambda path: Report.model_validate_json(path.read_text())]
)
def test_a_file_of_a_later_format_says_so(load):
    path = Path("file").absolute()
    path.write_text('{"new_field": "x", "version": 99}')
    with pytest.raises((ValueError, HarnessError), match="written by a newer simhuman"):
        load(path)


def test_a_persona_may_name_the_present_version_and_nothing_else():
    path = Path("ana.yaml")
    path.write_text("version: 1\nname: Ana\ngoal: A refund.")
    assert load_persona(path).name == "Ana"
    path.write_text("name: Ana\ngoal: A refund.\nversion: draft")
    with pytest.raises(UsageError, match=r'line 3.*"version: 1"'):
        load_persona(path)
