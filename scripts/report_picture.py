"""Make docs/report.png, the manual's picture: the HTML report of a real search of the payments example.

Usage: python scripts/report_picture.py   It needs Playwright, from the `dev` extra, and Chromium on the PATH.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
AGENT = Path("docs/examples/payments.py")
PICTURE = ROOT / "docs" / "report.png"
WIDTH = 900
MARGIN = 12
MAX_BYTES = 150_000


def write_report(folder: Path) -> Path:
    """Search a copy of the agent, so that the saved case does not land in the checkout."""
    report = folder / "report.html"
    (folder / AGENT).parent.mkdir(parents=True)
    shutil.copy(ROOT / AGENT, folder / AGENT)
    command = [sys.executable, "-m", "simhuman", "fuzz", AGENT, "-x", "--html", report.name]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True)
    if done.returncode != 1 or not report.exists():
        sys.exit(f"The search did not report a failure:\n{(done.stdout + done.stderr).decode()}")
    return report


def photograph(report: Path, chromium: str) -> bytes:
    """The page from its top to the end of the first failure."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": WIDTH, "height": 600}, color_scheme="light", offline=True)
        page.goto(report.as_uri())
        failure = page.locator("details.result").first.bounding_box()
        height = failure["y"] + failure["height"] + MARGIN
        return page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


def main() -> None:
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        sys.exit("There is no Chromium on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        picture = photograph(write_report(Path(folder)), chromium)
    if len(picture) > MAX_BYTES:
        sys.exit(f"The picture has {len(picture):,} bytes, and may have {MAX_BYTES:,}.")
    PICTURE.write_bytes(picture)
    print(f"wrote {PICTURE.relative_to(ROOT)} ({len(picture):,} bytes)")


if __name__ == "__main__":
    main()
