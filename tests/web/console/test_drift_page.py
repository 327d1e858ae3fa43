import asyncio
import re
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from riskstream.core.columns import texts
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.drift.histograms import ReferenceHistograms
from riskstream.drift.inputs import InputEncoder, describe
from riskstream.models.lifecycle.status import STATUS_KEY
from riskstream.web.http.context import ServerContext
from tests.support.browser import serious_faults, signed_in
from tests.support.shifting_fraud import FLOW, PROJECT, payments, write_rows

MARKUP = "<img src=x onerror=alert(1)>"


def shares_by_bin(reference, live):
    encoder = InputEncoder([item := describe("x", reference, False)])
    before, now = (encoder.encode({"x": own}, slice(0, len(own))) for own in (reference, live))
    (found,) = ReferenceHistograms([item], before).against(now, {})
    shares = zip(found.labels, found.reference, found.live, strict=True)
    return {label: (before, now) for label, before, now in shares}


def test_categories_rare_unseen_and_missing_values_each_find_their_bin():
    reference = texts(["a"] * 60 + ["b"] * 39 + ["rare"])
    assert shares_by_bin(reference, texts(["b", "new", "rare", None])) == {
        "others": (0.01, 0.5), "a": (0.6, 0), "b": (0.39, 0.25), "missing": (0, 0.25),
    }  # fmt: skip


def test_a_few_numbers_get_a_bin_each_and_what_is_beyond_them_shows():
    assert shares_by_bin(np.array([1.0, 2] * 50), np.array([0, 1, 2, 900])) == {
        "under 1": (0, 0.25), "1": (0.5, 0.25), "2": (0.5, 0.25),
        "over 2": (0, 0.25), "missing": (0, 0),
    }  # fmt: skip


def test_a_shifted_number_piles_up_in_the_last_bin():
    values = np.random.default_rng(0).normal(size=5000)
    *_, last, _ = (found := shares_by_bin(values, values + 10)).values()
    assert last == (pytest.approx(0.005, abs=0.001), 1)
    assert sum(before for before, _ in found.values()) == pytest.approx(1, abs=0.002)


def test_a_drift_status_that_cannot_be_read_counts_as_none(services):
    async def read():
        async with open_keyspace(services.redis, f"test-{uuid.uuid4().hex}") as keyspace:
            await keyspace.command("SET", keyspace.key(STATUS_KEY), b'{"format": 2}')
            return await ServerContext.drift_status(SimpleNamespace(keyspace=keyspace))

    assert asyncio.run(read()) is None


def test_the_page_draws_reference_and_live_together_and_marks_what_moved(deployment, browser):
    def rows(*arguments, **options):
        return [
            row | {"shop": MARKUP if row["a"] > 0 else "plain"}
            for row in payments(*arguments, **options)
        ]

    deployment.configure(PROJECT.replace("b: number", "b: number, shop: category"))
    deployment.run("train", FLOW, write_rows(deployment.folder / "past.jsonl", rows(0, 20)))
    deployment.start_worker()
    deployment.produce(FLOW, *rows(20, 6, scale=1.8))
    with signed_in(browser, deployment.serve(), deployment.key("analyst")) as page:
        deployment.read("drift-alerts", 1)
        page.get_by_role("link", name="Drift").click()
        amount, shop = (
            page.locator("figure", has=page.get_by_text(n, exact=True)) for n in ("amount", "shop")
        )
        expect(amount).to_contain_text("critical")
        expect(shop).to_contain_text("apart")
        expect(shop).to_contain_text(MARKUP)
        expect(page.locator("table").last).to_contain_text("amount")
        expect(page.get_by_label("Missed fraud")).to_contain_text("too few labels to tell")
        expect(page.get_by_text("How long chargebacks take is not known")).to_be_visible()
        highest = amount.locator("g").last
        before, now = (
            float(highest.locator(c).get_attribute("height")) for c in (".reference", ".live")
        )
        assert now > 5 * before > 0
        assert page.locator("img").count() == 0
        expect(amount).to_contain_text(re.compile(r"and up.*off the scale, at a median", re.DOTALL))
        worst = page.get_by_role("group", name="Open alert").first
        expect(worst).to_contain_text(re.compile(r"critical.*Opened 20", re.DOTALL))
        assert serious_faults(page) == []

        # A server that hangs, and a shorter patience than the page's own.
        page.evaluate("() => { AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 500) }")
        page.route("**/console/drift*", lambda _never_answered: None)
        expect(page.get_by_text("this page is out of date")).to_be_visible()
