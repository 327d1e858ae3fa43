"""A party's labelled rows, screened as for any training, and split for the stages."""

from dataclasses import dataclass, replace

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow
from riskstream.core.records import Outcome
from riskstream.models.federation.messages import Stage
from riskstream.models.federation.privacy import secret_uniform
from riskstream.models.training.kinds import TrainingRun
from riskstream.models.training.metrics import propose_credit_thresholds, propose_thresholds
from riskstream.models.training.splits import hold_out
from riskstream.models.training.train import training_run
from riskstream.models.training.training_set import TrainingSet

_UNSEEN_PERCENT = 20
_LEAST_PRIVATE_PER_CLASS = 50


@dataclass(frozen=True)
class OwnRows:
    """The rows that each stage learns from. Those held out in `run` are only for measuring."""

    run: TrainingRun
    learned: dict[Stage, TrainingSet]
    unseen: TrainingSet
    """What the search is judged and calibrated on. With a budget, the rows that it learns from."""

    @classmethod
    def of(cls, flow: Flow, examples: TrainingSet, is_private: bool) -> "OwnRows":
        """Raises InputError if the examples are too few."""
        run = training_run(flow, examples)
        if is_private:
            run = _split_by_chance(run)
            rows = run.fitting
            return cls(run, {"search": rows, "trial": rows, "final": rows}, rows)
        searched, unseen = hold_out(flow, run.fitting, _UNSEEN_PERCENT)
        return cls(run, {"search": searched, "trial": run.fitting, "final": examples}, unseen)


def _split_by_chance(run: TrainingRun) -> TrainingRun:
    """Holds each row out by a draw of its own.

    In the usual split one more row moves others across, which the noise would not cover.
    """
    flow, examples = run.flow, run.examples
    if examples.smaller_class < _LEAST_PRIVATE_PER_CLASS:
        raise InputError(
            f"with --epsilon, a party needs at least {_LEAST_PRIVATE_PER_CLASS} bad and "
            f"{_LEAST_PRIVATE_PER_CLASS} good events"
        )
    is_held_out = secret_uniform(len(examples)) < _UNSEEN_PERCENT / 100
    fitting, held_out = (examples.take(np.flatnonzero(own)) for own in (~is_held_out, is_held_out))

    def propose(scores: Numbers) -> dict[Outcome, float]:
        if flow.kind == "credit":
            return propose_credit_thresholds(scores, examples.bad_share, held_out.weights, 0)
        return propose_thresholds(scores, held_out.is_bad, flow.kind, held_out.weights, 0)

    return replace(run, fitting=fitting, held_out=held_out, propose_thresholds=propose)
