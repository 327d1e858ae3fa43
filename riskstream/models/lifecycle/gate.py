"""The gate: the checks that a challenger must pass before it sees any traffic.

A challenger is refused if any check fails. Each check's text, with its figures, goes into the
journal, and `riskstream models show` prints it.
"""

import asyncio

import numpy as np

from riskstream.core.addresses import has_several_tritons
from riskstream.core.columns import Numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.records import Check
from riskstream.drift.reference import load_reference
from riskstream.inference.registry.model import Matrix, Model
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.servers.bulk import open_bulk_scorer
from riskstream.inference.servers.memory import estimate_bytes, over_quota
from riskstream.inference.triton.client import TritonRefusalError
from riskstream.inference.triton.model_config import Placement
from riskstream.models.lifecycle.breaches import breach_checks
from riskstream.models.lifecycle.evasion import evasion_checks
from riskstream.models.lifecycle.gate_events import HeldOut
from riskstream.models.lifecycle.offline_decider import (
    OfflineDecider,
    decline_bounds,
    decline_ceiling,
)
from riskstream.models.lifecycle.quality import quality_check
from riskstream.models.training.metrics import summarise
from riskstream.models.training.training_set import TrainingSet

MIN_HELD_OUT = 10
"""Of bad events, and of good ones."""


def run_gate(
    project: Project,
    flow: Flow,
    champion: OfflineDecider,
    challenger: OfflineDecider,
    events: HeldOut,
    traffic: Events,
    triton: str | None,
) -> list[Check]:
    """Runs every check.

    Neither model may have been trained on `events`. `traffic` is recent, labelled or not.
    """
    held_out, imputed, breached = events
    old, scores = champion.scores(held_out.events), challenger.scores(held_out.events)
    current, rate = (float(decider.declines(traffic).mean()) for decider in (champion, challenger))
    return [
        quality_check(flow, held_out, old, scores, imputed=imputed),
        *breach_checks(flow, held_out, old, scores, imputed, breached),
        calibration_check(held_out, scores),
        decline_rate_check(project, flow, champion.model, current, rate),
        *evasion_checks(flow, champion, challenger, held_out),
        serving_check(project, challenger.model, held_out.events, triton),
    ]


def failures(checks: list[Check]) -> str:
    """The texts of the failed checks, or an empty text if all passed."""
    return "; ".join(check.text for check in checks if not check.passed)


def calibration_check(held_out: TrainingSet, scores: Numbers) -> Check:
    """Passes if the calibration error is at most 0.1, and at most half the bad rate.

    That is the expected or the observed rate, whichever is larger. The error may be over that by
    the observed rate's standard error, up to a quarter of the rate: few customers are noisy.
    """
    error = summarise(scores, held_out.is_bad, held_out.weights)["calibration_error"]
    expected = float(np.average(scores, weights=held_out.weights))
    found = held_out.bad_share
    misses = np.bincount(held_out.customers, held_out.weights * (held_out.is_bad - scores))
    noise = float(np.linalg.norm(misses) / held_out.weights.sum())
    rate = max(expected, found)
    limit = min(rate / 2 + min(noise, rate / 4), 0.1)
    text = (
        f"it expects {expected:.2%} bad events where {found:.2%} were, and its calibration error "
        f"is {error:.4f} where {limit:.4f} is allowed"
    )
    return Check("calibration", error <= limit, text)


def decline_rate_check(
    project: Project, flow: Flow, champion: Model, current: float, rate: float
) -> Check:
    """Passes if the challenger's `rate` of declines is near the champion's `current` one."""
    reference = load_reference(ModelRegistry(project, flow), champion)
    trained = reference.decline_rate if reference else None
    if rate > (ceiling := decline_ceiling(flow, trained)):
        text = (
            f"it would decline {rate:.2%} of recent events against the champion's {current:.2%}, "
            f"where rollout.max_decline_rate allows {ceiling:.2%}"
        )
        return Check("decline_rate", False, text)
    low, high = decline_bounds(flow, current, trained)
    text = (
        f"it would decline {rate:.2%} of recent events against the champion's {current:.2%}, "
        f"where {low:.2%} to {high:.2%} is allowed"
    )
    return Check("decline_rate", low <= rate <= high, text)


def serving_check(project: Project, model: Model, events: Events, triton: str | None) -> Check:
    """Passes if the model fits its memory quota, and scores as in training where it is served.

    A Triton that does not answer says nothing about the model, so that raises.
    """
    from riskstream.models.training.export import parity_probe

    async def on_triton(address: str, part: Model, matrix: Matrix) -> Numbers:
        async with open_bulk_scorer(address, project.name, part, project.triton) as scorer:
            return await scorer.score(matrix)

    if has_several_tritons(project):
        flow = project.flow(model.manifest.flow)
        size = max(estimate_bytes(part, Placement.of(flow)) for part in model.parts())
        if problem := over_quota("it", flow.name, size, project.triton):
            return Check("serving", False, problem)
    differences, agrees = [], True
    for part in model.parts():
        matrix, expected = parity_probe(part, events)
        try:
            served = (
                asyncio.run(on_triton(triton, part, matrix))
                if triton
                else LocalScorer(part).run(matrix)
            )
        except TritonRefusalError as error:
            return Check("serving", False, f"it does not run on Triton: {error}")
        differences.append(np.abs(served - expected).max())
        agrees &= bool(differences[-1] <= part.tolerance)
    difference = float(np.max(differences))
    where = "on Triton" if triton else "in process"
    text = (
        f"its scores {where} differ from training's by at most {difference:.1g} on "
        f"{len(matrix):,} rows, half of them with missing values"
    )
    return Check("serving", agrees, text)
