import os
import shutil

import pytest

from orchestrator.store.store import Store
from tests.conftest import NOWHERE
from tests.rigs.needs import need

DARK = 0
"""Playwright cannot change a stock Firefox's colour scheme for one page, so all are dark there."""


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards holds it to having had no error and asked for nothing but files."""
    pages, faults = [], []

    def open_page(index, query="", now=None, **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(10_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        if now:
            page.clock.set_fixed_time(now)
        page.goto(index.as_uri() + query)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="module")
def browser():
    """Chromium, or the installed Firefox that TEST_FIREFOX names, such as `firefox-esr`."""
    firefox = os.environ.get("TEST_FIREFOX")
    need(firefox or "chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if firefox:
            # Its own requests go to a port where nothing listens.
            yield playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=shutil.which(firefox),
                proxy={"server": NOWHERE},
                firefox_user_prefs={"layout.css.prefers-color-scheme.content-override": DARK},
            )
        else:
            yield playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
