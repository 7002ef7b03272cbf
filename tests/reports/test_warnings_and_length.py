import json
from io import StringIO
from xml.etree import ElementTree

import pytest
from sample_reports import NASTY, RAW_CONTROLS, SCRIPT, report, result

from simhuman.checks.judge import sort_out
from simhuman.findings import remark
from simhuman.reports import ci, html, story
from simhuman.reports.story import redacted, shown
from simhuman.reports.terminal import Terminal
from simhuman.results import GateCoverage, Report, Violation, add_notes
from simhuman.transcript import Asked, Reply, Run, Stop

LOST = Violation(check="lost-result", message="A result was lost.", hint="Hand off alone.", event=0, label="lost")


def on_screen(report):
    screen = StringIO()
    terminal = Terminal(screen)
    for item in report.results:
        terminal.progress(item)
    terminal.report(report)
    return screen.getvalue()


def noted(*remarks):
    add_notes(made := result(), sort_out(remarks, ignore=[])[1])
    return made


FORMATS = [on_screen, html.render, ci.junit_xml, ci.job_summary]


@pytest.mark.parametrize("verdict", ["passed", "failed", "inconclusive"])
@pytest.mark.parametrize("render", FORMATS)
def test_a_warning_shows_in_every_format(render, verdict):
    text = render(report(result(verdict=verdict, warnings=[LOST], events=[Reply(text="Hi.")])))
    assert all(part in text for part in (LOST.check, LOST.message, LOST.hint))


@pytest.mark.parametrize("render", FORMATS)
def test_a_hostile_warning_is_plain_text(render):
    warning = Violation(check=NASTY, message=NASTY, hint=NASTY, label=NASTY, event=0)
    text = render(report(result(NASTY, warnings=[warning], events=[Reply(text="Hi.")])))
    assert not RAW_CONTROLS.search(text)
    assert render is not html.render or SCRIPT not in text


def test_a_repeated_warning_is_told_and_counted_once():
    text = on_screen(report(result("a", warnings=[LOST, LOST]), result("b", warnings=[LOST])))
    assert (text.count(LOST.message), 'Seen in "a", and in 1 other result.' in text) == (1, True)
    assert text.splitlines()[-1].startswith("PASSED  2 passed, 1 warning;")


def test_a_warning_leaves_its_junit_case_green():
    case = ElementTree.fromstring(ci.junit_xml(report(result(warnings=[LOST])))).find(".//testcase")
    assert [(child.tag, child.text.partition(": A")[0]) for child in case] == [("system-out", "warning: lost-result")]


def test_a_finding_that_was_not_shrunk_says_so():
    assert story.headline(result("fuzz", "failed", found_in=3, shrunk=False)).endswith("conversation 3, not shrunk)")


def test_a_cut_list_of_notes_says_where_the_rest_is():
    text = on_screen(report(result(notes=[f"Note {number}." for number in range(15)])))
    assert "and 3 more like these. -v prints them." in text


def test_a_note_keeps_its_id_when_its_secrets_are_hidden_and_in_the_json(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "q8Zr41LmT7xw93KdPa")
    text = redacted(report(noted(remark("live-run", tool=key)))).model_dump_json()
    assert (key in text, list(story.note_ids(Report.model_validate_json(text)).values())) == (False, ["live-run"])


def test_only_details_and_repeats_wait_for_verbose():
    detail, cap = remark("pausing-wrapper", tool="pay"), remark("choices-not-varied", most=9)
    real = [remark("live-run", tool=f"tool{number}") for number in range(20)]
    stopped = [remark("outside-reached", "stopped", subject="It", what=f"writes {name}") for name in "abcdef"]
    passed = report(noted(detail, *stopped, cap, *real))
    text = on_screen(passed)
    assert [note for note in passed.results[0].notes if note not in text] == list(map(str, [detail, *stopped[3:]]))
    Terminal(screen := StringIO(), verbose=True).report(passed)
    assert all(note in screen.getvalue() for note in passed.results[0].notes)


def test_a_failed_run_ends_with_its_command_and_its_verdict():
    failed = result(verdict="failed", violations=[LOST], rerun="simhuman replay a.json")
    *_, step, verdict = on_screen(report(failed).model_copy(update={"verdict": "failed"})).splitlines()
    assert step == "Next, after a fix: simhuman replay a.json" and verdict.startswith("FAILED")


def test_the_notes_of_a_result_that_is_not_told_again_still_show():
    results = [result(name, "inconclusive", reasons=["Same."], notes=[f"Note {name}."]) for name in "ab"]
    assert "Note b." in on_screen(report(*results))


@pytest.mark.parametrize("render", FORMATS)
def test_huge_text_is_shortened_everywhere_but_in_the_json(render):
    huge = "word " * 200_000
    events = [
        Reply(text=huge),
        Asked(text=huge, options=[huge], pause=1),
        Run(tool="pay", args={"memo": huge, "items": ["word"] * 50_000}, outcome="stubbed"),
        Stop(reason="crash", message=huge, traceback=huge),
    ]
    finding = Violation(check="agent-crash", message=huge, hint=huge, label=huge, event=0, traceback=huge)
    shared = {"events": events, "notes": [huge], "warnings": [finding], "rerun": huge}
    results = [result("a", "failed", violations=[finding], **shared), result("b", "error", reasons=[huge], **shared)]
    whole = redacted(report(*results, reasons=[huge], notes=[huge]))
    assert len(render(whole)) < (50_000 if render is on_screen else 500_000)
    assert json.loads(whole.model_dump_json())["results"][0]["events"][0]["text"] == huge


def test_a_huge_message_keeps_both_ends():
    text = shown("Cause. " + "\n" * 1_000_000 + "Fix.")
    assert (text[:6], text[-4:], len(text) < 11_000) == ("Cause.", "Fix.", True)


def test_a_note_is_of_a_real_effect_by_its_id_and_not_by_a_word():
    stopped = remark("outside-reached", "stopped", subject="It", what="writes I really mean it.txt")
    real = remark("outside-really-reached", subject="It", what="writes a.txt")
    assert story.real_effects(report(noted(stopped, real))) == [str(real)]


@pytest.mark.parametrize("render", [on_screen, html.render, ci.job_summary])
@pytest.mark.parametrize("outcome", ["stubbed", "live"])
def test_a_search_says_that_its_runs_were_not_real_unless_one_was(render, outcome):
    run = Run(tool="pay", args={}, outcome=outcome)
    text = render(report(result(kind="fuzz", gates=[GateCoverage(tool="pay", reached=1)], events=[run])))
    assert ("real work of gated tools skipped" in text) == (outcome == "stubbed")
