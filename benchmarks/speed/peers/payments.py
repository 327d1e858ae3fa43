"""The default features, rule and records as an application would write them, in plain Python.

The peers read no labels. To them a payment is good once it is a week old, as it is to riskstream
when it was not declined and no chargeback has come. They give no reasons, keep no ledger and watch
no drift.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from benchmarks.speed.peers.job import Job

HOUR, DAY = 3600, 86400
MATURITY = 7 * DAY
Features = dict[str, float | None]
Payment = Sequence[Any]
"""Its time in seconds, amount, merchant, card and id."""


def payment_of(event: dict[str, Any]) -> Payment:
    time_s = int(datetime.fromisoformat(event["TX_DATETIME"]).replace(tzinfo=UTC).timestamp())
    ids = event["TERMINAL_ID"], event["CUSTOMER_ID"], event["TRANSACTION_ID"]
    return (time_s, event["TX_AMOUNT"], *ids)


def ratio(over: float | None, under: float | None) -> float | None:
    return over / under if over is not None and under else None


def own_features(payment: Payment) -> Features:
    days, seconds = divmod(payment[0], DAY)
    return {"amount": payment[1], "hour_of_day": seconds // HOUR, "on_weekend": days % 7 in (2, 3)}


def card_features(payment: Payment, earlier: Sequence[Payment]) -> Features:
    """`earlier` is the card's other payments of the last 30 days, oldest first."""
    now, amount, merchant = payment[:3]
    day = [p[1] for p in earlier if p[0] > now - DAY]
    week = [p[1] for p in earlier if p[0] > now - 7 * DAY]
    good = [p[1] for p in earlier if p[0] <= now - MATURITY]
    week_mean = (sum(week) + amount) / (len(week) + 1)
    month_mean = (sum(week) + sum(good) + amount) / (len(earlier) + 1)
    mean = ratio(sum(good), len(good))
    std = None
    if len(good) > 1:
        std = math.sqrt(sum((a - mean) ** 2 for a in good) / (len(good) - 1))
    return own_features(payment) | {
        "card_count_1h": sum(p[0] > now - HOUR for p in earlier) + 1,
        "card_count_1d": len(day) + 1,
        "card_count_7d": len(week) + 1,
        "card_count_30d": len(earlier) + 1,
        "card_since_last": now - earlier[-1][0] if earlier else None,
        "card_mean_1d": (sum(day) + amount) / (len(day) + 1),
        "card_mean_7d": week_mean,
        "card_mean_30d": month_mean,
        "amount_over_mean": ratio(amount, month_mean),
        "card_good_mean_30d": mean,
        "card_good_std_30d": std,
        "amount_over_good": ratio(amount, mean),
        "amount_deviations": ratio(amount - mean, std) if std else None,
        "week_over_good": ratio(week_mean, mean),
        "card_bad_count_30d": 0,
        "card_since_last_bad": None,
        "card_new_merchant": all(p[2] != merchant for p in earlier),
    }


def merchant_features(now: int, day: int, month: int, last_good_s: float | None) -> Features:
    """`last_good_s` is the time of its latest payment that is 7 to 37 days old."""
    age = None if last_good_s is None else now - last_good_s
    shares = {
        f"merchant_bad_share_{days}d": 0 if age and age < MATURITY + days * DAY else None
        for days in (1, 7, 30)
    }
    return shares | {
        "merchant_count_1d": day,
        "merchant_count_30d": month,
        "merchant_bad_run": 0,
        "merchant_bad_run_age": None,
        "merchant_since_last_bad": None,
        "merchant_since_last_good": age,
    }


def model_row(job: Job, features: Features) -> np.ndarray:
    return np.array([[features.get(name) for name in job.inputs]], np.float32)  # None becomes NaN.


def audit_record(job: Job, payment: Payment, features: Features, score: float) -> dict[str, Any]:
    time_s, amount, merchant, card, event_id = payment
    is_testing = (features["card_count_1d"] or 0) >= 20 and amount < 2
    if is_testing or score >= job.thresholds.get("decline", math.inf):
        outcome = "decline"
    else:
        outcome = "review" if score >= job.thresholds.get("review", math.inf) else "approve"
    decision = {
        "flow": "transactions",
        "event_id": str(event_id),
        "decided_at": datetime.now(UTC).isoformat(),
        "outcome": outcome,
        "score": score,
        "model": job.served_model,
    }
    event = {"time": time_s, "amount": amount, "card": card, "merchant": merchant}
    return {"decision": decision, "event": event, "features": features}


def record_key(event_id: object) -> bytes:
    return f"transactions:{event_id}".encode()
