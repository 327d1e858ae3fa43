"""Tuning on the decisions and labels of an archive."""

import pytest

from riskstream.core.errors import InputError
from riskstream.models.tuning.targets import Target
from riskstream.web.governance.tuning_job import SuggestionsRequest, ThresholdsRequest, tune
from tests.support.program import write_project
from tests.support.shifting_fraud import FLOW, PER_DAY, PROJECT, Site, payments


def test_an_archive_is_tuned_on_only_what_the_champion_has_not_seen(tmp_path):
    project = write_project(tmp_path, PROJECT)
    site = Site(tmp_path)
    approval = ThresholdsRequest(FLOW, Target(approval_rate=0.99))
    with pytest.raises(InputError, match="has no model"):
        tune(project, approval)
    site.train(payments(0, 8))
    with pytest.raises(InputError, match="the archive has no decisions"):
        tune(project, approval)
    site.live_through(payments(0, 1))
    with pytest.raises(InputError, match="may have learned from every archived decision"):
        tune(project, approval)

    audits = site.live_through(payments(10, 6))
    report = tune(project, approval)
    assert report.chosen_on.events + report.checked_on.events == 6 * PER_DAY
    later = [audit.decision.outcome == "approve" for audit in audits[report.chosen_on.events :]]
    today = report.overall.later.today.approval_rate.value
    assert today == pytest.approx(sum(later) / len(later), abs=1e-6)
    assert any("were declined at the time" in text for text in report.warnings)
    for request in (SuggestionsRequest(FLOW, 0.1), ThresholdsRequest(FLOW, Target(bad_rate=0.01))):
        with pytest.raises(InputError, match="too few labels"):
            tune(project, request)
