"""The page, as a real browser sees it."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import unquote

import pytest
from kit import OTHER_REFUND, REFUND, by_hand, carry_out, play, proposed, scripted, stock, verdicts_on
from sample_reports import RAW_CONTROLS, SCRIPT, Hostile, report, result

from simhuman import approve, edit
from simhuman.reports import html
from simhuman.results import GateCoverage, Tally
from simhuman.transcript import Answer, Asked, Decision, Reply, Request, Run, UserMessage

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PROBE = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent.trim().replace(/\\s+/g, " "));
const visible = (selector) => all(selector).filter((node) => node.checkVisibility());
const filter = (query, status) => {
  for (const [id, value] of Object.entries({query, status})) {
    document.getElementById(id).value = value;
    document.getElementById(id).dispatchEvent(new Event("input", {bubbles: true}));
  }
  return visible(".headline").map((node) => node.textContent.split(" ")[0]);
};
addEventListener("load", () => { document.body.dataset.seen = encodeURIComponent(JSON.stringify(EXPRESSION)); });
"""


def seen(page, expression, *flags):
    """The value of a JavaScript expression in the loaded page, whose policy is widened by just that script."""
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    probe = "{" + PROBE.replace("EXPRESSION", expression) + "}"
    digest = base64.b64encode(hashlib.sha256(probe.encode()).digest()).decode()
    page = page.replace("script-src ", f"script-src 'sha256-{digest}' ", 1)
    folder = Path(mkdtemp(dir=Path.cwd()))
    (folder / "page.html").write_text(page.replace("</body>", f"<script>{probe}</script></body>"), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS, *as_root, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    done = subprocess.run([*command, (folder / "page.html").as_uri()], capture_output=True, timeout=120, check=True)
    found = re.search('<body data-seen="([^"]*)"', done.stdout.decode())
    assert found, done.stderr.decode()
    return json.loads(unquote(found[1]))


def test_hostile_text_stays_text_even_with_no_policy():
    hostile = Hostile()
    page = html.render(hostile.report)
    assert not RAW_CONTROLS.search(page)
    unguarded, policies = re.subn('<meta http-equiv="Content-Security-Policy".*', "", page)
    assert policies == 1
    title, scripts, foreign, cards, text = seen(
        unguarded,
        """[document.title, all("script").length, all("[src], [onerror], a:not([href^='#result-'])").length,
            all("main > section > .result").length, document.body.textContent]""",
    )
    assert (title, scripts, foreign, cards) == ("Failed · simhuman", 2, 0, 6)
    assert not RAW_CONTROLS.search(text)
    intact = set(re.findall(rf"\(([a-z-]+)\)\[red\]x\[/red\]\[/oops\]\\[^<]+{re.escape(SCRIPT)}", text))
    assert intact == hostile.fields


def test_the_policy_runs_the_pages_own_script_and_no_other():
    page = html.render(report(result())).replace("<main>", f"<main>{SCRIPT}")
    assert "default-src 'none'" in page
    assert seen(page, '[document.title, visible("#filter").length]') == ["Passed · simhuman", 1]


def test_without_its_script_the_page_has_failures_first_and_open_and_no_dead_controls():
    results = result("p"), result("x", "failed", excused="known"), result("i", "inconclusive"), result("f", "failed")
    page = re.sub("<script>.*</script>", "", html.render(report(*results)), flags=re.DOTALL)
    cards, controls = seen(
        page, '[visible(".result").map((card) => [card.dataset.status, card.open]), visible("input, button").length]'
    )
    assert cards == [["failed", True], ["inconclusive", True], ["excused", False], ["passed", False]]
    assert controls == 0


def test_the_filter_takes_text_and_a_verdict():
    lisbon = [UserMessage(text="Fly to Lisbon.")]
    page = html.render(report(result("one", events=lisbon), result("two", "failed", events=lisbon), result("three")))
    assert seen(
        page,
        """[filter("LISBON fly", ""), filter("", "passed"), filter("lisbon", "passed"), texts("#shown"),
            filter("Oslo", ""), filter("", "")]""",
    ) == [["two", "one"], ["one", "three"], ["one"], ["1 of 3"], [], ["two", "one", "three"]]


def test_one_of_two_thousand_results_can_be_found():
    played = play(stock(scripted(REFUND)), {"refund": approve()})
    page = html.render(report(*(played.model_copy(update={"name": f"n{number}."}) for number in range(2000))))
    assert seen(page, '[all(".result").length, filter("n1999.", "")]') == [2000, ["n1999."]]


@pytest.mark.parametrize(("flags", "is_dark"), [([], False), (["--blink-settings=preferredColorScheme=0"], True)])
def test_the_theme_follows_the_system_until_it_is_toggled(flags, is_dark):
    colour = "getComputedStyle(document.body).backgroundColor"
    before, _, after = seen(html.render(report(result())), f'[{colour}, all("#theme")[0].click(), {colour}]', *flags)
    assert [int(re.search(r"\d+", rgb)[0]) < 128 for rgb in (before, after)] == [is_dark, not is_dark]


def test_long_text_does_not_widen_a_narrow_page():
    wide = Hostile().report
    wide.results.append(result("w" * 500, "failed", suite="w" * 500, rerun="w" * 500, events=[Reply(text="w" * 500)]))
    overflowing = """[document.documentElement, ...all(".result")].filter((box) => box.scrollWidth > box.clientWidth)"""
    assert seen(html.render(wide), f"{overflowing}.length", "--window-size=400,20000") == 0


def test_a_second_run_is_highlighted_and_tied_to_the_approval_that_it_reused():
    def hasty(state):
        return {"messages": [carry_out(call, verdicts_on([call])[0]) for call in proposed(state)]}

    played = play(by_hand(scripted([REFUND, OTHER_REFUND]), hasty), {"refund": approve()})
    [run], approvals = seen(
        html.render(report(played)),
        """[texts(".violating"), all(".run a").map((link) => texts(link.hash)[0])]""",
    )
    assert 'spent approval of r1 refund(account="ann", cents=5)' in run
    assert "double-run" in run
    first = 'reviewer approve r1 refund(account="ann", cents=5)'
    assert approvals == [first, first, 'reviewer approve r2 refund(account="bob", cents=7)']


def test_an_edit_is_marked_and_a_run_that_obeys_it_is_not():
    page = html.render(report(play(stock(scripted(REFUND)), {"refund": edit(cents=2)})))
    assert seen(page, '[texts(".decision :is(del, ins)"), texts(".run :is(del, ins)"), texts(".run .call")]') == [
        ["5", "2"],
        [],
        ['refund(account="ann", cents=2)'],
    ]


def test_changed_added_and_dropped_arguments_are_marked():
    events = [
        Request(id="r1", tool="pay", args={"to": {"a": 1, "b": 2}, "rush": 1, "memo": None}, allowed=["approve"]),
        Decision(request_id="r1", tool="pay", kind="approve"),
        Run(request_id="r1", tool="pay", args={"to": {"b": 2, "a": 1}, "rush": True, "fee": 0}, outcome="blocked"),
    ]
    page = html.render(report(result(events=events)))
    assert seen(page, '[texts("del"), texts("ins")]') == [["1", "memo=null"], ["true", "fee=0"]]


def test_questions_show_the_chosen_options_and_where_answers_came_from():
    events = [
        Asked(text="Colours?", options=["red", "green", "blue"], pause=1),
        Answer(text="red, blue", chosen=["red", "blue"], source="fact"),
        Reply(text="Noted. Which size?"),
        Asked(text="Which size?"),
        Answer(text="No idea.", source="unknown"),
        UserMessage(text="No idea."),
    ]
    assert seen(html.render(report(result(events=events))), 'texts(".chat > li")') == [
        "agent asks Colours? ✓ red green ✓ blue",
        "user from the persona's factsred, blue",
        "agentNoted. Which size?",
        "user didn't knowNo idea.",
    ]


def test_coverage_marks_the_runs_that_no_approval_explains():
    tallies = {"approve": Tally(decided=2, ran=2), "reject": Tally(decided=3, ran=1)}
    finding = result("fuzz", "failed", kind="fuzz", gates=[GateCoverage(tool="pay", reached=5, decisions=tallies)])
    page = html.render(report(finding, finding, gates=[GateCoverage(tool="wipe", unasked=4)]))
    assert seen(page, '[texts("#coverage tbody th"), texts(".breach")]') == [
        ["wipe never reached", "pay"],
        ["ran 4", "3, ran 1"],
    ]
