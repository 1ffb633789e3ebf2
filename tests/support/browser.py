"""Chromium, for pages on disk. Import `browser` and `page` into a test module."""

import shutil

import pytest

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running, which would disturb other tests."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed (Debian: chromium)")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, a dialog opens, or anything is asked of the network."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def fingers(page, starts_px, ends_px):
    """Put fingers down, move them and lift them. Playwright itself can only tap."""
    session = page.context.new_cdp_session(page)
    for kind, points in {"touchStart": starts_px, "touchMove": ends_px, "touchEnd": []}.items():
        touches = [{"id": number, "x": float(x), "y": float(y)} for number, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
