"""The moves that the console offers: promotion, rollback and ending an experiment."""

from typing import Literal

from riskstream.core.errors import InputError
from riskstream.core.privacy import mask_long_numbers, scrub
from riskstream.core.project.model import Project
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.experiments.catalog import MOST_REASON, ExperimentCatalog
from riskstream.models.lifecycle import promotion
from riskstream.web.governance.edits import ModelMove, StaleError


def possible_moves(flow: str, rollout: RolloutState) -> dict[str, ModelMove]:
    """The moves that a rollout allows as it stands, by action.

    Running the gate is not among them: it scores the archive, which no server should.
    """
    champion = f"{flow}/{rollout.champion}"
    moves: dict[str, ModelMove] = {}

    def offer(action: Literal["promote", "roll_back"], summary: str, *states: str) -> None:
        moves[action] = ModelMove(flow, summary, action, promotion.rollout_token(rollout), *states)

    alone = f"champion {champion}"
    if on_trial := rollout.challenger:
        name = f"{flow}/{on_trial.version}"
        now = f"{alone}, {on_trial.stage} {name}"
        if on_trial.stage == "shadow":
            offer("promote", f"Promote {name} to canary", now, f"{alone}, canary {name}")
        else:
            offer("promote", f"Promote {name} to champion", now, f"champion {name}")
        offer("roll_back", f"Withdraw {name} from {on_trial.stage}", now, alone)
    elif rollout.former:
        former = f"{flow}/{rollout.former[-1]}"
        offer("roll_back", f"Roll back from {champion} to {former}", alone, f"champion {former}")
    return moves


def plan_ending(flow: str, experiment: str, reason: str) -> ModelMove:
    if len(reason) > MOST_REASON:
        raise InputError(f"the reason may have up to {MOST_REASON:,} characters")
    words = mask_long_numbers(scrub(" ".join(reason.split())))
    summary = f"End the experiment {experiment}"
    return ModelMove(flow, summary, "roll_back", "", "running", "ended", experiment, words)


def deciding_text(flow: str, rollout: RolloutState) -> str:
    """The models that decide, in the words of a move's `after`."""
    text = f"champion {flow}/{rollout.champion}"
    challenger = rollout.challenger
    is_canary = challenger and challenger.stage == "canary"
    return f"{text}, canary {flow}/{challenger.version}" if challenger and is_canary else text


def rollout_of(project: Project, flow: str) -> RolloutState:
    return ModelRegistry(project, project.flow(flow)).journal.state()


def check_move(project: Project, move: ModelMove) -> None:
    """Raises if the rollout, or the experiment, has changed since the move was planned."""
    if move.experiment:
        catalog = ExperimentCatalog(project, project.flow(move.flow))
        if move.experiment != catalog.present:
            raise StaleError("that experiment is no longer in the project file")
        if ending := catalog.store.ending(move.experiment):
            raise StaleError(f"{move.experiment} has been ended already, by {ending.by}")
    elif promotion.rollout_token(rollout_of(project, move.flow)) != move.base:
        raise StaleError(f"the rollout of {move.flow} has changed since")


def make_move(project: Project, move: ModelMove, by: str) -> list[int]:
    """Carries out a move, and returns the numbers of the journal's events that record it."""
    flow = project.flow(move.flow)
    journal = ModelRegistry(project, flow).journal
    sequence = journal.state().sequence
    if move.experiment:
        ExperimentCatalog(project, flow).end(move.experiment, by, move.reason)
    elif move.action == "roll_back":
        promotion.roll_back(project, flow, by, move.base)
    elif not promotion.promote(project, flow, None, None, None, False, by, move.base):
        refusals = (e.summary for e in journal.events(sequence) if e.kind == "refused")
        raise InputError(" ".join(refusals))
    return [event.sequence for event in journal.events(sequence) if event.by == by]
