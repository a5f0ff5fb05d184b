"""Headless Chromium, watched for errors and for the requests that a page makes."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)  # a busy machine draws slowly


@contextmanager
def chromium():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


class Tab:
    def __init__(self, browser):
        # Far from UTC, so that a time shown in the browser's own zone is seen to be wrong.
        self.page = browser.new_page(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Tokyo")
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
