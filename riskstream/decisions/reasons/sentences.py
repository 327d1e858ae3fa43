"""A sentence for each of a flow's variables, which says its value as a reason.

They are written once for a model and a flow. A decision's context stores them, so that a repeat is
worded the same by any later release.
"""

import ast
from collections.abc import Mapping

from riskstream.core.aggregates.registry import AGGREGATES, ReasonTexts
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import DerivedFeature, Flow, Project
from riskstream.core.project.sections.flows import event_noun
from riskstream.core.project.sections.windows import OUTCOME_WORDS
from riskstream.core.project.windows import Window
from riskstream.core.records import Value
from riskstream.core.times import SECOND
from riskstream.decisions.ledger.entries import Sentence
from riskstream.decisions.reasons.units import exact_duration, in_unit

_VALUE, _PLURAL = "\x01", "\x02"
"""Where a sentence takes its value, and its plural s. No user's text has these characters."""
_PREPOSITIONS = {"card": "on", "merchant": "at", "device": "from", "ip": "from"}
_PEOPLE = ("customer", "applicant")
_ENTITIES = {"ip": "IP address", "email": "email address", "phone": "phone number"}
_DESCRIBED_BY_INIT = {
    "the amount over the card's average",
    "the amount over the card's known-good average",
    "standard deviations above the card's known-good average",
    "the week's average over the card's known-good average",
    "the week's largest amount over the card's known-good average",
    "the amount over the merchant's known-good average",
    "the merchant's largest amount a week ago over its known-good average",
    "the hour of the day",
    "it being the weekend",
}
"""These descriptions are not the user's own words, so a better sentence takes their place."""


def say(sentence: Sentence, value: Value, values: Mapping[str, Value]) -> str:
    """The sentence for one event's value. `values` are all of that event's."""
    if value is None or value != value:
        absent = (name for name in sentence.needs if _is_missing(values.get(name)))
        name = next(absent, None)
        return f"The {_entity(name)} is missing" if name else sentence.missing
    if isinstance(value, str):
        return sentence.text.replace(_VALUE, value)
    if not value and sentence.zero:
        return sentence.zero
    text = sentence.text
    if sentence.usual is not None and value != sentence.usual:
        text = sentence.high if value > sentence.usual else sentence.low
    text = text.replace(_PLURAL, "" if value == 1 else "s")
    return text.replace(_VALUE, in_unit(value, sentence.unit))


def _is_missing(value: Value) -> bool:
    return value is None or value != value


def _entity(name: str) -> str:
    return _ENTITIES.get(name, name.replace("_", " "))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


class SentenceWriter:
    """Writes the sentences of one flow."""

    def __init__(self, project: Project, flow: Flow) -> None:
        self._project = project
        self._flow = flow
        self._noun = "application" if flow.kind == "credit" else "payment"
        self._currency = f" {project.currency}" if project.currency else ""

    def of(self, name: str, usual: float | None) -> Sentence:
        """A variable's sentence. `usual` is its median in training, which gives the direction."""
        variable, feature = self._flow.variables[name], self._flow.features.get(name)
        is_own = variable.is_described and variable.description not in _DESCRIBED_BY_INIT
        sentence = None
        if isinstance(feature, Window) and not is_own:
            sentence = self._of_window(feature, usual)
        elif isinstance(feature, DerivedFeature) and not is_own:
            sentence = self._of_expression(feature)
        return sentence or self._plain(name, usual)

    def _plain(self, name: str, usual: float | None) -> Sentence:
        """The sentence of any variable, made from its description."""
        variable = self._flow.variables[name]
        words = variable.description if variable.is_described else _entity(variable.description)
        subject = "The amount" if words == "amount" else _capitalised(words)
        missing = f"{subject} is missing"
        if variable.kind is Kind.TRUTH:
            return Sentence(f"{subject}: yes", missing, zero=f"{subject}: no")
        unit = self._unit(name)
        text = f"{subject} is {self._slot(unit)}"
        if variable.kind is not Kind.NUMBER:
            return Sentence(text, missing)
        high, low = (f"{text}, {word} than usual" for word in ("higher", "lower"))
        return Sentence(text, missing, unit, usual, high, low)

    def _unit(self, name: str) -> str:
        feature = self._flow.features.get(name)
        if isinstance(feature, Window) and (texts := AGGREGATES[feature.aggregate].reason):
            if texts.unit == "of" and feature.series.source:
                return "money" if feature.series.of == "amount" else ""
            return self._unit(str(feature.series.of)) if texts.unit == "of" else texts.unit
        if isinstance(feature, DerivedFeature):
            match ast.parse(feature.expression.text, mode="eval").body:
                case ast.Call(func=ast.Name(id="days_between")):
                    return "days"
                case ast.BinOp(op=ast.Div()):
                    return "ratio"
        return "money" if name == "amount" else ""

    def _slot(self, unit: str) -> str:
        return _VALUE + self._currency * (unit == "money")

    def _of_window(self, window: Window, usual: float | None) -> Sentence | None:
        texts: ReasonTexts | None = AGGREGATES[window.aggregate].reason
        if not texts:
            return None
        series, unit = window.series, self._unit(window.name)
        of, aggregate = _entity(series.of or ""), AGGREGATES[window.aggregate]
        needs_own = aggregate.uses_own_value if series.is_joined else aggregate.of
        words = {
            "value": self._slot(unit),
            "s": _PLURAL,
            "event": self._event(window),
            "bad": "defaulted loan" if self._source(window).kind == "credit" else "confirmed fraud",
            "whose": self._whose(window),
            "period": _period(window),
            "of": of,
        }

        def filled(text: str) -> str:
            return _capitalised(text.format_map(words))

        more, less = ("more", "fewer") if unit == "count" else ("higher", "lower")
        return Sentence(
            text=filled(texts.text),
            missing=filled(texts.missing),
            unit=unit,
            usual=usual if AGGREGATES[window.aggregate].gives is Kind.NUMBER else None,
            high=filled(texts.high or f"{texts.text}, {more} than usual"),
            low=filled(texts.low or f"{texts.text}, {less} than usual"),
            zero=filled(texts.zero),
            needs=(*series.key, *([str(series.of)] if needs_own else [])),
        )

    def _source(self, window: Window) -> Flow:
        return self._project.sources.get(window.series.source or "", self._flow)

    def _event(self, window: Window) -> str:
        """One of the events that a window counts, such as "declined payment"."""
        source, only = self._source(window), window.series.only
        noun = "application" if source.kind == "credit" else "payment"
        which = "confirmed good " * window.only_good + (f"{OUTCOME_WORDS[only]} " if only else "")
        return which + (event_noun(source.name) if source.stream else noun)

    def _whose(self, window: Window) -> str:
        """Which events a window counts, such as "on this card at this merchant"."""
        series = window.series
        parts = [
            f"{'by' if name in _PEOPLE else _PREPOSITIONS.get(name, 'with')} this {_entity(name)}"
            if name == logged
            else f"with this {_entity(name)} as the {_entity(logged)}"
            for logged, name in zip(series.by, series.key, strict=True)
        ]
        where = f" (where {series.where.text})" if series.where else ""
        return " ".join(parts) + where + " (less refunds)" * series.is_net

    def _of_expression(self, feature: DerivedFeature) -> Sentence | None:
        """The sentence of a common kind of expression, or None."""
        made = f"The {self._noun} was made"
        match ast.parse(feature.expression.text, mode="eval").body:
            case ast.Call(func=ast.Name(id="hour"), args=[ast.Name(id="time")]):
                return Sentence(f"{made} between {_VALUE}", "The time is missing", "hour")
            case ast.Call(func=ast.Name(id="is_weekend"), args=[ast.Name(id="time")]):
                weekday = f"{made} on a weekday"
                return Sentence(f"{made} at the weekend", "The time is missing", zero=weekday)
            case ast.BinOp(ast.Name(id=above), ast.Div(), ast.Name(id=below)):
                return self._of_ratio(above, below)
            case ast.BinOp(
                ast.BinOp(ast.Name(id=name), ast.Sub(), ast.Name(id=centre)),
                ast.Div(),
                ast.Name(id=spread),
            ) if self._window(spread, "std") and (mean := self._window(centre, "mean")):
                start = f"{self._subject(name)} is {_VALUE} standard deviations"
                high, low = (f"{start} {side} {_usual(mean)}" for side in ("above", "below"))
                missing = f"Too few varied {self._events(mean)} to compare with"
                same = f"{self._subject(name)} is exactly {_usual(mean)}"
                return Sentence(same, missing, "deviations", 0, high, low, needs=mean.series.by)
        return None

    def _of_ratio(self, above: str, below: str) -> Sentence | None:
        mean = self._window(below, "mean")
        recent = self._window(above, "mean") or self._window(above, "max")
        if not mean or mean.series.of != (recent.series.of if recent else above):
            return None
        subject = self._subject(above)
        text = f"{subject} is {_VALUE} times {_usual(mean)}"
        low = f"{subject} is only {_VALUE} times {_usual(mean)}"
        missing = f"No {self._events(mean)} to compare with"
        same = f"{subject} is exactly {_usual(mean)}"
        return Sentence(same, missing, "ratio", 1, text, low, needs=mean.series.by)

    def _subject(self, name: str) -> str:
        if mean := self._window(name, "mean"):
            return f"The average {_entity(str(mean.series.of))} {_period(mean)}"
        if highest := self._window(name, "max"):
            return f"The highest {_entity(str(highest.series.of))} {_period(highest)}"
        return f"The {_entity(name)}"

    def _events(self, window: Window) -> str:
        return f"{self._event(window)}s {self._whose(window)} {_period(window)}"

    def _window(self, name: str, aggregate: str) -> Window | None:
        feature = self._flow.features.get(name)
        if not isinstance(feature, Window) or feature.series.is_joined:
            return None
        return feature if feature.aggregate == aggregate else None


def _usual(mean: Window) -> str:
    """A mean in words, such as "this card's usual"."""
    owner = " and ".join(map(_entity, mean.series.by))
    where = f" (where {mean.series.where.text})" if mean.series.where else ""
    if mean.only_good:
        return f"the usual of this {owner}'s confirmed good payments{where}"
    return f"this {owner}'s usual{where}"


def _period(window: Window) -> str:
    if window.period:
        return "today" if window.period == "day" else f"this {window.period}"
    far = exact_duration(window.reach_us / SECOND)
    if window.delay_us:
        near = exact_duration(window.delay_us / SECOND)
        return f"between {near.removesuffix(far[far.index(' ') :])} and {far} ago"
    return f"in the last {'24 hours' if far == '1 day' else far.removeprefix('1 ')}"
