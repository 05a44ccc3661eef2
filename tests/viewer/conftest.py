"""Headless Chromium. Every test also fails if the console shows an error or a warning."""

import pytest
from playwright.sync_api import expect

from browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A test that expects the browser to log a refused request lists the status in `page.refusals`."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.refusals, complaints = [], []
    page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: complaints.append(f"a script ran: {dialog.message}"))
    yield page
    page.close()
    assert [text for text in complaints if not any(refusal in text for refusal in page.refusals)] == []
