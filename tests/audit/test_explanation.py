"""`audit explain` and `audit notice`."""

import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.store import Archive
from riskstream.audit.reports.explanation import Attribution, disagreements
from riskstream.core.errors import InputError
from riskstream.core.records import Audit, Decision, Source, Timings
from riskstream.decisions.pipeline.parser import parse
from riskstream.decisions.policy import Policy
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.explanations.lime import lime
from riskstream.inference.registry.store import ModelRegistry
from tests.decisions.lending.lender import GOOD, PROJECT, applicants, decide, write_csv
from tests.support.archive import audit_row
from tests.support.program import riskstream, write_project

RULES = """
      - {name: secret, when: term == 7, then: decline}
      - {name: ring, kind: fraud, when: term == 8, then: review, reason: Shares a phone}
"""
CASES = [
    GOOD | {"late_1": 3, "late_2": 2, "usage": 0.9, "annual_income": 20_000, "purpose": "<b>x"},
    GOOD | {"amount": 80_000},
    GOOD | {"term": 7},
    GOOD | {"term": 8},
]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """Runs `audit` on an archive of those cases, whose ids are n0, n1 and so on."""
    folder = tmp_path_factory.mktemp("archive")
    project = write_project(folder, PROJECT.rstrip() + RULES)
    riskstream(folder, "train", "applications", write_csv(folder / "a.csv", applicants(0, 3000)))
    flow, rows = project.flow("applications"), []
    for n, (case, decision) in enumerate(zip(CASES, decide(folder, CASES), strict=True)):
        message = SimpleNamespace(timestamp=0, value=json.dumps(case | {"id": n}).encode())
        columns = parse(project, flow, Enricher(project, flow, {}), [message]).events.columns
        record = Audit(
            decision=msgspec.convert(decision, Decision),
            event=case,
            features={name: columns[name].tolist()[0] for name in flow.computed},
            rules=[],
            history_complete=True,
            tier_cause=None,
            repeat=False,
            source=Source("applications", 0, n),
            timings=Timings(),
        )
        rows.append(audit_row(msgspec.json.encode(record), 0, n))
    key = load_keyring(folder, create=True).current
    ChainWriter(Archive(project.archive), key).append("audit", rows)
    registry = ModelRegistry(project, flow)
    registry.save_policy(Policy.of_model(project, flow, registry.champion()).stored())

    def run(*words, status=0):
        return riskstream(folder, "audit", *words, status=status)

    run.folder = folder
    return run


def test_limes_slopes_are_the_contributions_where_the_model_is_additive():
    background = np.random.default_rng(1).normal(size=(3000, 3)).astype(np.float32)
    event = np.array([2, -1, 5], np.float32)
    found = lime(lambda x: 0.5 * x[:, 0] + x[:, 1] ** 2 * 2 + 1.0, event, background)
    np.testing.assert_allclose(found.contributions, [1, 0, 0], atol=0.12)


def test_an_explanation_adds_up_and_leaves_the_recorded_reasons_alone(audit):
    found = json.loads(audit("explain", "n0", "--json").out)
    score, inputs = found["decision"]["score"], found["inputs"]
    total = found["base_value"] + sum(one["shap"] for one in inputs)
    assert total == pytest.approx(np.log(score / (1 - score)), abs=2e-3)
    for one in inputs:
        assert one["fused"] == pytest.approx(0.6 * one["lime"] + 0.4 * one["shap"], abs=2e-4)
    assert (inputs[0]["name"], found["warnings"]) == ("late_1", [])
    assert found["likeness"] > 0.9
    assert "Too many late payments" in audit("explain", "applications", "n0").out
    only_shap = json.loads(audit("explain", "n0", "--lime-weight", 0, "--json").out)
    assert all(one["fused"] == one["shap"] for one in only_shap["inputs"])


def test_it_warns_when_the_two_methods_disagree():
    found = [Attribution("a", 1, 0.9, -0.4, 0), Attribution("b", 1, 0.1, 0.8, 0)]
    cosine, sign, order, fit = disagreements(found, fit=0.3)
    assert "cosine of -0.35" in cosine
    assert "whether a raised" in sign
    assert "most: b or a" in order
    assert "only 30%" in fit


def test_a_notice_states_the_recorded_reasons_or_the_offer(audit):
    declined, countered = (audit("notice", id_).out for id_ in ("n0", "n1"))
    assert "unable to approve" in declined
    assert "1. Too many late payments\n2. " in declined
    assert "Amount" not in declined
    assert "other terms" in countered
    assert "Amount: 80,000.00\nMonths: 48\n" in countered
    assert "1. Income is insufficient" in countered


def test_a_notice_never_shows_a_sign_of_fraud_and_never_omits_a_credit_reason(audit):
    ring = audit("notice", "n3").out
    assert "could not verify" in ring
    assert "phone" not in ring
    assert "--reason secret=TEXT" in audit("notice", "n2", status=2).err
    assert (
        "1. The term is short" in audit("notice", "n2", "--reason", "secret=The term is short").out
    )


def test_a_template_of_ones_own_gets_values_as_text(audit, tmp_path):
    (template := tmp_path / "letter.html").write_text("<p>$field_purpose for $$5</p>$reason_list")
    letter = audit("notice", "n0", "--template", template).out
    assert letter.startswith("<p>&lt;b&gt;x for $5</p>1. Too many late payments<br>")
    template.write_text("$reasns")
    assert "$reasns is not known" in audit("notice", "n0", "--template", template, status=2).err


NOTICE = """
    notice:
      creditor: {name: Example Lending, address: "1 Main Street\\nAnytown"}
      agency: {name: The Agency, address: 2 Capitol Road}
      bureau: {name: Example Bureau, address: PO Box 3, phone: 800-555-0100}
      score: {low: 300, high: 850}
"""
REQUIRED = (
    # Regulation B, 12 CFR 1002.9(a)(2) and (b).
    *("Example Lending 1 Main Street Anytown", "The Agency 2 Capitol Road", "principal reasons"),
    *("race, color, religion, national origin, sex, marital status, or age", "binding contract"),
    *("public assistance program", "Consumer Credit Protection Act"),
    # The FCRA, section 615(a) and (b).
    *("Example Bureau PO Box 3 Telephone: 800-555-0100", "did not make our decision"),
    *("free copy", "within 60 days", "dispute the accuracy or completeness", "nature of that"),
    *("Your score: ", "Scores range from", "Date of the score: 20", "Provided by: Example"),
    "key factors that adversely affected your score: 1. ",
)


def us_notice(audit, id_, settings=NOTICE, status=0):
    write_project(audit.folder, PROJECT.rstrip() + RULES.rstrip() + settings)
    result = audit("notice", id_, "--template", "us", status=status)
    return " ".join((result.err if status else result.out).split())


@pytest.mark.parametrize("id_", ["n0", "n1"])
def test_the_us_notice_has_all_that_the_law_requires(audit, id_):
    letter = us_notice(audit, id_)
    assert [part for part in REQUIRED if part not in letter] == []
    assert ("If you want this offer, tell us by 20" in letter) == (id_ == "n1")
    assert ("score: 1. Too many late payments 2." in letter) == (id_ == "n0")


def test_the_us_notice_can_disclose_a_bureaus_score_or_none(audit):
    theirs = NOTICE.replace("300, high: 850", "0, high: 9, field: late_1, factors: [sex]")
    letter = us_notice(audit, "n0", theirs)
    assert "Your score: 3 Scores range from 0 to 9." in letter
    assert (
        "Provided by: Example Bureau The key factors that adversely affected your score: 1. f"
        in letter
    )
    assert "is not from 0 to 2" in us_notice(audit, "n0", theirs.replace("9", "2"), status=2)
    letter = us_notice(audit, "n0", NOTICE.partition("bureau:")[0] + "bureau: off")
    assert "credit report" not in letter
    assert "Equal Credit Opportunity Act" in letter


def test_an_incomplete_us_notice_is_never_written(audit):
    assert "add a 'notice' section" in us_notice(audit, "n0", "", status=2)
    assert "no final decision" in us_notice(audit, "n3", status=2)
    for lacking in (", phone: 800-555-0100", "score: {low: 300, high: 850}", "name: The Agency, "):
        with pytest.raises(InputError, match="notice"):
            us_notice(audit, "n0", NOTICE.replace(lacking, ""))
