"""Promoting, rolling back and freezing a flow's models by hand, from a command or the console."""

from typing import Literal

import numpy as np

from riskstream.core.addresses import triton_if_any
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.records import Check
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.gate import MIN_HELD_OUT, failures, run_gate
from riskstream.models.lifecycle.gate_events import HeldOut
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.lifecycle.retrain import moment_us
from riskstream.models.lifecycle.training_data import TrainingDataLoader
from riskstream.models.offline.history import load_history, with_features
from riskstream.models.offline.models import training_set_of
from riskstream.models.offline.related import Histories
from riskstream.models.training.training_set import TrainingSet

Target = Literal["shadow", "canary", "champion"]


class RolloutChangedError(InputError):
    """The rollout is no longer the one that the person was looking at."""

    def __init__(self, flow: Flow) -> None:
        super().__init__(f"the rollout of {flow.name} has just changed; look again")


def rollout_token(rollout: RolloutState) -> str:
    """A token for optimistic locking, which changes with every promotion and rollback."""
    own = rollout.challenger
    trial = f"{own.version}.{own.stage}.{own.entered}" if own else ""
    return f"{rollout.champion}/{len(rollout.former)}/{trial}"


def promote(
    project: Project,
    flow: Flow,
    version: int | None,
    to: Target | None,
    source: str | None,
    force: bool,
    by: str,
    seen: str | None = None,
    others: Histories | None = None,
) -> bool:
    """Moves a version on by one stage, or to `to`. False if the gate refused it.

    `seen` is the `rollout_token` that the person acted on. While the rollout has a `hold` on
    the version, only `force` gives it traffic.
    """
    registry = ModelRegistry(project, flow)
    before = registry.journal.state()
    if seen not in (None, rollout_token(before)):
        raise RolloutChangedError(flow)
    current = before.challenger
    if version is None:
        if not current:
            raise InputError(
                f"{flow.name} has no challenger; name a version from: riskstream models list"
            )
        version = current.version
    name = f"{flow.name}/{registry.manifest(version).version}"
    stage = current.stage if current and current.version == version else None
    if version == before.champion or (stage and to == stage):
        raise InputError(f"{name} is already {f'at {stage}' if stage else 'the champion'}")
    is_gated = not stage and not force
    try:
        challenger = OfflineDecider(project, flow, registry.load(version))
        Explainer(challenger.model)
    except InputError as error:  # Not even force puts a model in use that cannot run.
        checks = [Check("serving", False, str(error))]
    else:
        checks = _gate(project, flow, before, challenger, source, others) if is_gated else []
    why = f"{by} promoted it" + (" through the gate" if is_gated else "" if stage else " by force")
    with registry.journal.change(by) as change:
        if (change.state.champion, change.state.challenger) != (before.champion, current):
            raise RolloutChangedError(flow)
        to = to or ("champion" if stage == "canary" else "canary" if stage else "shadow")
        failed = failures(checks)
        if not failed and to != "shadow" and (hold := change.state.hold(version)):
            if not force:
                raise InputError(
                    f"{name} is not promoted: {hold}; to promote it all the same, run: "
                    f"riskstream models promote {name} --to {to} --force"
                )
            why = f"{by} promoted it by force, although {hold}"
        if failed:
            change.record("refused", version, f"{name} is refused: {failed}.", checks)
        elif to == "champion":
            change.make_champion(version, why, checks)
        else:
            change.challenge(version, to, why, checks)
    return not failed


def roll_back(project: Project, flow: Flow, by: str, seen: str | None = None) -> None:
    """Withdraws the challenger or, if there is none, restores the former champion."""
    registry = ModelRegistry(project, flow)
    with registry.journal.change(by) as change:
        if seen not in (None, rollout_token(change.state)):
            raise RolloutChangedError(flow)
        if change.state.challenger:
            change.withdraw(f"{by} rolled it back")
        elif change.state.former:
            # This raises if the former champion no longer runs.
            OfflineDecider(project, flow, registry.load(change.state.former[-1]))
            change.restore()
        else:
            raise InputError(f"{flow.name} has no challenger, and no earlier champion")


def freeze(project: Project, flow: Flow, frozen: bool, by: str) -> None:
    """Turns automatic retraining, promotion and rollback off, or on again."""
    with ModelRegistry(project, flow).journal.change(by) as change:
        if change.state.frozen == frozen:
            return
        change.state.frozen = frozen
        if frozen:
            summary = "Frozen: nothing is retrained, promoted or rolled back but by hand."
            change.record("frozen", None, summary)
        else:
            change.record("unfrozen", None, "Automation is on again.")


def _gate(
    project: Project,
    flow: Flow,
    rollout: RolloutState,
    challenger: OfflineDecider,
    source: str | None,
    others: Histories | None = None,
) -> list[Check]:
    """Runs the gate on events later than both models' training, from a file or the archive."""
    assert rollout.champion is not None  # A flow's first version is its champion.
    champion = OfflineDecider(project, flow, ModelRegistry(project, flow).load(rollout.champion))
    last = max(j.model.manifest.training.last_event or "" for j in (champion, challenger))
    last_us = moment_us(last)
    if source:
        labelled, traffic = _from_file(project, flow, source, others or {}, last_us)
        _require_labels(labelled, last, source)
        held_out = HeldOut(labelled)
    else:
        loader = TrainingDataLoader(project, flow, rollout)
        logged = loader.load(champion)
        _require_labels(logged.labelled_after(last_us).examples, last, "the archive")
        held_out = logged.for_gate.held_out(last_us, champion)
        traffic = loader.traffic(last_us)[0].events
    return run_gate(project, flow, champion, challenger, held_out, traffic, triton_if_any(project))


def _require_labels(labelled: TrainingSet, last: str, source: str) -> None:
    if labelled.smaller_class < MIN_HELD_OUT:
        bad = int(labelled.is_bad.sum())
        after = f" from after {last[:16]}Z, where the models' training ends," if last else ""
        raise InputError(
            f"the gate is waiting for labels: it needs {MIN_HELD_OUT} bad and {MIN_HELD_OUT} good "
            f"events{after} and {source} has {bad:,} and {len(labelled) - bad:,}; "
            "name later events with --on FILE, or skip the gate with --force"
        )


def _from_file(
    project: Project, flow: Flow, source: str, others: Histories, after_us: float
) -> tuple[TrainingSet, Events]:
    history = with_features(project, flow, load_history(project, flow, source, others=others))
    rows = np.flatnonzero((history.times_us > after_us) | ("time" not in flow.fields))
    return training_set_of(flow, history, rows, source), history.events.take(rows)
