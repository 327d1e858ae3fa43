"""A small payments flow, and events for it."""

from datetime import UTC, datetime, timedelta

CARD = "4111111111111111"
START = datetime(2025, 3, 1, tzinfo=UTC)
PROJECT = """
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop}
    features:
      card_count_1d: {by: card, agg: count, window: 1d}
      card_sum_30d: {by: card, agg: sum, of: amount, window: 30d}
      merchant_count_30d: {by: merchant, agg: count, window: 30d}
    rules:
      - {name: large, when: amount > 1000, then: decline}
"""


def at(**offset):
    return (START + timedelta(**offset)).isoformat()


def payment(number, **changes):
    usual = {"at": at(minutes=number), "amount": 10, "pan": CARD, "shop": "s1"}
    return {"id": f"p{number}", **usual, **changes}
