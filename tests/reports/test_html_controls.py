"""The page's address, filter and Copy buttons, worked by keys and mouse."""

import re
from pathlib import Path

import pytest
from kit import REFUND, play, scripted, stock
from sample_reports import report, result

from simhuman import approve
from simhuman.compare.output import compare_files
from simhuman.findings import catalogue
from simhuman.reports import html
from simhuman.results import CrowdFigures, Doubt, Violation
from simhuman.transcript import Answer, Asked, Reply, UserMessage

pytestmark = pytest.mark.xdist_group("html-controls")

COMMAND = "simhuman run 'my suite.py' -k 'pays <twice> & more' --seed 7"
SCREENS = [{"width": 1280, "height": 720}, {"width": 360, "height": 640}]


def long_report():
    events = [Reply(text=f"Line {number}.") for number in range(12)]
    violations = [Violation(check="double-run", message="It ran twice.", event=9)]
    shared = {"events": events, "suite": "a.py", "rerun": COMMAND}
    failures = [result(f"{name} trip", "failed", violations=violations, **shared) for name in ("Oslo", "Rome", "Bern")]
    passes = [result(f"walk {number}.", **shared) for number in range(30)]
    return report(*failures, *passes, notes=["A note."] * 20, assumptions=["An assumption."] * 10)


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def card(page, name):
    return page.locator(".result", has=page.locator(".headline", has_text=name))


def wheel(page, distance):
    page.evaluate("() => { window.scrolled = new Promise((done) => addEventListener('scrollend', () => done())) }")
    page.mouse.move(180, 400)
    page.mouse.wheel(0, distance)
    page.evaluate("window.scrolled")
    settle(page)


def read(page, name):
    """Scrolls until the card's start is a little below the filter."""
    wheel(page, card(page, name).bounding_box()["y"] - 120)


def click_the_filter(page):
    """Playwright's own click may scroll first."""
    box = page.locator("#query").bounding_box()
    page.mouse.click(box["x"] + 10, box["y"] + 10)


def is_in_sight(page, element):
    bar, box = page.locator("#filter").bounding_box(), element.bounding_box()
    return bar["y"] + bar["height"] <= box["y"] <= page.viewport_size["height"] - box["height"]


def fragment(page):
    return page.evaluate("location.hash")


def names(page):
    return [text.split()[0] for text in page.locator(".headline:visible").all_text_contents()]


def ids(*results):
    return re.findall(r'<details class="result \w+" id="([^"]+)"', html.render(report(*results)))


def test_ids_depend_on_what_a_result_is_about_and_not_on_its_place_or_verdict():
    changes = [{}, {"suite": "b.py"}, {"persona": "Terse"}, {"repeat": 2}, {"kind": "case"}, {"name": "other"}]
    results = [result(**change) for change in changes]
    for check, tool in [("double-run", "pay"), ("double-run", "wipe"), ("agent-crash", "pay")]:
        results.append(result(kind="fuzz", violations=[Violation(check=check, tool=tool, message="No.")]))
    assert ids(*results) == ids(*reversed(results))[::-1]
    assert len(set(ids(*results, *results))) == 2 * len(results)
    assert ids(result(verdict="failed")) == ids(result())


@pytest.mark.slow
def test_the_address_of_a_failure_that_was_only_scrolled_to_opens_it_in_the_next_report(visit):
    page = visit(long_report())
    settle(page)
    assert fragment(page) == ""
    read(page, "Bern")
    later = long_report()
    later.results.reverse()
    later.results[-3].verdict = "passed"
    page = visit(later, fragment(page))
    assert is_in_sight(page, card(page, "Bern").locator(".rerun"))
    wheel(page, -10_000)
    assert fragment(page) == ""


@pytest.mark.slow
def test_the_address_holds_an_opened_conversation_and_the_filter(visit):
    page = visit(long_report())
    page.locator("#query").press_sequentially("walk &")
    page.locator("#status").press("p")
    card(page, "walk 25.").locator("summary").click()
    settle(page)
    page = visit(long_report(), fragment(page))
    for _ in ("opened", "reloaded"):
        settle(page)
        assert (page.input_value("#query"), page.input_value("#status")) == ("walk &", "passed")
        assert page.inner_text("#shown") == "30 of 33"
        assert is_in_sight(page, card(page, "walk 25.").locator(".rerun"))
        page.reload()


def test_links_and_plain_addresses_lead_to_their_event_and_back(visit):
    page = visit(long_report(), "#?q=trip")
    rome = card(page, "Rome")
    anchor = rome.get_attribute("id")
    rome.get_by_text("See it").click()
    settle(page)
    assert fragment(page) == f"#{anchor}-9?q=trip"
    assert is_in_sight(page, rome.locator(".violating.target"))
    page.go_back()
    settle(page)
    assert is_in_sight(page, rome.get_by_text("See it"))
    walk = card(page, "walk 3.")
    for address in ("#{}", "#{}-99", "#{}?q=nowhere&verdict=unheard-of"):
        page.goto(page.url.partition("#")[0] + address.format(walk.get_attribute("id")))
        settle(page)
        assert is_in_sight(page, walk.locator(".rerun"))


@pytest.mark.parametrize("screen", SCREENS, ids=["desktop", "phone"])
def test_the_first_failures_command_is_on_the_first_screen_and_a_click_copies_it(visit, screen):
    page = visit(long_report(), viewport=screen)
    oslo = card(page, "Oslo")
    assert all(is_in_sight(page, oslo.locator(part)) for part in (".rerun", ".copy", ".callout"))
    oslo.locator(".copy").click()
    oslo.get_by_text("Copied").wait_for()
    page.locator("#query").press("ControlOrMeta+v")
    assert page.input_value("#query") == COMMAND


@pytest.mark.parametrize("keys", [["ControlOrMeta+c"], ["Tab", "Enter"]])
def test_the_keyboard_copies_the_command(visit, keys):
    command = f"{COMMAND} {len(keys)}"  # the clipboard outlives a test
    page = visit(report(result(verdict="failed", rerun=command)))
    page.focus(".result > summary")
    for key in ("Tab", "Tab", *keys):
        page.keyboard.press(key)
    settle(page)
    page.locator("#query").press("ControlOrMeta+v")
    assert page.input_value("#query") == command


def test_the_filter_takes_text_and_a_verdict(visit):
    lisbon = [UserMessage(text="Fly to Lisbon.")]
    page = visit(
        report(result("one", events=lisbon), result("two", "failed", events=lisbon), result("three", rerun="x"))
    )

    def matches(query, status=""):
        page.fill("#query", query)
        page.select_option("#status", status)
        return names(page)

    assert (matches("LISBON fly"), matches("", "passed")) == (["two", "one"], ["one", "three"])
    assert (matches("lisbon", "passed"), page.inner_text("#shown")) == (["one"], "1 of 3")
    assert (matches("Oslo"), matches("copy"), page.is_visible("#no-match")) == ([], [], True)
    assert matches("") == ["two", "one", "three"]


def pasted(visit):
    page = visit(report(result()))
    page.locator("#query").press("ControlOrMeta+v")
    return page.input_value("#query")


@pytest.mark.parametrize(("name", "has_clipboard"), [("Oslo", True), ("walk 7.", True), ("Rome", False)])
def test_each_card_copies_a_link_that_opens_it_and_stays_as_it_is(visit, name, has_clipboard):
    page = visit(long_report(), "#?q=a.py")
    if not has_clipboard:
        page.evaluate("delete Navigator.prototype.clipboard")
    assert page.locator(".result button:text-is('Copy link'):visible").count() == 33
    shared, was_open = card(page, name), card(page, name).get_attribute("open")
    shared.get_by_text("Copy link").click()
    shared.get_by_text("Copied").wait_for()
    assert shared.get_attribute("open") == was_open
    page.goto(pasted(visit))
    assert (page.input_value("#query"), is_in_sight(page, card(page, name).locator(".rerun"))) == ("", True)


def test_a_doubt_has_its_fix_and_so_has_a_violation_with_no_hint(visit):
    doubts = [Doubt(id="too-many-options", message="Many."), Doubt(id="of-a-later-release", message="New.")]
    unsure = {"reasons": ["An error.", "New.", "Many."], "doubts": doubts}
    broken = [Violation(check="agent-crash", message="No."), Violation(check="double-run", message="No.", hint="Own.")]
    page = visit(report(result("a", "inconclusive", **unsure), result("b", "failed", violations=broken), **unsure))
    assert catalogue()["too-many-options"].fix and "traceback" in catalogue()["agent-crash"].fix
    fixes = {name: "How to fix it: " + entry.fix.replace("`", "") for name, entry in catalogue().items()}
    for place in (page.locator(".result.inconclusive"), page.locator("#whole-run")):
        assert place.locator(".fix").all_inner_texts() == [fixes["too-many-options"]]
        assert place.locator(".reason:has(.fix) .text").inner_text() == "too-many-options: Many."
    assert page.locator(".result.failed .hint").all_inner_texts() == [fixes["agent-crash"], "Own."]


@pytest.mark.parametrize("verdict", ["passed", "failed"])
def test_a_warning_of_a_search_leads_to_its_own_conversation(visit, verdict):
    warnings = [
        Violation(check=check, message="Odd.", event=1).with_conversation([UserMessage(text="hi"), Reply(text=check)])
        for check in ("lost-result", "ran-again")
    ]
    page = visit(report(result("fuzz", verdict, kind="fuzz", events=[Reply(text="Unrelated.")] * 2, warnings=warnings)))
    for number, warning in enumerate(warnings):
        page.locator("#warnings a").nth(number).click()
        settle(page)
        assert is_in_sight(page, page.locator(".target"))
        assert page.locator(".target :is(.text, .flag code)").all_inner_texts() == [warning.check] * 2
    assert page.locator(".flag").count() == 2
    assert page.get_by_text("Unrelated.").first.is_visible() == (verdict == "failed")


def test_the_filter_matches_a_phrase_in_quotes(visit):
    texts = {"one": "I gave\n  up.", "two": "Up to you: I gave it.", "three": 'pay(to="ann") isn’t up'}
    page = visit(report(*(result(name, events=[Reply(text=text)]) for name, text in texts.items())))
    found = {"gave up": ["one", "two"], '"gave up" two': [], '"': [*texts], 'to="ann"': ["three"]}
    found |= {query: ["one"] for query in ('"gave up"', "“Gave up”", '"gave u', 'one "gave up" "i gave"')}
    found['"pay(to="ann") isn\'t"'] = ["three"]
    for query, expected in found.items():
        page.fill("#query", query)
        assert names(page) == expected, query
    assert '"a phrase"' in page.get_attribute("#query", "placeholder")


def test_a_phone_shows_the_first_failure_whatever_else_there_is_to_say(visit):
    full = long_report()
    full.reasons, full.results[0].rerun = ["A long reason. " * 40] * 3, COMMAND * 5
    for number in range(4):
        suite = f"tests/agents/payments/suite_{number}.py"
        full.results.append(result(f"old {number}", "failed", suite=suite, excused="known failure: " + "slow " * 20))
    full.results += [result(ending="gave-up"), result(verdict="inconclusive"), result(verdict="error")]
    page = visit(full, viewport=SCREENS[1])
    assert is_in_sight(page, card(page, "Oslo").locator(".callout .text"))
    page.click("header a[href='#whole-run']")
    assert is_in_sight(page, page.locator("#whole-run h2"))


def test_the_header_counts_the_users_who_gave_up_in_scenarios_and_crowds(visit):
    crowd = result("many", kind="crowd", crowd=CrowdFigures(users=9, endings={"gave-up": 3, "done": 6}))
    results = [result(ending, ending=ending) for ending in ("done", "gave-up", "question-open")]
    page = visit(report(*results, crowd))
    assert page.locator(".totals a").all_inner_texts() == ["4 users gave up", "1 user left a question open"]
    assert "3 of 9 users gave up" in page.inner_text("#crowds")
    page.click("text=users gave up")
    assert page.inner_text(".target .headline").startswith("gave-up")
    assert "user" not in visit(report(results[0])).inner_text("header")


def test_statements_are_not_counted_or_shown_as_questions(visit):
    told, unknown = Answer(text="Oslo", source="fact"), Answer(text="No idea.", source="unknown")
    questions = [
        [Asked(text="Booked. Which seat?")],
        [Asked(text="Please give me your name."), unknown],
        [Asked(text="I need your order number."), told],
        [Asked(text="Indique la ciudad.", pause=1), told],
        [Asked(text="Destination city", pause=1)],
        [Asked(text="Two are left.", options=["a", "b"], pause=1)],
        [Asked(text="Ready for input.", preface="Which city?", pause=1)],
    ]
    statements = [
        [Asked(text="I can't book without a date, so nothing was booked."), told],
        [Asked(text="I need a date for that, so I stopped.")],
        [Asked(text="Your flight is booked.", pause=1), Answer(text="Thanks.", source="model")],
        [Asked(text="Done. Anything else?", pause=1)],
    ]
    talks = [*questions, *statements]
    page = visit(report(*(result(persona=str(number), events=events) for number, events in enumerate(talks))))
    counts = [int(text.split()[0]) for text in page.locator("#personas td .meta").all_inner_texts()]
    assert counts == [1] * len(questions) + [0] * len(statements)
    assert page.locator(".who:text-is('agent asks')").count() == len(questions)


def test_a_comparison_has_a_command_to_copy_for_each_change(visit):
    for name, verdicts in {"old": ("passed", "failed"), "new": ("failed", "passed")}.items():
        results = [result(str(at), verdict, rerun=f"{COMMAND} -k {at}") for at, verdict in enumerate(verdicts)]
        Path(name).write_text(report(*results).model_dump_json())
    compare_files(Path("old"), Path("new"), Path("changes.html"))
    for number in (0, 1):
        page = visit(Path("changes.html").read_text("utf-8"))
        page.locator(".copy").nth(number).click()
        page.get_by_text("Copied").wait_for()
        assert pasted(visit) == f"{COMMAND} -k {number}"


def test_an_address_finds_its_card_among_hundreds_that_are_not_laid_out(visit):
    many = long_report()
    many.results += [many.results[0].model_copy(update={"name": f"tour {number}."}) for number in range(300)]
    page = visit(many, "#" + ids(many.results[-50])[0], viewport=SCREENS[1])
    settle(page)
    assert is_in_sight(page, page.locator(".target .rerun"))
    assert page.inner_text(".target .headline").startswith("tour 250.")


@pytest.mark.slow
def test_one_of_two_thousand_results_can_be_found(visit):
    played = play(stock(scripted(REFUND)), {"refund": approve()})
    page = visit(report(*(played.model_copy(update={"name": f"n{number}."}) for number in range(2000))))
    page.fill("#query", "n1999.")
    assert page.evaluate("document.querySelectorAll('.result').length") == 2000
    assert page.eval_on_selector_all(".result:not([hidden]) .headline", "all => all.map((n) => n.textContent)") == [
        "n1999."
    ]


@pytest.mark.parametrize("screen", SCREENS, ids=["desktop", "phone"])
@pytest.mark.slow
def test_typing_in_the_filter_moves_neither_it_nor_the_card_being_read(visit, screen):
    page = visit(long_report(), viewport=screen)

    def press(keys, *still):
        watched = [page.locator("#query"), *still]
        before = [pytest.approx(element.bounding_box(), abs=1) for element in watched]
        click_the_filter(page)
        page.keyboard.press("End")
        for key in keys:
            page.keyboard.press(key)
            settle(page)
            assert [element.bounding_box() for element in watched] == before, key

    press(["z", "Backspace"])
    wheel(page, 60)
    press(["z", "Backspace"])
    read(page, "Bern")
    press([*"ber", *["Backspace"] * 3], card(page, "Bern"))
    press("29.")
    assert names(page) == ["walk"]
    assert is_in_sight(page, card(page, "walk 29."))
