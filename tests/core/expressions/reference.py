"""Random expressions, each with a naive reference that evaluates it on one event.

The reference shares no code with the evaluator, but for the measure of two names' likeness. None is
a missing value.
"""

import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from hashlib import blake2b
from ipaddress import ip_address, ip_network
from random import Random
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from riskstream.core.columns import texts
from riskstream.core.expressions.expression import Kind, Scope
from riskstream.core.names import plain_name, similarity

WORDS = [
    *("gift card", "Gift Cards", " GIFT\t", "regifted", "a.b", "axb", "line\nbreak", "7", "x\0y"),
    *(
        "İstanbul",
        "ΟΔΟΣ",
        "Straße",
        "José Díaz",
        "DIAZ, Jose\u0301",
        "東京",
        "🎁 gift",
        "--",
        "a\0",
    ),
    *("Ann@Mail.Example", "bob@shop.example", "192.0.2.7", "::ffff:192.0.2.200", "2001:DB8::1"),
    *("198.51.100.1", "192.0.2.256", "Asia/Tokyo", "America/New_York", "\u2003wide\u3000"),
]
PARTS = [
    "gift",
    "G",
    "a.b",
    ".example",
    "ς",
    "🎁",
    "京",
    "\0",
    "line\n",
    "line",
    "break",
    "é",
    "\\",
]
PATTERNS = [r"(?i)\bgift ?cards?\b", r"^\d+$", r"^.{2}$", r"a\.b|^--", r"[^ -~]", r"^\w+@", "k$"]
NETWORKS = ["192.0.2.0/24", "192.0.2.128/25", "2001:db8::/32", "0.0.0.0/0", "::/0", "198.51.100.1"]
NUMBERS = [0, 1, 2, 3, 0.1, 0.2, 0.3, 2.5, 2.675, 7, 100, 149.99]
TIMES = [0, 1_709_251_199e6, 1_741_503_600e6, 1_762_065_000e6, 1_767_225_599e6]
VALUES = {
    **dict.fromkeys("ab", (Kind.NUMBER, [*NUMBERS, -1, -2.5, -0.3])),
    **dict.fromkeys("pq", (Kind.TRUTH, [False, True])),
    **dict.fromkeys("st", (Kind.TEXT, [*WORDS, "lone \ud800", "\udfff!"])),
    **dict.fromkeys(("time", "opened"), (Kind.TIME, TIMES)),
    "score": (Kind.NUMBER, [0.1, 0.3, 1]),
}
LISTED = frozenset(WORDS[::3])
SCOPE = Scope({name: kind for name, (kind, _) in VALUES.items()}, {"listed": LISTED})
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
COMPARISONS |= {">": operator.gt, ">=": operator.ge}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod}
AFFIXES = {"starts_with": str.startswith, "ends_with": str.endswith, "contains": operator.contains}
CALENDAR = {"hour": lambda t: t.hour, "day": lambda t: t.day, "month": lambda t: t.month}
CALENDAR |= {"weekday": datetime.isoweekday}


class Term(NamedTuple):
    text: str
    of: Callable[[dict], object]


def random_events(random, count):
    """The events one by one, and as columns."""
    events = [
        {
            n: None if random.random() < 0.15 else random.choice(own)
            for n, (_, own) in VALUES.items()
        }
        for _ in range(count)
    ]
    columns = {name: [event[name] for event in events] for name in VALUES}
    return events, {
        name: texts(own) if VALUES[name][0].is_text else np.array(own, float)
        for name, own in columns.items()
    }


def written(value):
    return Term(repr(value), lambda _: value)


def lenient(shape, apply, *terms):
    text = shape.format(*(term.text for term in terms))
    return Term(f"({text})", lambda event: apply(*(term.of(event) for term in terms)))


def strict(shape, apply, *terms):
    """A term that is missing if any operand is, or if it is not defined."""

    def of(*values):
        try:
            return None if None in values else apply(*values)
        except (ValueError, ZeroDivisionError, KeyError):
            return None

    return lenient(shape, of, *terms)


def both(*truths):
    return False if False in truths else None if None in truths else True


def either(*truths):
    return True if True in truths else None if None in truths else False


def in_decimal(apply):
    return lambda a, b: float(apply(Fraction(str(a)), Fraction(str(b))))


def rounded(number, places):
    return float(Decimal(str(number)).quantize(Decimal(10) ** -places, ROUND_HALF_UP))


def address(text):
    found = ip_address(text.strip())
    return getattr(found, "ipv4_mapped", None) or found


def subnet(text):
    own = address(text)
    return str(ip_network(f"{own}/{24 if own.version == 4 else 48}", strict=False))


def domain(text):
    _, host = text.strip().split("@")
    return host.lower()


def likeness(a, b):
    a, b = plain_name(a), plain_name(b)
    return similarity(a, b) if a and b else None


def bucket(value, count, salt):
    text = value if isinstance(value, str) else f"{value + 0:.15g}"
    data = salt.encode() + b"\x1f" + text.encode("utf-8", "surrogatepass")
    return int(blake2b(data, digest_size=8).hexdigest(), 16) % count


def finds(text, patterns):
    return any(re.search(own.replace("$", r"\Z"), text, re.ASCII) for own in patterns)


def local(time, zone="UTC"):
    if zone not in ("UTC", "Asia/Tokyo", "America/New_York"):
        raise KeyError(zone)
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)).astimezone(
        ZoneInfo(zone)
    )


def distance(lat, lon):
    """From where the equator meets the prime meridian."""
    return 6371.0088 * math.acos(math.cos(math.radians(lat)) * math.cos(math.radians(lon)))


class Terms:
    """Makes random terms of each kind. `depth` is how deep they may still be nested."""

    def __init__(self, random: Random):
        self.pick = random.choice
        self.some = lambda values: written(random.sample(values, random.randint(1, 3)))

    def name(self, *names):
        name = self.pick(names)
        return Term(name, lambda event: event[name])

    def with_fallback(self, make, depth):
        a, b = make(depth), make(depth)
        if self.pick([True, False]):
            return lenient("coalesce({}, {})", lambda a, b: b if a is None else a, a, b)
        chosen = lambda a, truth, b: {True: a, False: b, None: None}[truth]  # noqa: E731
        return lenient("{} if {} else {}", chosen, a, self.truth(depth), b)

    def time(self, _depth=0):
        return self.name("time", "opened")

    def text(self, depth):
        if depth <= 0:
            return self.pick([self.name("s", "t")] * 4 + [written(self.pick(WORDS))])
        inner = self.text(depth - 1)
        return self.pick(
            [
                lambda: inner,
                lambda: inner,
                lambda: strict("lower({})", str.lower, inner),
                lambda: strict("trim({})", str.strip, inner),
                lambda: self.pick(
                    [strict("domain({})", domain, inner), strict("subnet({})", subnet, inner)]
                ),
                lambda: self.with_fallback(self.text, depth - 1),
            ]
        )()

    def number(self, depth):
        """A decimal of few digits. What has more is rounded, so that no last digit can differ."""
        if depth <= 0:
            return self.pick([self.name("a", "b", "score"), written(self.pick(NUMBERS))])
        a, b, text = self.number(depth - 1), self.number(0), self.text(depth - 1)
        sign, part = self.pick(list(ARITHMETIC)), self.pick(list(CALENDAR))
        function, apply = self.pick([("abs", abs), ("floor", math.floor), ("-", operator.neg)])
        places, salt = written(self.pick([0, 1, 2])), written(self.pick(["", "é"]))

        def short(*arguments):
            return strict("round({}, {})", rounded, strict(*arguments), places)

        return self.pick(
            [
                lambda: a,
                lambda: strict(f"{{}} {sign} {{}}", in_decimal(ARITHMETIC[sign]), a, b),
                lambda: strict(f"{{}} {sign} {{}}", in_decimal(ARITHMETIC[sign]), b, a),
                lambda: strict(function + "({})", apply, a),
                lambda: strict(*self.pick([("min({}, {})", min), ("max({}, {})", max)]), a, b),
                lambda: strict("round({}, {})", rounded, a, places),
                lambda: short("{} / {}", in_decimal(operator.truediv), a, b),
                lambda: short(*self.pick([("log({})", math.log), ("sqrt({})", math.sqrt)]), a),
                lambda: short("distance_km(0, 0, {}, {})", distance, self.number(0), b),
                lambda: short(
                    "days_between({}, {})", lambda a, b: (b - a) / 864e8, self.time(), self.time()
                ),
                lambda: strict(part + "({})", lambda t: CALENDAR[part](local(t)), self.time()),
                lambda: strict(
                    part + "({}, {})",
                    lambda t, zone: CALENDAR[part](local(t, zone)),
                    self.time(),
                    self.name("s"),
                ),
                lambda: strict("length({})", len, text),
                lambda: strict("similarity({}, {})", likeness, text, self.text(0)),
                lambda: strict(
                    "bucket({}, {}, {})", bucket, self.pick([a, text]), written(4), salt
                ),
                lambda: self.with_fallback(self.number, depth - 1),
            ]
        )()

    def truth(self, depth):
        if depth <= 0:
            return self.pick([self.name("p", "q")] * 4 + [Term("true", lambda _: True)])
        depth -= 1
        number, text, truth = (
            lambda make=make: make(depth) for make in (self.number, self.text, self.truth)
        )
        sign, equality = self.pick(list(COMPARISONS)), self.pick(["==", "!="])
        affix = self.pick(list(AFFIXES))

        def compared(sign, a, b):
            return strict(f"{{}} {sign} {{}}", COMPARISONS[sign], a, b)

        def chained(a, b, c):
            first, second = compared(sign, a, b), compared("<", b, c)
            return Term(
                f"({a.text} {sign} {b.text} < {c.text})", lenient("", both, first, second).of
            )

        def raw(patterns):
            return Term(patterns.text.replace("\\\\", "\\"), patterns.of)

        return self.pick(
            [
                lambda: lenient("{} and {}", both, truth(), truth()),
                lambda: lenient("{} and {} and {}", both, truth(), truth(), truth()),
                lambda: lenient("{} or {}", either, truth(), truth()),
                lambda: lenient("{} or {} or {}", either, truth(), truth(), truth()),
                lambda: strict("not {}", operator.not_, truth()),
                lambda: compared(sign, number(), number()),
                lambda: compared(sign, number(), written(self.pick(NUMBERS))),
                lambda: compared(sign, self.time(), self.time()),
                lambda: compared(equality, text(), text()),
                lambda: compared(equality, text(), written(self.pick(WORDS))),
                lambda: compared(equality, truth(), truth()),
                lambda: chained(number(), number(), number()),
                lambda: strict("{} in {}", lambda a, b: a in b, number(), self.some(NUMBERS)),
                lambda: strict("{} not in {}", lambda a, b: a not in b, text(), self.some(WORDS)),
                lambda: strict("{} in listed", LISTED.__contains__, text()),
                lambda: lenient("{} is missing", lambda a: a is None, self.pick([text, truth])()),
                lambda: lenient("{} is not missing", lambda a: a is not None, number()),
                lambda: strict("is_weekend({})", lambda t: local(t).weekday() > 4, self.time()),
                lambda: strict(affix + "({}, {})", AFFIXES[affix], text(), text()),
                lambda: strict(
                    affix + "({}, {})",
                    lambda a, parts: any(AFFIXES[affix](a, part) for part in parts),
                    text(),
                    self.some(PARTS),
                ),
                lambda: strict("matches({}, {})", finds, text(), raw(self.some(PATTERNS))),
                lambda: strict(
                    "in_network({}, {})",
                    lambda a, networks: any(address(a) in ip_network(own) for own in networks),
                    text(),
                    self.some(NETWORKS),
                ),
                lambda: self.with_fallback(self.truth, depth),
            ]
        )()
