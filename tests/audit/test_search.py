"""Searching the archive where one text is the value of two fields."""

from riskstream.audit.log import AuditLog
from riskstream.audit.queries.search import SearchQuery, search_decisions
from riskstream.core.times import SECOND
from tests.audit.business import PROJECT, START_US, History, audit
from tests.support.program import write_project


def test_a_busy_merchant_does_not_hide_the_device_that_has_its_number(tmp_path):
    roles = "card: pan, merchant: shop, device: device"
    project = write_project(tmp_path, PROJECT.replace("card: pan", roles))
    audits = [audit("transactions", f"p{n}", START_US + n * SECOND) for n in range(100)]
    for n, own in enumerate(audits):
        own.event["device" if n in (0, 1, 50, 99) else "merchant"] = "137"
    History(project).decide(audits)
    found = search_decisions(AuditLog(project), SearchQuery("137", entity="device"), 3)
    assert [own.decision.event_id for own in found.audits] == ["p99", "p50", "p1"]
    assert found.has_more
