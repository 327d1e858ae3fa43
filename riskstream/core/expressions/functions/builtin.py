"""The rule functions that ship with riskstream: arithmetic, the calendar and distance."""

from functools import partial

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.expressions import decimals
from riskstream.core.expressions.expression import Kind
from riskstream.core.expressions.functions.registry import RuleFunction, register_function
from riskstream.core.times import DAY, HOUR

_EARTH_RADIUS_KM = 6371.0088
_PLACES = (range(13),)


def _weekday(times: Numbers) -> Numbers:
    """From 1 for Monday to 7 for Sunday."""
    return (times // DAY + 3) % 7 + 1  # 1970 began on a Thursday.


def _ordinal(unit: str, within: str, times: Numbers) -> Numbers:
    """Which `unit` of its `within` each time is in, from 1. Both are numpy's datetime units."""
    moments = np.nan_to_num(times).astype("datetime64[us]")
    passed = moments.astype(f"datetime64[{unit}]") - moments.astype(f"datetime64[{within}]")
    return np.where(np.isnan(times), np.nan, passed.astype(float) + 1)


def _distance_km(*degrees: Numbers) -> Numbers:
    """The great-circle distance between two (latitude, longitude) points."""
    lat1, lon1, lat2, lon2 = map(np.radians, degrees)
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    haversine = np.minimum(np.sin((lat2 - lat1) / 2) ** 2 + across, 1)
    return np.asarray(2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine)))


_NUMBER, _TIME = (Kind.NUMBER,), (Kind.TIME,)

for _function in (
    RuleFunction("abs", _NUMBER, np.abs),
    RuleFunction("floor", _NUMBER, np.floor),
    RuleFunction("round", _NUMBER, decimals.to_places, options=(_PLACES,), yields_to_plugin=True),
    RuleFunction("log", _NUMBER, np.log),
    RuleFunction("sqrt", _NUMBER, np.sqrt),
    RuleFunction("min", _NUMBER * 2, np.minimum),
    RuleFunction("max", _NUMBER * 2, np.maximum),
    RuleFunction("hour", _TIME, lambda times: times % DAY // HOUR, on_wall_clock=True),
    RuleFunction("weekday", _TIME, _weekday, on_wall_clock=True),
    RuleFunction("is_weekend", _TIME, lambda t: _weekday(t) // 6, Kind.TRUTH, on_wall_clock=True),
    RuleFunction("day", _TIME, partial(_ordinal, "D", "M"), on_wall_clock=True),
    RuleFunction("month", _TIME, partial(_ordinal, "M", "Y"), on_wall_clock=True),
    RuleFunction("days_between", _TIME * 2, lambda start, end: (end - start) / DAY),
    RuleFunction("distance_km", _NUMBER * 4, _distance_km),
):
    register_function(_function)
