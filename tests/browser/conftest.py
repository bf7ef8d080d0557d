import re
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import chromium
from tests.support.needs import need_program

PATIENCE_MS = 20_000


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes them all, so there is one browser."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("browser"))


# Not for the session: Playwright holds the thread's event loop, which later async tests need.
@pytest.fixture(scope="module")
def browser():
    need_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield chromium.launch(playwright)


@pytest.fixture(scope="module")
def tab(browser):
    """Shared, since a new one costs more than most tests do."""
    tab = browser.new_page(locale="en-GB")
    tab.set_default_timeout(PATIENCE_MS)
    return tab


@pytest.fixture
def tolerated():
    """Patterns for the console errors that a test brings about: Chromium logs each request that fails."""
    return []


@pytest.fixture
def blank(tab):
    """For a test that must load the page itself, signed out, or that leaves it unfit for the next."""
    tab.goto("about:blank")
    tab.context.clear_cookies()
    yield
    tab.goto("about:blank")
    tab.unroute_all()


@pytest.fixture
def page(tab, tolerated):
    """Fails its test on a console error, an exception, an alert, or a request to another origin."""
    errors, origins = [], set()
    listeners = {
        "console": lambda message: message.type in ("error", "warning") and errors.append(message.text),
        "pageerror": lambda error: errors.append(error.stack),
        "dialog": lambda dialog: (errors.append(f"alert: {dialog.message}"), dialog.dismiss()),
        "request": lambda request: origins.add(request.url.split("/")[2]),
    }
    tab.set_viewport_size({"width": 1200, "height": 700})
    tab.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert [error for error in errors if not any(re.search(pattern, error) for pattern in tolerated)] == []
    assert origins == {tab.url.split("/")[2]}
