"""The `federation` commands, as a user runs them."""

import json
import subprocess

import pytest

from riskstream.inference.registry.model import REFERENCE_FILE
from riskstream.inference.registry.store import CARD_FILE, ModelRegistry
from riskstream.models.federation import simulation
from tests.decisions.lending import lender
from tests.support.program import riskstream, write_project


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, lender.PROJECT)


def registry_of(project):
    return ModelRegistry(project, project.flow("applications"))


@pytest.mark.slow
def test_simulate_registers_an_ordinary_version(tmp_path, project):
    files = [
        lender.write_csv(tmp_path / f"{name}.csv", lender.applicants(seed, size))
        for seed, (name, size) in enumerate({"ours": 500, "theirs": 1200}.items())
    ]
    said = riskstream(tmp_path, "federation", "simulate", "applications", *files, "--json")
    result = json.loads(said.out)
    assert (result["model"], result["champion"]) == ("applications/1", True)
    assert result["training"]["events"] == 1700
    assert [(p["party"], p["held_out"]) for p in result["parties"]] == [
        ("1-ours", 100),
        ("2-theirs", 240),
    ]
    for party in result["parties"]:
        assert party["auc"] > 0.65
        assert party["auc_gain"] == pytest.approx(party["auc"] - party["auc_alone"], abs=1e-5)
    assert "with two parties" in said.err
    registry = registry_of(project)
    model = registry.champion()
    assert registry.attachment(model, REFERENCE_FILE)
    assert "trained jointly by 2 parties" in registry.attachment(model, CARD_FILE).decode()
    late = lender.GOOD | {"late_1": 4, "late_2": 3, "usage": 0.9, "annual_income": 20_000}
    good, bad = lender.decide(tmp_path, [lender.GOOD, late])
    assert (good["outcome"], bad["outcome"]) == ("approve", "decline")
    assert "Too many late payments" in [reason["text"] for reason in bad["reasons"]]
    new = lender.write_csv(tmp_path / "later.csv", lender.applicants(7, 300))
    report = " ".join(riskstream(tmp_path, "backtest", "applications", new).out.split())
    assert report.startswith("300 events")
    assert "Model: applications/1" in report
    assert "also learned from other parties' events" in report
    seen = riskstream(tmp_path, "backtest", "applications", files[0])
    assert "may have seen the test events" in seen.err


def test_simulate_gives_the_error_of_a_party_that_ends_before_it_joins(
    tmp_path, project, monkeypatch
):
    def start_party(*arguments, **options):
        is_theirs = tmp_path / "theirs.csv" in arguments
        script = "echo 'error: it has no labels' >&2; exit 2" if is_theirs else "exec sleep 60"
        return subprocess.Popen(["sh", "-c", script], **options)

    monkeypatch.setattr(simulation, "start_command", start_party)
    files = tmp_path / "ours.csv", tmp_path / "theirs.csv"
    said = riskstream(tmp_path, "federation", "simulate", "applications", *files, status=2)
    assert "2-theirs" in said.err
    assert "it has no labels" in " ".join(said.err.split())
    assert registry_of(project).champion() is None


def test_a_party_that_lacks_a_field_is_refused_before_it_connects(tmp_path, project):
    lines = [riskstream(tmp_path, "federation", "key", n, "-o", tmp_path / n).out for n in "ab"]
    members = tmp_path / "members.txt"
    members.write_text("".join(lines), "utf-8-sig")  # As some editors save it.
    (tmp_path / "a").chmod(0o644)
    rows = [row | {"annual_income": "", "purpose": ""} for row in lender.applicants(0, 200)]
    join = "federation", "join", "applications", lender.write_csv(tmp_path / "a.csv", rows)
    options = "--coordinator", "unused", "--members", members, "--key", tmp_path / "a"
    said = " ".join(riskstream(tmp_path, *join, *options, status=2).err.split())
    assert "a.csv has no value for annual_income, purpose" in said
    assert "chmod 600" in said


def test_simulate_needs_two_different_files(tmp_path, project):
    simulate = tmp_path, "federation", "simulate", "applications", "a.csv"
    assert "give 2 to 20 files" in riskstream(*simulate, status=2).err
    assert "given twice" in riskstream(*simulate, "a.csv", status=2).err


def test_a_key_is_private_is_never_overwritten_and_must_be_a_members(tmp_path, project):
    def key(name, status=0):
        return riskstream(tmp_path, "federation", "key", name, "-o", tmp_path / name, status=status)

    north, south, _ = (key(name).out for name in ("north", "south", "west"))
    assert (tmp_path / "north").stat().st_mode & 0o777 == 0o600
    assert "exists already" in " ".join(key("north", status=2).err.split())
    members = tmp_path / "members.txt"
    join = "federation", "join", "applications", "a.csv", "--coordinator", "unused", "--members"
    for text, problem in (
        (north + south, "is not among the members"),
        (north + north, "line 2: this name or key is listed twice"),
        (north + south + "#" * 70_000, "has over 65,536 bytes"),
        (north + "south 1234", "line 2: expected a line from 'federation key'"),
    ):
        members.write_text(text)
        said = riskstream(tmp_path, *join, members, "--key", tmp_path / "west", status=2)
        assert problem in " ".join(said.err.split())
