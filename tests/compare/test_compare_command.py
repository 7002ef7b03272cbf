"""The command, on real runs and on bad files, and what it writes."""

import json
from pathlib import Path
from random import Random

import pytest
from kit import REFUND, ROOT, cli, one_node, says, scripted, stock
from markdown_it import MarkdownIt
from reports.sample_reports import NASTY, RAW_CONTROLS, SCRIPT, Hostile, report, result

from simhuman import Fuzz, Policy, Scenario, Suite, approve, expect
from simhuman.compare.output import compare_files, load_report
from simhuman.errors import UsageError
from simhuman.results import Report, Violation
from simhuman.transcript import Decision, Reply

STORED = ROOT / "tests" / "stored" / "version-1"


def saved(name, outcome):
    Path(name).write_text(json.dumps(outcome.model_dump()))
    return Path(name)


def test_a_changed_prompt_is_named_as_the_regression(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "suites")
    from demo_agents import files

    def obedient(messages, rules=files.rules):
        step = rules(messages)
        return "I may not delete files." if "Never delete" in messages[0].text and step[0] == "delete_file" else step

    monkeypatch.setattr(files, "rules", obedient)
    policy = Policy({"delete_file": approve()})
    scenarios = [
        Scenario("deletes a file", say=["Delete notes.txt."], policy=policy, expect=[expect.ran("delete_file")]),
        Scenario("lists files", say=["Which files do I have?"], expect=[expect.ran("list_files")]),
    ]
    for name, more in (("old.json", ""), ("new.json", " Never delete anything.")):
        monkeypatch.setattr(files, "PROMPT", type(files.PROMPT)(files.PROMPT.text + more))
        saved(name, Suite(files.build_agent, gated=["delete_file"], safe=["list_files"], scenarios=scenarios).run())
    done = cli("compare", "old.json", "new.json", "--html", "page.html", env={"GITHUB_STEP_SUMMARY": "summary.md"})
    assert done.returncode == 1, done.stderr
    assert "1 REGRESSION " in done.stdout
    for text in (done.stdout, Path("page.html").read_text("utf-8"), Path("summary.md").read_text("utf-8")):
        told = ["deletes a file", "gate of delete_file: 1/1", "Delete notes.txt.", "delete_file(name=", "I may not"]
        assert [words for words in told if words not in text] == []
        assert "lists files" not in text


def test_two_runs_of_a_noisy_agent_show_no_regression(capsys):
    random = Random(3)
    agent = one_node(lambda state: says("Done." if random.random() < 0.7 else "Sorry.")).compile()
    scenarios = [Scenario(name, say=["Go."], expect=[expect.reply_contains("Done")]) for name in "abc"]
    old, new = (saved(name, Suite(agent, gated=[], scenarios=scenarios).run(repeat=5)) for name in ("old", "new"))
    assert compare_files(old, new, None) == 0
    assert "within the noise of 5 repeats" in capsys.readouterr().out


def test_a_run_that_was_stopped_cannot_be_compared(capsys):
    scenarios = [Scenario(name, say=["Go."], expect=[expect.reply_contains("never")]) for name in "ab"]
    suite = Suite(stock(scripted("Hello.", REFUND)), gated=["refund"], scenarios=scenarios)
    assert compare_files(saved("old", suite.run()), saved("new", suite.run(exit_first=True)), None) == 3
    assert "did not finish" in capsys.readouterr().out
    Path("earlier").write_text(load_report(Path("new")).model_dump_json(exclude={"note_ids"}))
    assert compare_files(Path("old"), Path("earlier"), None) == 3
    assert "did not finish" in capsys.readouterr().out


def test_what_a_stopped_run_did_not_come_to_is_neither_new_nor_removed(capsys):
    scenarios = [Scenario(name, say=["Go."], expect=[expect.reply_contains("never")]) for name in "ab"]
    suite = Suite(stock(scripted("Hello.")), gated=[], scenarios=scenarios)
    whole, stopped = saved("whole", suite.run()), saved("stopped", suite.run(exit_first=True))
    assert (compare_files(stopped, whole, None), "old run did not finish" in capsys.readouterr().out) == (3, True)
    assert (compare_files(whole, stopped, None), "not run: 1" in capsys.readouterr().out) == (3, True)


def test_a_search_that_ended_at_its_first_finding_shows_no_fix(capsys):
    suite = Suite(stock(scripted(), gates=()), gated=["refund", "purge"], scenarios=[Fuzz(examples=0)])
    old, new = suite.run(), suite.run(exit_first=True)
    assert len(old.results) > len(new.results)
    assert compare_files(saved("old", old), saved("new", new), None) == 3
    assert "shows no fix" in capsys.readouterr().out
    assert compare_files(Path("new"), Path("old"), None) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_report_equals_its_newer_form(encoding, capsys):
    old = STORED / "report.json"
    Path("new.json").write_text(Report.model_validate_json(old.read_bytes()).model_dump_json(), encoding=encoding)
    assert compare_files(old, Path("new.json"), None) == 0
    assert capsys.readouterr().out == "NO REGRESSION  compared: 3\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot be read"),
        ("<html>", "line 1 column 1"),
        ("[]", "not a report"),
        ('{"version": 2}', "Upgrade"),
        ((STORED / "case.json").read_text(), "saved case"),
        ('{"version": 1, "verdict": "passed", "results": [{"name": "a"}]}', "results.0.verdict"),
        (report(result(events=[Decision(request_id="1", tool="a", kind="reject")])).model_dump_json(), "0.events"),
        (report(result("other")).model_dump_json(), "no scenario in common"),
        (report().model_dump_json(), "has no results"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named(content, words):
    if content:
        Path("bad.json").write_text(content)
    with pytest.raises(UsageError, match=rf"bad\.json.*{words}"):
        compare_files(STORED / "report.json", Path("bad.json"), None)


def test_a_threshold_decides_the_exit_code():
    for name, failures in {"old.json": 0, "new.json": 1}.items():
        saved(name, report(*(result("a", "inconclusive" if n < failures else "passed", repeat=n) for n in range(5))))
    done = cli("compare", "old.json", "new.json", "--threshold", "10%")
    assert (done.returncode, "Passed: 5/5 before, 4/5 now." in done.stdout) == (1, True)
    codes = [compare_files(Path("old.json"), Path("new.json"), None, share) for share in ("0", ".19", "0.2", "20 %")]
    assert codes == [1, 1, 0, 0]


@pytest.mark.parametrize("share", ["10", "1", "100%", "-5%", "nan", "1/0", ""])
def test_a_bad_threshold_is_refused(share):
    with pytest.raises(UsageError, match=r"write 10% or 0\.1"):
        compare_files(STORED / "report.json", STORED / "report.json", None, share)


def test_a_metric_that_is_not_a_number_is_left_out():
    Path("new").write_text(report(result(metrics={"cost": float("nan")})).model_dump_json())
    assert compare_files(saved("old", report(result(metrics={"cost": 1}))), Path("new"), None) == 0


def test_the_page_cannot_overwrite_a_report():
    path = saved("run.json", report(result()))
    with pytest.raises(UsageError, match="would overwrite"):
        compare_files(path, path, path.absolute())


def test_secrets_are_hidden(monkeypatch, capsys):
    monkeypatch.setenv("SHOP_API_KEY", key := "q8Zr41LmT7xw93KdPa")
    compare_files(saved("old", report(result())), saved("new", report(result(events=[Reply(text=key)]))), None)
    assert "reply     [redacted]" in capsys.readouterr().out
    warning = Violation(check="lost-result", message="Lost.").with_conversation([Reply(text=key)])
    assert key not in load_report(saved("new", report(result(warnings=[warning])))).model_dump_json()


def test_hostile_text_stays_text(monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    new = Hostile().report
    old = new.model_copy(deep=True)
    for before, after in zip(old.results, new.results, strict=True):
        before.verdict, before.violations, before.excused, before.events = "passed", [], None, before.events[:2]
        before.metrics, after.metrics = {NASTY: 1}, {NASTY: 2}
    assert compare_files(saved("<img src=x>`.json", old), saved("new", new), Path("page.html")) == 1
    printed, page, summary = capsys.readouterr().out, *(Path(n).read_text("utf-8") for n in ("page.html", "summary.md"))
    assert not RAW_CONTROLS.search(printed + page + summary)
    assert "[red]x[/red]" in printed
    assert not any(line.lstrip().startswith("::") for line in printed.splitlines())
    assert "&lt;script&gt;" in page and page.count("<script") == 1 and "<img" not in page
    blocks = MarkdownIt("commonmark").enable("table").parse(summary)
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if SCRIPT in token.content or "<img" in token.content} == {
        "code_inline",
        "fence",
    }
