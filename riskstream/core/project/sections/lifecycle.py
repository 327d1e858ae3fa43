"""The sections of a flow that say how its models are replaced: `retraining`, `rollout` and
`exploration`.
"""

from dataclasses import dataclass

from riskstream.core.project.settings import Setting

RETRAINING_KEYS = ("after", "every", "cooldown", "history", "min_bad", "early_labels")
ROLLOUT_KEYS = (
    "promotion",
    "shadow",
    "canary",
    "canary_share",
    "min_events",
    "max_decline_shift",
    "max_decline_rate",
)
EXPLORATION_KEYS = ("share", "max_amount")


@dataclass(frozen=True)
class RetrainingSettings:
    """When a new model is trained, and on how much history. All spans are in event time."""

    after_us: int | None
    """How long a critical alert must have lasted. None if alerts start nothing."""
    every_us: int | None
    cooldown_us: int | None
    """None if it goes by how long the drift has lasted."""
    history_us: int
    min_bad: int
    """The fewest bad customers to train on. Not events: one card's burst teaches little."""
    early_labels: bool
    """Whether payments are learned from before their labels have matured."""


@dataclass(frozen=True)
class RolloutSettings:
    """How a challenger goes through shadow and canary to become the champion."""

    automatic: bool
    """Whether a challenger that is ready is promoted without a person."""
    shadow_us: int
    canary_us: int
    canary_share: float
    min_events: int
    max_decline_shift: float
    max_decline_rate: float


@dataclass(frozen=True)
class Exploration:
    """The share of small payments that go through although their score would decline them.

    Their labels show what the model's declines really are. Its `repr` is part of the policy
    version, so neither its name nor its fields may change.
    """

    share: float
    max_amount: float


def read_retraining(setting: Setting, is_credit: bool) -> RetrainingSettings:
    setting.only(*RETRAINING_KEYS)
    after, every, early = setting["after"], setting["every"], setting["early_labels"]
    if is_credit and early.flag():
        early.fail("only payments have early labels, as a loan with no label is never good")
    return RetrainingSettings(
        after_us=None if after.is_off else after.duration("1d", least="1m"),
        every_us=None if not every or every.is_off else every.duration(None, least="1h"),
        cooldown_us=setting["cooldown"].duration(None) if setting["cooldown"] else None,
        history_us=setting["history"].duration("1460d" if is_credit else "180d", least="1d"),
        min_bad=int(setting["min_bad"].number(10, 1e6, 50 if is_credit else 30)),
        early_labels=early.flag() if early else not is_credit,
    )


def read_rollout_settings(setting: Setting, is_credit: bool) -> RolloutSettings:
    setting.only(*ROLLOUT_KEYS)
    return RolloutSettings(
        automatic=setting["promotion"].choice(("manual", "automatic"), "manual") == "automatic",
        shadow_us=setting["shadow"].duration("1d"),
        canary_us=setting["canary"].duration("3d"),
        canary_share=setting["canary_share"].number(0.001, 0.5, 0.1),
        min_events=int(setting["min_events"].number(50, 1e9, 500)),
        max_decline_shift=setting["max_decline_shift"].number(1e-4, 1, 0.05 if is_credit else 0.01),
        max_decline_rate=setting["max_decline_rate"].number(1e-4, 1, 0.9 if is_credit else 0.25),
    )


def read_exploration(setting: Setting, is_credit: bool) -> Exploration | None:
    if not setting or setting.is_off:
        return None
    if is_credit:
        setting.fail("only payments can be let through to learn from them")
    setting.only(*EXPLORATION_KEYS)
    return Exploration(setting["share"].number(0.001, 0.1), setting["max_amount"].number(0, 1e12))
