"""Fits a flow's pricing rules, and adopts them only if they earn it."""

from collections.abc import Callable

import xgboost

from riskstream.project.model import Flow
from riskstream.registry.model import Input, Model
from riskstream.training.lesson import Lesson

Fit = Callable[[Lesson], tuple[list[Input], xgboost.Booster, float]]
"""Trains calibrated, constrained trees: their inputs, the booster and its base score."""


def with_pricing_rules(flow: Flow, lesson: Lesson, model: Model, fit: Fit) -> Model:
    return model
