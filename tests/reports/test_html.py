"""The page, as a real browser sees it."""

import re

import pytest
from kit import OTHER_REFUND, REFUND, by_hand, carry_out, play, proposed, scripted, stock, verdicts_on
from sample_reports import RAW_CONTROLS, SCRIPT, Hostile, report, result

from simhuman import approve, edit
from simhuman.reports import figures, html
from simhuman.results import ConditionCoverage, GateCoverage, PassRate, QuestionCoverage, Tally, Violation
from simhuman.transcript import Answer, Asked, Decision, Reply, Request, Run, UserMessage

pytestmark = pytest.mark.xdist_group("html")

PHONE = {"width": 360, "height": 640}
CUT_OFF = """() => [...document.querySelectorAll("html, body *")].filter((node) => node.checkVisibility() && (
    node.getBoundingClientRect().right > document.documentElement.clientWidth + 1
    || node.matches("html, .scroll, .result, th, td") && node.scrollWidth > node.clientWidth + 1
)).map((node) => node.outerHTML.slice(0, 80))"""


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def chat(visit, *events, **fields):
    return visit(report(result(events=list(events), **fields)))


def test_hostile_text_stays_text_even_with_no_policy(visit):
    hostile = Hostile()
    source = html.render(hostile.report)
    assert not RAW_CONTROLS.search(source)
    unguarded, policies = re.subn('<meta http-equiv="Content-Security-Policy".*', "", source)
    assert policies == 1
    page = visit(unguarded)
    selectors = (
        "script",
        "[src], [onerror], a:not([href^='#result-'], [href='#whole-run'])",
        "#listing > section > .result",
    )
    assert (page.title(), [page.locator(each).count() for each in selectors]) == ("Failed · simhuman", [1, 0, 6])
    assert page.locator("#personas, #metrics, #excuses, #suites").count() == 4
    text = page.text_content("body")
    assert not RAW_CONTROLS.search(text)
    intact = set(re.findall(rf"\(([a-z-]+)\)\[red\]x\[/red\]\[/oops\]\\[^<]+{re.escape(SCRIPT)}", text))
    assert intact == hostile.fields


def test_the_policy_runs_the_pages_own_script_and_no_other(visit):
    source = html.render(report(result())).replace("<main>", f"<main>{SCRIPT}")
    assert "default-src 'none'" in source
    page = visit(source)
    assert (page.title(), page.is_visible("#filter")) == ("Passed · simhuman", True)


def test_without_its_script_the_page_has_failures_first_and_open_and_no_dead_controls(visit):
    results = result("p"), result("x", "failed", excused="known"), result("i", "inconclusive")
    page = visit(report(*results, result("f", "failed", rerun="simhuman run")), java_script_enabled=False)
    cards = page.eval_on_selector_all(".result", "cards => cards.map((card) => [card.dataset.status, card.open])")
    assert cards == [["failed", True], ["inconclusive", True], ["excused", False], ["passed", False]]
    assert (page.locator("input:visible, button:visible").count(), page.is_visible(".rerun")) == (0, True)


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_the_theme_follows_the_system_until_it_is_toggled(visit, scheme):
    page = visit(report(result()))
    page.emulate_media(color_scheme=scheme)

    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    before = is_dark()
    page.click("#theme")
    assert (before, is_dark()) == (scheme == "dark", scheme != "dark")


def test_long_text_does_not_widen_a_narrow_page(visit):
    wide = Hostile().report
    wide.results.append(result("w" * 500, "failed", suite="w" * 500, rerun="w" * 500, events=[Reply(text="w" * 500)]))
    assert visit(wide, viewport=PHONE).evaluate(CUT_OFF) == []


def test_no_table_is_cut_off_and_on_a_phone_each_cell_has_its_label(visit):
    metrics = {"questions asked": 4, "answers that reached the tool": 0.5, "dollars spent": 0.004}
    gates = [GateCoverage(tool="cancel_booking", reached=900, decisions={"approve": Tally(decided=900, ran=900)})]
    search = result(
        kind="fuzz",
        conditions=[ConditionCoverage(condition="size", conversations=5, note="Up to 12 calls at once.")],
        questions=[QuestionCoverage(place="ask_user", tried=["3 options", "free text"], reaches=["prompts"])],
    )
    rate = PassRate(name="books", runs=2, passes=1, rate=0.5, interval=(0.1, 0.9), pass_k={1: 0.5}, required=1)
    played = [result("books", persona=f"Persona {number}", metrics=metrics) for number in range(23)]
    page = visit(report(*played, search, gates=gates, rates=[rate]))
    assert (page.locator("#personas a").count(), page.locator(".overview").count()) == (23, 6)
    for width in (1280, 800, 360):
        page.set_viewport_size({"width": width, "height": 640})
        assert page.evaluate(CUT_OFF) == []
    labels = "cells => cells.map((cell) => getComputedStyle(cell, '::before').content)"
    assert page.eval_on_selector_all("#metrics tr:last-child td", labels) == [f'"{name}"' for name in metrics]
    assert page.eval_on_selector_all("#personas td", labels)[-1] == '"Persona 22"'


def test_personas_are_compared_and_one_that_gave_up_does_not_look_like_a_success(visit):
    events = [UserMessage(text="Go."), Asked(text="Where?", pause=1), Asked(text="When?", pause=2)]
    shared = {"suite": "a.py", "events": events, "ending": "goal-reached"}
    verdicts = ["passed", "failed", "passed", "failed", "passed"]
    page = visit(
        report(
            result("books", persona="Calm", **shared),
            result("books", persona="Hasty", **shared | {"ending": "gave-up"}),
            *(result("pays", verdict, persona="Calm", repeat=n, **shared) for n, verdict in enumerate(verdicts, 1)),
            result("books", persona="Alone", suite="b.py"),
        )
    )
    assert texts(page, "#personas :is(h3, th)") == ["a.py", "scenario", "Calm", "Hasty", "books", "pays"]
    assert texts(page, "#personas td") == [
        "passed ran to its end 2 questions, 1 turn",
        "passed gave up 2 questions, 1 turn",
        "3/5 passed ran to its end 2 questions, 1 turn",
        "–",
    ]
    for selector in ("#personas tr:first-child a", ".result:has-text('books'):has-text('a.py') .badge"):
        calm, hasty = page.eval_on_selector_all(selector, "all => all.map((node) => getComputedStyle(node).color)")
        assert calm != hasty
    page.click("#personas td:has-text('gave up') a")
    assert texts(page, ".target[open] > summary > span") == [
        "passed, left unfinished",
        "books [Hasty] (gave up)",
        "a.py",
    ]
    page.click("text=3/5 passed")
    assert texts(page, ".target .headline") == ["pays [Calm] #2 double-run"]


def test_suites_are_named_and_their_metrics_kept_apart(visit):
    results = [result("books", suite=suite, metrics={"cost": cost}) for suite, cost in (("a.py", 1), ("b.py", 3))]
    page = visit(report(*results))
    assert texts(page, "header code") == texts(page, "#metrics h3") == ["a.py", "b.py"]
    assert texts(page, "#metrics tbody tr") == ["books 1", "all 1", "books 3", "all 3"]
    rows = [["a.py: books", "1"], ["a.py: all", "1"], ["b.py: books", "3"], ["b.py: all", "3"]]
    assert figures.metric_table(results)[1:] == rows


def test_metrics_keep_their_significant_digits(visit):
    shown = {0.004: "0.004", -0.00012345: "-0.000123", 0: "0", 4.2667: "4.27", 99.99: "100", 12345.6: "12,346"}
    page = visit(report(result(metrics={str(value): value for value in shown})))
    assert texts(page, "#metrics tr:last-child td") == list(shown.values())


@pytest.mark.parametrize("verdict", ["passed", "inconclusive"])
def test_the_header_says_what_was_excused_and_why(visit, verdict):
    excused = [result("pays", "failed", excused="known failure: slow bank", repeat=number) for number in (1, 2)]
    page = visit(report(*excused, verdict=verdict))
    header = page.inner_text("header")
    assert 'Excused 2 times: double-run in "pays" (known failure: slow bank)' in header
    assert "Nothing" not in header
    page.click("header a")
    assert page.is_visible("text=It ran twice.")


def test_a_second_run_is_highlighted_and_tied_to_the_approval_that_it_reused(visit):
    def hasty(state):
        return {"messages": [carry_out(call, verdicts_on([call])[0]) for call in proposed(state)]}

    page = visit(report(play(by_hand(scripted([REFUND, OTHER_REFUND]), hasty), {"refund": approve()})))
    [run] = texts(page, ".violating")
    assert 'spent approval of r1 refund(account="ann", cents=5)' in run
    assert "double-run" in run
    approvals = [texts(page, link.get_attribute("href"))[0] for link in page.locator(".run a").all()]
    first = 'reviewer approve r1 refund(account="ann", cents=5)'
    assert approvals == [first, first, 'reviewer approve r2 refund(account="bob", cents=7)']


def test_an_edit_is_marked_and_a_run_that_obeys_it_is_not(visit):
    page = visit(report(play(stock(scripted(REFUND)), {"refund": edit(cents=2)})))
    assert (texts(page, ".decision :is(del, ins)"), texts(page, ".run :is(del, ins)")) == (["5", "2"], [])
    assert texts(page, ".run .call") == ['refund(account="ann", cents=2)']


def test_changed_added_and_dropped_arguments_are_marked(visit):
    page = chat(
        visit,
        Request(id="r1", tool="pay", args={"to": {"a": 1, "b": 2}, "rush": 1, "memo": None}, allowed=["approve"]),
        Decision(request_id="r1", tool="pay", kind="approve"),
        Run(request_id="r1", tool="pay", args={"to": {"b": 2, "a": 1}, "rush": True, "fee": 0}, outcome="blocked"),
    )
    assert (texts(page, "del"), texts(page, "ins")) == (["1", "memo=null"], ["true", "fee=0"])


def test_a_run_shows_what_it_returned_shortened(visit):
    runs = [Run(tool="pay", args={}, outcome="stubbed", result=value) for value in ({"id": 7}, 0, None, "x" * 5000)]
    *short, long = texts(chat(visit, *runs), ".run .returned code")
    assert short == ['{"id": 7}', "0"]
    assert len(long) < 500 and "characters left out" in long


def test_an_answer_is_marked_as_picked_or_typed_with_its_options_and_its_source(visit):
    page = chat(
        visit,
        Asked(text="Colours?", options=["red", "green", "blue"], pause=1),
        Answer(text="red, blue", chosen=["red", "blue"], source="fact"),
        Asked(text="Cut?", options=["slim", "wide"], pause=2),
        Answer(text="slim", option="slim", source="fixed"),
        Reply(text="Noted. Which size?"),
        Asked(text="Which size?", options=["S", "M"]),
        Answer(text="No idea.", source="unknown"),
        UserMessage(text="No idea."),
        Asked(text="Wrap it?", options=["yes", "no"], pause=3),
    )
    assert texts(page, ".chat > li") == [
        "agent asks Colours?",
        "user picked from the persona's facts red, blue offered ✓ red green ✓ blue",
        "agent asks Cut?",
        "user picked a fixed answer slim offered ✓ slim wide",
        "agent asks Noted. Which size?",
        "user typed no fact told No idea. offered S M",
        "agent asks Wrap it? offered yes no",
    ]


def test_a_reply_that_asks_is_shown_once(visit):
    flagged = Violation(check="asked-twice", message="It asked again.", event=1)
    page = chat(
        visit,
        Reply(text="Which city?\n- Oslo\n- Rome\nTell me."),
        Asked(text="Which city? Tell me.", options=["Oslo", "Rome"]),
        Asked(text="Which day?", preface="Good. Which day?", pause=1),
        Asked(text="Which seat?", preface="Nearly done.", pause=2),
        verdict="failed",
        violations=[flagged],
    )
    assert texts(page, ".chat > li") == [
        "agent asks Which city? - Oslo - Rome Tell me. asked-twice It asked again.",
        "agent asks Good. Which day?",
        "agent asks Nearly done. Which seat?",
    ]
    page.click("text=See it")
    assert "Which city?" in page.inner_text(".chat > .target")


def test_coverage_marks_the_runs_that_no_approval_explains(visit):
    tallies = {"approve": Tally(decided=2, ran=2), "reject": Tally(decided=3, ran=1)}
    finding = result("fuzz", "failed", kind="fuzz", gates=[GateCoverage(tool="pay", reached=5, decisions=tallies)])
    page = visit(report(finding, finding, gates=[GateCoverage(tool="wipe", unasked=4)]))
    assert texts(page, "#coverage tbody th") == ["wipe never reached", "pay"]
    assert texts(page, ".breach") == ["ran 4", "3, ran 1"]
