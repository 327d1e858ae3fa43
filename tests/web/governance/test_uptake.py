"""When a rule, a list, a model or a change is called live."""

import time

import pytest

from riskstream.core.project.loader import parse_project
from riskstream.core.project.versions import list_versions, project_version, rule_versions
from riskstream.core.runtime.impairments import Impairment
from riskstream.decisions.monitoring.processes import ProcessList
from riskstream.decisions.monitoring.tallies import Heartbeat, RunningFlow, RunningProject
from riskstream.inference.registry.rollout import RolloutState
from riskstream.web.governance.change_log import ChangeEntry
from riskstream.web.governance.change_uptake import uptake_of_changes
from riskstream.web.governance.edits import ListEdit, RuleEdit, RuleStep, RuleText
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.uptake import Uptakes
from tests.support.payments import PROJECT

FLOW = "transactions"
OLD = "version: 1\nlists: {shops: [s1]}" + PROJECT
NEW = OLD.replace("[s1]", "[s1, s2]") + "      - {name: small, when: amount < 1, then: review}\n"


@pytest.fixture
def heartbeat(tmp_path):
    def running(text, refusal=None, role="worker", silent_s=0, **flow):
        project = parse_project(text, tmp_path)
        lists = list_versions(project)
        rules = rule_versions(project, project.flow(FLOW))
        flows = {FLOW: RunningFlow(policy="p", rules=rules, **flow)}
        return Heartbeat(
            role=role,
            host="a",
            pid=1,
            version="1",
            started_s=0,
            seen_s=time.time() - silent_s,
            project=RunningProject(project_version(project, lists), refusal, lists, flows),
        )

    return running


@pytest.fixture
def uptakes(tmp_path):
    def of(*heartbeats, text=NEW, read_ago_s=0):
        processes = ProcessList(None)
        processes.heartbeats = list(heartbeats)
        processes.read_s = time.time() - read_ago_s
        return Uptakes(processes, parse_project(text, tmp_path))

    return of


def test_a_managed_list_is_live_only_while_every_process_follows_it(heartbeat, uptakes):
    text = OLD.replace("{shops: [s1]}", "{shops: [s1], blocked: {managed: true, of: card}}")
    stale = heartbeat(text)
    stale.impairments = [Impairment("list_stale", "blocked", "critical", "it is away", 0)]

    def state(*heartbeats):
        return uptakes(*heartbeats, text=text).of_list("blocked").state

    assert state(heartbeat(text), heartbeat(text)) == "live"
    assert state(heartbeat(text), heartbeat(OLD)) == "waiting"
    assert state(heartbeat(text), stale) == "stale"
    assert state(heartbeat(text), heartbeat(text, silent_s=60)) == "unknown"
    found = uptakes(heartbeat(text), text=text)
    states = [found.of_entries("blocked", time.time() - ago_s).state for ago_s in (0, 30)]
    assert states == ["waiting", "live"]


def test_a_thing_is_live_only_when_every_deciding_process_has_it(heartbeat, uptakes):
    found = uptakes(heartbeat(NEW), heartbeat(OLD, role="api"), heartbeat(OLD, role="archiver"))
    news = (found.of_project(), found.of_list("shops"), found.of_rules(FLOW, ["small"]))
    assert {own.text for own in news} == {"waiting for 1 of 2 processes"}
    assert found.of_rules(FLOW, ["large"]).text == "live"
    assert uptakes(heartbeat(NEW), heartbeat(NEW + "# A remark\n")).of_project().text == "live"


def test_a_removal_a_new_mode_and_a_redefined_feature_must_be_taken_up_too(heartbeat, uptakes):
    assert uptakes(heartbeat(NEW), text=OLD).of_rules(FLOW, ["small"]).state == "waiting"
    in_shadow = heartbeat(NEW + "    mode: shadow\n")
    assert uptakes(in_shadow).of_rules(FLOW, ["small"]).state == "waiting"
    text = NEW.replace("amount < 1", "card_count_1d > 9")
    redefined = heartbeat(text.replace("window: 1d", "window: 2d"))
    assert uptakes(redefined, text=text).of_rules(FLOW, ["small"]).state == "waiting"


def test_a_refusal_is_given_for_just_what_the_process_lacks(heartbeat, uptakes):
    found = uptakes(heartbeat(NEW), heartbeat(OLD, "name has changed"))
    assert found.of_rules(FLOW, ["small"]).text == "refused: name has changed (1 of 2 processes)"
    assert found.of_rules(FLOW, ["large"]).text == "live"


def test_without_present_evidence_it_is_unknown(heartbeat, uptakes):
    earlier_release = heartbeat(NEW)
    earlier_release.project = None
    for found, why in [
        (uptakes(heartbeat(NEW), read_ago_s=60), "cannot be read from Redis"),
        (uptakes(heartbeat(NEW, silent_s=60)), "no deciding process is reporting"),
        (uptakes(heartbeat(NEW), heartbeat(OLD, silent_s=60)), "fell silent"),
        (uptakes(heartbeat(NEW), earlier_release), "too old"),
    ]:
        text = found.of_rules(FLOW, ["small"]).text
        assert text.startswith("unknown, since ")
        assert why in text


def test_a_champion_that_a_process_could_not_load_is_refused(heartbeat, uptakes):
    stuck = heartbeat(NEW, champion=f"{FLOW}/1", model_refusal="it is torn")
    assert uptakes(stuck).of_models(FLOW, RolloutState(champion=1)).state == "live"
    assert "refused: it is torn" in uptakes(stuck).of_models(FLOW, RolloutState(champion=2)).text


def test_a_logged_change_is_live_only_while_the_files_and_the_processes_have_it(
    tmp_path, heartbeat, uptakes
):
    def adding(when):
        rule = RuleText(name="small", when=when, then="review")
        return RuleEdit(FLOW, "", [RuleStep(None, rule)])

    edits = [adding("amount < 1"), adding("amount < 2")]
    edits += [ListEdit("shops", "", None, 1, [member], []) for member in ("s2", "s3")]
    entries = [
        ChangeEntry(number=number, time="", step="approved", by="", key_id="", edit=edit)
        for number, edit in enumerate(edits)
    ]
    files = ProjectFiles(parse_project(NEW, tmp_path), NEW)
    for running, state in ((NEW, "live"), (OLD, "waiting")):
        found = uptake_of_changes(files, uptakes(heartbeat(running)), entries)
        assert [own.state for own in found.values()] == [state, "replaced"] * 2
