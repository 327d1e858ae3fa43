"""How soon the loop recovers when thieves change their ways, and how often the gate is fooled."""

import argparse
import json
import sys
from dataclasses import replace

import numpy as np

from benchmarks.harness import project_folder
from benchmarks.recovery.deployment import FIRST_DAY, FLOW, Deployment
from riskstream.core.records import DriftAlert, ModelEvent
from riskstream.inference.registry.model import Model
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.promotion import promote, roll_back
from riskstream.models.lifecycle.retrain import retrain
from riskstream.models.training.metrics import ScoreCurve
from riskstream.models.training.train import train_trees
from riskstream.models.training.training_set import TrainingSet

MEASURED = (70, 100), (130, 160)
"""The spans of days on which the quality that was won back is measured."""
FIRST_WEEKS = 14
"""A new champion is compared with the frozen model over so many days."""
GIVEN_UP = 90
"""The day on which `--only-first` stops waiting for a new champion."""
FORCED_DAYS = 14, 28, 42, 56


def after_a_change(own: Deployment, only_first: bool) -> dict[str, object]:
    """The days until the alert and the first new champion, and the quality that is won back."""
    while own.day < MEASURED[-1][1]:
        days = _days_of(own, "champion")
        _live_a_day(own, may_retrain=not (only_first and days))
        if only_first and own.day >= (days[0] + FIRST_WEEKS if days else GIVEN_UP):
            break
    frozen = own.registry.load(1)
    alerts = [day for day, news in own.news if _is_critical(news)]
    results: dict[str, object] = {"critical_alerts": alerts, "champions": days}
    results["refused"] = _days_of(own, "refused")
    if days:
        first = days[0], days[0] + FIRST_WEEKS
        results["first_weeks"] = {
            "frozen": _quality(own, first, frozen),
            "loop": _quality(own, first),
        }
    if not only_first:
        results["later"] = [_won_back(own, span, frozen) for span in MEASURED]
    return results


def _won_back(own: Deployment, days: tuple[int, int], frozen: Model) -> dict[str, object]:
    # This model could not exist: it has every label at once, of declined payments too.
    ideal = train_trees(own.flow, _labelled(own, 0, days[0]), "the truth")
    old, loop, best = (_quality(own, days, model) for model in (frozen, None, ideal))
    share = round((loop - old) / (best - old), 2)
    return {"days": days, "frozen": old, "loop": loop, "ideal": best, "won_back": share}


def with_no_change(own: Deployment) -> dict[str, object]:
    """What the gate says of retrainings that nothing calls for, and of shuffled labels."""
    verdicts: dict[str, list[str]] = {"retrained": [], "shuffled": []}

    def note_verdict(kind: str) -> None:
        verdicts[kind].append(own.registry.journal.events()[-1].kind)
        if own.registry.journal.state().challenger:
            roll_back(own.project, own.flow, "the benchmark")

    for day in FORCED_DAYS:
        while own.day < day:
            _live_a_day(own, may_retrain=False)
        retrain(own.project, own.flow, None, "the benchmark asks for it", "the benchmark")
        note_verdict("retrained")
        examples = _labelled(own, FIRST_DAY, day - 12)
        shuffled = replace(examples, is_bad=np.random.default_rng(day).permutation(examples.is_bad))
        version = own.registry.register(train_trees(own.flow, shuffled, "shuffled labels"), {})
        promote(own.project, own.flow, version.manifest.version, None, None, False, "the benchmark")
        note_verdict("shuffled")
    return {**verdicts, "critical_alerts": [day for day, news in own.news if _is_critical(news)]}


def _live_a_day(own: Deployment, may_retrain: bool = True) -> None:
    told = len(own.news)
    own.live_a_day(may_retrain)
    for day, news in own.news[told:]:
        print(f"day {day:6.2f}  {news.summary}", file=sys.stderr, flush=True)


def _is_critical(news: DriftAlert | ModelEvent) -> bool:
    return isinstance(news, DriftAlert) and (news.state, news.severity) == ("open", "critical")


def _days_of(own: Deployment, kind: str) -> list[float]:
    return [day for day, news in own.news if news.kind == kind and news.model != f"{FLOW}/1"]


def _labelled(own: Deployment, first_day: int, end_day: int) -> TrainingSet:
    logged, is_bad = own.truth(first_day, end_day)
    return TrainingSet.of(own.flow, logged.events, is_bad)


def _quality(own: Deployment, days: tuple[float, float], model: Model | None = None) -> float:
    """The average precision on those days of a model, or else of the scores that were given."""
    logged, is_bad = own.truth(*days)
    scores = logged.scores
    if model:
        scores = OfflineDecider(own.project, own.flow, model).scores(logged.events)
    return round(ScoreCurve.of(scores, is_bad).average_precision(), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=int)
    parser.add_argument("--no-change", action="store_true", help="the fraud stays as it was")
    parser.add_argument("--only-first", action="store_true", help="stop after one new champion")
    parser.add_argument("--set", action="append", default=[], help="a further line for the flow")
    options = parser.parse_args()
    for seed in options.seeds:
        with project_folder() as folder:
            own = Deployment(folder, seed, not options.no_change, *options.set)
            found = (
                with_no_change(own)
                if options.no_change
                else after_a_change(own, options.only_first)
            )
        print(json.dumps({"seed": seed, **found}), flush=True)


if __name__ == "__main__":
    main()
