"""The guardrail: on archives written by the test, and once on a running worker and server."""

import asyncio
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from riskstream.agents.drift.guardrail import GuardrailAgent
from riskstream.audit.log import AuditLog
from riskstream.core.errors import InputError, ServiceError
from riskstream.core.project.sections.guardrail import Limit
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.experiments.catalog import ExperimentCatalog
from tests.support.browser import chromium, signed_in
from tests.support.deployment import Deployment
from tests.support.experiments import PROJECT, archive, audit, both_arms, label
from tests.support.payments import payment
from tests.support.program import write_project


async def held():
    return True


def tick(project, hold=held):
    """One look by a new process. Gives the experiment's report, and the impairments' texts."""
    agent = GuardrailAgent(SimpleNamespace(project=project), SimpleNamespace(hold=hold))
    asyncio.run(agent.tick())
    texts = [own.text for own in IMPAIRMENTS.current() if own.kind == "guardrail_unwatched"]
    IMPAIRMENTS.replace("guardrail_unwatched", {})
    return ExperimentCatalog(project, project.flow("transactions")).report("strict"), texts


def audit_files(project):
    return [Path(project.archive, "v1", own) for own in AuditLog(project).archive.files("audit")]


def with_guardrail(folder, text):
    return write_project(folder, f"{PROJECT}      guardrail: {text}\n")


def test_limits_are_points_multiples_or_off(tmp_path):
    project = with_guardrail(tmp_path, "{decline_rate: 2x, bad_rate: 0.5%, review_rate: off}")
    assert project.flow("transactions").experiment.guardrail == {
        "decline_rate": Limit(times=2),
        "challenge_rate": Limit(points=0.2),
        "bad_rate": Limit(points=0.005),
        "money_lost": Limit(times=1.5),
    }


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{money_lost: 5%}", "write a multiple"),
        ("{bad_rate: 0.5x}", "from 1x to 100x"),
        ("{bad_rate: 2}", "like 2%"),
        ("{declines: 2%}", "unknown key"),
        ("[off]", "expected off"),
    ],
)
def test_a_limit_that_could_be_misread_is_refused(tmp_path, text, problem):
    with pytest.raises(InputError, match=problem):
        with_guardrail(tmp_path, text)


def test_bad_labels_end_it_before_any_event_has_matured(tmp_path, caplog):
    project = write_project(tmp_path, PROJECT)
    archive(project, both_arms(500))
    label(project, [f"{arm}{n}" for arm in ("control", "treatment") for n in range(5)])
    report, _ = tick(project)
    assert (report.state, report.guardrail) == ("running", "watching")
    label(project, [f"treatment{n}" for n in range(100)])
    report, _ = tick(project)
    assert report.comparison.treatment.matured == 0
    assert "Bad rate so far: 20.00% in the treatment, against 1.00%" in report.ending.reason
    tick(project)
    assert "decides nothing; remove it" in caplog.text
    (event,) = ModelRegistry(project, project.flow("transactions")).journal.events()
    assert (event.kind, event.by) == ("experiment_ended", "automation")


def test_a_harmless_past_does_not_hide_sudden_gross_harm(tmp_path):
    project, agent = write_project(tmp_path, PROJECT), GuardrailAgent(None, None)
    archive(project, both_arms(2000))
    agent.look(project)
    archive(project, both_arms(60, "decline", start=2000))
    agent.look(project)
    report, _ = tick(project)
    assert report.checks[0].state == "within"
    assert report.ending.reason.startswith("Over the latest 120 events")


def test_with_the_guardrail_off_nothing_is_ended(tmp_path):
    project = with_guardrail(tmp_path, "off")
    archive(project, both_arms(100, "decline"))
    report, _ = tick(project)
    assert (report.state, report.guardrail) == ("running", "off")
    assert report.comparison.treatment.events == 100


def test_a_restart_reads_no_file_again_and_another_machine_counts_the_same(tmp_path):
    project = write_project(tmp_path, PROJECT)
    for number in range(12):
        archive(project, [audit(f"earlier{number}", "c", None)])
    audit_files(project)[0].write_bytes(b"This is from before the experiment, and is never read.")
    archive(project, both_arms(50))
    assert tick(project)[1] == []
    read = audit_files(project)[-1]
    content = read.read_bytes()
    read.write_bytes(b"")
    archive(project, both_arms(50, start=25))
    report, problems = tick(project)
    assert (report.comparison.control.events, problems) == (75, [])
    read.write_bytes(content)
    for file in tmp_path.glob(".riskstream/experiments/*"):
        file.unlink()
    assert tick(project)[0].comparison == report.comparison


def test_a_damaged_file_is_an_impairment_and_hides_no_other(tmp_path):
    project = write_project(tmp_path, PROJECT)
    archive(project, both_arms(10))
    audit_files(project)[0].write_bytes(b"damaged")
    report, (problem,) = tick(project)
    assert report.guardrail == "unknown"
    assert "audit verify" in problem
    archive(project, both_arms(40, "decline", start=10))
    assert tick(project)[0].state == "ended"


def test_without_the_lease_or_the_store_it_is_an_impairment(tmp_path):
    async def unreachable():
        raise ServiceError("Redis", "here", "no answer")

    project = write_project(tmp_path, PROJECT)
    report, (problem,) = tick(project, unreachable)
    assert report.guardrail == "unknown"
    assert "no answer" in problem
    tick(project)
    Path(project.models, "transactions/experiments/records/strict.json").write_text("{")
    assert "strict.json cannot be read" in GuardrailAgent(None, None).look(project)["transactions"]


def test_labels_that_come_after_it_has_left_the_project_file_are_counted(tmp_path):
    project = write_project(tmp_path, PROJECT)
    archive(project, both_arms(50))
    tick(project)
    project = write_project(tmp_path, PROJECT.partition("    experiment:")[0])
    label(project, ["treatment1"])
    archive(project, [audit(f"later{n}", "c", None, day=8) for n in range(16)])
    report, _ = tick(project)
    assert report.state == "removed"
    assert report.comparison.measures["bad_rate"].treatment.value == 1 / 50


def test_a_worker_ends_a_harmful_experiment_unaided_and_an_admin_ends_the_next(tmp_path, services):
    with closing(Deployment(tmp_path, services)) as deployment:
        deployment.configure(PROJECT)
        deployment.start_worker()
        api = deployment.serve()
        deployment.produce("transactions", *(payment(n, pan=f"card-{n}") for n in range(120)))

        def endings(events):
            return [own for own in events if own["kind"] == "experiment_ended"]

        (event,) = endings(deployment.read("model-events", until=endings))
        assert "Decline rate: 100.00% in the treatment, against 0.00%" in event["summary"]
        numbers = iter(range(1000, 100_000))
        deployment.wait(lambda: "experiment" not in api.decide(payment(next(numbers))).json())

        with chromium() as browser, signed_in(browser, api, api.admin) as page:
            page.get_by_role("link", name="Experiments").click()
            expect(page.locator("#setup")).to_contain_text("Ended by automation")
            declines = page.locator("#comparison tr", has_text="Decline rate")
            expect(declines).to_contain_text("+100.00 pts")

            deployment.configure(PROJECT.replace("strict", "second"))
            deployment.wait(lambda: "experiment" in api.decide(payment(next(numbers))).json())
            page.reload()
            viewer = deployment.key("viewer")
            refused = api.post("/console/experiments", key=viewer, data={"name": "second"})
            assert refused.status_code == 403
            page.get_by_label("Reason").fill("<b>Enough")
            page.get_by_role("button", name="End").click()
            expect(page.locator("#setup")).to_contain_text("<b>Enough")
            expect(page.get_by_role("link", name="strict")).to_be_visible()
