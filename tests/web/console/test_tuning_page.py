"""The Tuning page, on an archive in which a new kind of fraud gets through."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from riskstream.core.project.loader import load_project
from tests.support import shifting_fraud
from tests.support.browser import chromium, signed_in
from tests.support.deployment import Deployment


@pytest.fixture
def api(tmp_path, services):
    with closing(Deployment(tmp_path, services)) as deployment:
        deployment.configure(shifting_fraud.PROJECT)
        site = shifting_fraud.Site(deployment.folder)
        site.train(shifting_fraud.payments(0, 8))
        site.live_through(shifting_fraud.payments(10, 12, new_fraud=True))
        yield deployment.serve()


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_an_analyst_finds_thresholds_and_tries_a_suggestion_in_shadow(api):
    key = api.deployment.key("analyst", "--name", "analyst-1")
    with chromium() as browser, signed_in(browser, api, key) as page:
        page.get_by_role("link", name="Tuning").click()
        page.locator("[name=approval_rate]").fill("<b>95")
        press(page, "Find thresholds")
        expect(page.get_by_role("alert")).to_contain_text("like 0.05 or 5%, and is '<b>95'")
        page.locator("[name=approval_rate]").fill("95%")
        press(page, "Find thresholds")
        expect(page.locator("#result pre")).to_contain_text("thresholds: {review: off, decline: 0.")

        press(page, "Suggest rules")
        expect(page.locator(".suggestion code")).to_have_text("b >= 1.9")
        press(page, "Try in shadow")
    (rule,) = load_project(api.deployment.folder).flow("transactions").rules
    assert (rule.when.text, rule.shadow, rule.on_missing) == ("b >= 1.9", True, "review")
