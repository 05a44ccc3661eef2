"""The system's Chromium under Playwright, which then needs no browser of its own."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "chromium is missing; tests/run installs it"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser
