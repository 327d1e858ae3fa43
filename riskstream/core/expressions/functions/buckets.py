"""The rule function `bucket`: a stable hash, for picking a share of cards or customers."""

from hashlib import blake2b

import numpy as np

from riskstream.core.columns import Column, Numbers, factorize, is_missing
from riskstream.core.expressions.functions.registry import RuleFunction, register_function

DEFAULT_COUNT = 100
_COUNTS = range(2, 1_000_000_001)


def buckets(column: Column, count: int = DEFAULT_COUNT, salt: str = "") -> Numbers:
    """Each value's bucket, from 0 to `count` - 1. Replays depend on it, so it must never change."""
    places, values = factorize(column.tolist())
    found = np.array([_hashed(value, salt) % count for value in values], float)
    return np.where(is_missing(column), np.nan, found[places])


def _hashed(value: object, salt: str) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # So an id has one bucket, whether it is read as a number or as text.
    data = f"{salt}\x1f{value}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(data, digest_size=8).digest())


register_function(
    RuleFunction(
        "bucket", (None,), buckets, options=((_COUNTS,), (_COUNTS, str)), yields_to_plugin=True
    )
)
