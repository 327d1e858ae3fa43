"""Round numbers, and how numbers are written in YAML, rules and reports."""

import numpy as np

from riskstream.core.columns import Numbers


def significant(values: Numbers, digits: int) -> Numbers:
    """The distinct values that are left after rounding to so many significant digits."""
    return np.unique([float(f"{value:.{digits}g}") for value in values.tolist()])


def roundest_between(above: float, up_to: float) -> float:
    """The number with the fewest decimals that is greater than one and at most the other."""
    middle = (above + up_to) / 2
    rounded = (round(middle, decimals) for decimals in range(12))
    return next((value for value in rounded if above < value <= up_to), up_to)


def plain(value: float) -> str:
    """The number in full, with no exponent."""
    return np.format_float_positional(value + 0.0, trim="-")


def percent(share: float) -> str:
    """A share with two decimals, or with more if it is tiny."""
    return f"{share:.4%}" if 0 < share < 0.0005 else f"{share:.2%}"
