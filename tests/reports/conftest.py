"""A real browser, for the tests of the HTML pages."""

import shutil
from itertools import count

import pytest

from simhuman.reports import html

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def chromium():
    """One for each module, since Playwright keeps an event loop running that other tests must not find."""
    api = pytest.importorskip("playwright.sync_api")
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        # Scrollbars take up room, so they are part of the layout under test.
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM,
            args=["--disable-gpu", "--disable-quic"],
            ignore_default_args=["--hide-scrollbars"],
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(chromium):
    """Shared, since opening a tab takes longer than most tests."""
    return chromium.new_page(offline=True)


@pytest.fixture
def visit(chromium, tab, tmp_path):
    """Opens a report, or a page's source, as a file. A script error or a request for anything else fails the test.

    Each visit replaces the last, unless `options` for the browser give it a tab of its own.
    """
    pages, faults, numbers = set(), [], count()

    def note_error(error):
        faults.append(error)

    def note_request(request):
        if not request.url.startswith(tmp_path.as_uri()):
            faults.append(request.url)

    def open_page(shown, fragment="", viewport=None, **options):
        path = tmp_path / f"page{next(numbers)}.html"
        path.write_text(shown if isinstance(shown, str) else html.render(shown), encoding="utf-8")
        pages.add(page := chromium.new_page(offline=True, **options) if options else tab)
        page.on("pageerror", note_error)
        page.on("request", note_request)
        page.set_viewport_size(viewport or {"width": 1280, "height": 720})
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    for page in pages:
        page.remove_listener("pageerror", note_error)
        page.remove_listener("request", note_request)
        if page is not tab:
            page.close()
    assert faults == []
