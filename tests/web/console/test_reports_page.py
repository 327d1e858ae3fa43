"""The Reports page, in a browser."""

import csv
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from riskstream.audit.business import facts
from riskstream.core.project.loader import load_project
from riskstream.web.console.pages.reports import _Reporter
from tests.audit.business import PROJECT, START_US, History, audit
from tests.support.browser import chromium, serious_faults, signed_in
from tests.support.deployment import Deployment
from tests.support.program import riskstream, write_project


@pytest.fixture
def api(tmp_path, services):
    with closing(Deployment(tmp_path, services)) as deployment:
        deployment.configure(PROJECT)
        history = History(load_project(deployment.folder))
        history.live_through("transactions", 1200, days=45, label_days=12)
        history.live_through("applications", 800, days=300, label_days=150)
        yield deployment.serve()


def test_an_analyst_reads_a_report_narrows_it_and_downloads_its_periods(api):
    key = api.deployment.key("analyst", "--name", "analyst-1")
    with chromium() as browser, signed_in(browser, api, key) as page:
        page.get_by_role("link", name="Reports").click()
        expect(page.locator(".stat").first).to_contain_text("1,200")
        expect(page.get_by_role("cell", name="<b>new (shadow)")).to_be_visible()
        expect(page.get_by_role("cell", name="2025-04-13 *")).to_have_count(1)
        assert serious_faults(page) == []

        page.get_by_label("From").fill("2025-03-17")
        page.get_by_label("Before").fill("2025-03-31")
        page.locator("[name=by]").select_option("week")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        rows = csv.DictReader(download.value.path().read_text().splitlines())
        assert [row["name"] for row in rows] == ["2025-03-17", "2025-03-24"]

        page.get_by_label("Before").fill("2025-03-01")
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_role("alert").last).to_contain_text("The period ends before it begins")
        expect(page.get_by_label("From")).to_have_value("2025-03-17")

        page.get_by_role("link", name="applications").click()
        expect(page.get_by_role("heading", name="Bad loans by months on book")).to_be_visible()


def test_a_server_drops_its_cache_of_what_another_machine_has_erased(tmp_path, monkeypatch):
    project = write_project(tmp_path, PROJECT)
    History(project).decide([audit("transactions", name, START_US) for name in "ab"])
    reporter = _Reporter(SimpleNamespace(project=project))
    riskstream(tmp_path, "report", "transactions")
    reporter.drop_erased_events()
    with monkeypatch.context() as patch:
        patch.setattr(facts, "_FOLDER", "that of another machine")
        riskstream(tmp_path, "audit", "erase", "--entity", "card=card of a", "--yes")
    assert len(list(tmp_path.rglob("*.arrow"))) == 1
    reporter.drop_erased_events()
    assert list(tmp_path.rglob("*.arrow")) == []
