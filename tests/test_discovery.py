from pathlib import Path

from simhuman.discovery import holds_suite


def test_a_suite_under_another_name_is_not_skipped():
    Path("checks.py").write_text("from simhuman import *\nchecks = Suite('a.py:b', scenarios=[Fuzz()])")
    assert holds_suite(Path("checks.py"))
