"""Headless Chromium, signed in to a console."""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_TIMEOUT_MS = 60_000


@contextmanager
def chromium():
    if not (program := next(filter(None, map(shutil.which, _NAMES)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    expect.set_options(timeout=_TIMEOUT_MS)
    # No name resolves, so it can reach nothing but the server under test.
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        try:
            yield browser
        finally:
            browser.close()


def serious_faults(page):
    """What axe finds to be serious or critical in the page's accessibility."""
    found = Axe().run(page).response["violations"]
    return [
        (own["id"], page.url, node["html"][:120], node["failureSummary"][:260])
        for own in found
        if own["impact"] in ("serious", "critical")
        for node in own["nodes"][:2]
    ]


@contextmanager
def signed_in(browser, api, key):
    """A page that fails the test if a script raises, or the page's own policy blocks anything."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    faults = []

    def note_blocked(message):
        if "Content Security" in message.text:
            faults.append(message.text)

    def answer(dialog):
        if dialog.type == "confirm":
            dialog.accept()
        else:
            faults.append(dialog.message)
            dialog.dismiss()

    try:
        page = context.new_page()
        page.set_default_timeout(_TIMEOUT_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note_blocked)
        page.on("dialog", answer)
        page.goto(api.url + "/console/search")
        page.get_by_label("Your key").fill(key)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        yield page
        assert faults == []
    finally:
        context.close()
