import os
import shutil
from collections.abc import Iterator

import httpx
import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

import turnlog
from tests.support.server import client_of, hosting
from turnlog.server import Access, create_app

expect.set_options(timeout=6_000)


@pytest.fixture
def api(store: turnlog.SessionStore) -> Iterator[httpx.Client]:
    """A client that may do anything to `store`."""
    with hosting(create_app(store, authorize=lambda request: Access())) as url, client_of(url) as client:
        yield client


# Not for the whole run: while Playwright is open, this thread counts as being inside an event loop.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    # The headless shell opens a tab with a quarter of the work, as it has no toolbar to draw.
    chromium = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "chromium-browser"])), None)
    if chromium is None:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("the browser tests need Chromium on PATH: apt-get install chromium-headless-shell")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A tab. The test fails if a script raises, or if anything breaks the content security policy."""
    problems: list[object] = []
    with browser.new_context(viewport={"width": 1400, "height": 800}, reduced_motion="reduce") as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: problems.append(error.stack))
        tab.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        yield tab
    assert problems == []
