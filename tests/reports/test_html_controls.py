"""The page's address, filter and Copy button, worked by keys and mouse."""

import re

import pytest
from kit import REFUND, play, scripted, stock
from sample_reports import report, result

from simhuman import approve
from simhuman.reports import html
from simhuman.results import Violation
from simhuman.transcript import Reply, UserMessage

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
    for key in ("Tab", *keys):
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


def test_an_address_finds_its_card_among_hundreds_that_are_not_laid_out(visit):
    many = long_report()
    many.results += [many.results[0].model_copy(update={"name": f"tour {number}."}) for number in range(300)]
    page = visit(many, "#" + ids(many.results[-50])[0], viewport=SCREENS[1])
    settle(page)
    assert is_in_sight(page, page.locator(".target .rerun"))
    assert page.inner_text(".target .headline").startswith("tour 250.")


def test_one_of_two_thousand_results_can_be_found(visit):
    played = play(stock(scripted(REFUND)), {"refund": approve()})
    page = visit(report(*(played.model_copy(update={"name": f"n{number}."}) for number in range(2000))))
    page.fill("#query", "n1999.")
    assert page.evaluate("document.querySelectorAll('.result').length") == 2000
    assert page.eval_on_selector_all(".result:not([hidden]) .headline", "all => all.map((n) => n.textContent)") == [
        "n1999."
    ]


@pytest.mark.parametrize("screen", SCREENS, ids=["desktop", "phone"])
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
