"""Runs a backtest: scores the test events, applies the policy, and counts what it would do."""

from dataclasses import replace

import numpy as np

from riskstream.core.columns import Integers, Texts
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import OUTCOMES
from riskstream.core.times import DAY, format_time, wall_clock
from riskstream.models.backtest import measures
from riskstream.models.backtest.credit import credit_report, remarks_on
from riskstream.models.backtest.holdout import (
    PRESENT_OUTCOME,
    BacktestData,
    BacktestOptions,
    ScoredTestSet,
)
from riskstream.models.backtest.measures import GroundTruth
from riskstream.models.backtest.report import (
    BacktestReport,
    ModelQuality,
    OutcomeChange,
    RuleEffect,
)
from riskstream.models.training.metrics import calibration_bins, summarise

__all__ = ["BacktestOptions", "backtest"]
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
"""Every report shows what these would cost, beside the thresholds in use."""


def backtest(project: Project, flow: Flow, options: BacktestOptions) -> BacktestReport:
    """Tests the champion on events that it has not seen, or else a model trained for the test."""
    data = BacktestData.load(project, flow, options, options.candidate)
    champion = data.usable_champion()
    rows = data.test_rows(champion)
    states = data.history.unbiased_states(flow)[rows]
    truth = GroundTruth.of(flow, data.history.events.take(rows).columns, states)
    total = truth.tally(np.ones(len(rows), bool))
    if not total.bad or not total.good:
        raise InputError(
            f"the test period has {total.bad:,} bad and {total.good:,} good events, "
            "and needs both; check the labels, or choose the period with --from"
        )
    tested = ScoredTestSet(data, rows, champion) if champion else data.train_for(rows)
    columns = tested.events.columns
    outcomes = tested.judge().outcomes
    curve = truth.curve(tested.scores)
    steps = np.unique(np.searchsorted(curve.recall, np.linspace(0.005, 1, 200)))
    in_use = tested.policy().thresholds
    cuts = sorted({*_THRESHOLDS, *in_use.values()})
    report = BacktestReport(
        flow=flow.name,
        model=champion.name if champion else "trained for this backtest",
        first_event=format_time(columns["time"][0]) if "time" in columns else None,
        last_event=format_time(columns["time"][-1]) if "time" in columns else None,
        total=total,
        quality=_quality(tested, truth),
        calibration=calibration_bins(tested.scores[truth.is_known], truth.is_bad[truth.is_known]),
        precision_recall=np.round(np.c_[curve.recall, curve.precision][steps], 4).tolist(),
        thresholds=[(cut, truth.tally(tested.scores >= cut)) for cut in cuts],
        thresholds_in_use=in_use,
        outcomes={name: truth.tally(outcomes == n) for n, name in enumerate(OUTCOMES)},
        rules=_rule_effects(tested, outcomes, truth),
        credit=credit_report(tested, truth),
        warnings=tested.warnings,
    )
    if report.credit:
        report.credit.remarks = remarks_on(tested)
    names = np.array(OUTCOMES, object)
    if options.candidate:
        candidate = tested.for_candidate(options.candidate)
        report.candidate_quality = _quality(candidate, truth)
        report.candidate_credit = credit_report(candidate, truth)
        changes = _cross_table(names[outcomes], names[candidate.judge().outcomes], truth)
        report.candidate_changes = [change for change in changes if change.before != change.after]
    if options.compare:
        present = np.array([value or "(blank)" for value in columns[PRESENT_OUTCOME]], object)
        report.present_system = _cross_table(present, names[outcomes], truth)
    return report


def _quality(tested: ScoredTestSet, truth: GroundTruth) -> ModelQuality:
    data = tested.data
    known = truth.is_known
    scores, is_bad, customers = tested.scores[known], truth.is_bad[known], truth.customers[known]
    at_k = None
    if {"card", "time"} <= data.flow.fields.keys():
        days = wall_clock(tested.events.columns["time"][known], data.project.zone) // DAY
        cards = measures.customer_numbers(tested.events.columns["card"][known], len(scores))
        at_k = measures.card_precision(scores, is_bad, cards, days, data.options.k)
    interval = measures.average_precision_interval(scores, is_bad, customers)
    metrics = summarise(scores, is_bad)
    auc, precision, error = (metrics[n] for n in ("auc", "average_precision", "calibration_error"))
    return ModelQuality(auc, precision, interval, error, at_k, data.options.k)


def _rule_effects(
    tested: ScoredTestSet, outcomes: Integers, truth: GroundTruth
) -> list[RuleEffect]:
    """Each rule's hits, and the outcomes that differ when it swaps between live and shadow."""
    flow = tested.data.flow
    columns = tested.policy().inputs(tested.events.columns, tested.scores)
    effects = []
    for rule in flow.rules:
        holds = rule.when.evaluate(columns, len(outcomes))
        flipped = tuple(replace(r, shadow=not r.shadow) if r is rule else r for r in flow.rules)
        changes = truth.tally(tested.judge(replace(flow, rules=flipped)).outcomes != outcomes)
        hits = truth.tally(holds == 1)
        failed = int(np.isnan(holds).sum())
        effects.append(RuleEffect(rule.name, rule.then, rule.shadow, hits, failed, changes))
    return effects


def _cross_table(before: Texts, after: Texts, truth: GroundTruth) -> list[OutcomeChange]:
    pairs = sorted(set(zip(before.tolist(), after.tolist(), strict=True)))
    return [OutcomeChange(a, b, truth.tally((before == a) & (after == b))) for a, b in pairs]
