"""Reads a window among a flow's `features`."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import tzinfo
from typing import NamedTuple

from riskstream.core.aggregates.registry import AGGREGATES, Aggregate
from riskstream.core.calendar import LONGEST_US, Period, zone_named
from riskstream.core.errors import suggest
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import Variable
from riskstream.core.project.sections.features import FeatureReader, stable_hash
from riskstream.core.project.sections.fields import calling_code_of
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import COARSE, COARSE_GOOD, CoarseTail, Series, Window
from riskstream.core.records import Outcome
from riskstream.core.times import format_duration

KEYS = (
    *("by", "agg", "of", "window", "delay", "where", "only", "description"),
    *("from", "key", "zone", "net", "coarse"),
)
ONLY: dict[str, Outcome] = {
    "approved": "approve",
    "challenged": "challenge",
    "reviewed": "review",
    "declined": "decline",
}
OUTCOME_WORDS = {outcome: word for word, outcome in ONLY.items()}


class WindowSource(NamedTuple):
    """The flow or the stream whose events a window counts."""

    name: str | None
    """None for the window's own flow."""
    reader: FeatureReader
    has_labels: bool = True
    protected: Collection[str] = ()
    """Another source's protected attributes, and its features that are made from them."""


class WindowReader:
    """Reads the windows of one flow. `source_of` looks up what a window's `from` names."""

    def __init__(self, own: FeatureReader, source_of: Callable[[Setting], WindowSource]) -> None:
        self._own = own
        self._source_of = source_of
        self._series: dict[str, Series] = {}
        self.protected: set[str] = set()
        """The windows that are made from another source's protected attributes."""

    def read(self, name: str, setting: Setting) -> tuple[Window, Variable]:
        setting.only(*KEYS)
        if "time" not in self._own.fields:
            setting.fail("a window needs the flow's time role")
        source = WindowSource(None, self._own)
        if setting["from"] and (named := self._source_of(setting["from"])).name:
            source = named
        aggregate = AGGREGATES[setting["agg"].choice(AGGREGATES)]
        only = setting["only"].choice(["good", *ONLY]) if setting["only"] else None
        _check_combination(setting, aggregate, only, source)
        series = self._read_series(setting, aggregate, source, ONLY.get(only or ""))
        window = self._with_span(
            Window(name, series, aggregate.name, 0, 0, only == "good"), setting
        )
        if window.step_us:
            _check_coarse(setting["coarse"], window)
        logged = {*series.by, series.of, *(series.where.names if series.where else ())}
        if series.coarse and window.uses_labels and (changing := logged & self._own.from_tables):
            setting["coarse"].fail(
                "a late label must find its event as it was counted, but "
                f"{min(map(str, changing))} comes from a table, which can change"
            )
        if not logged.isdisjoint(source.protected):
            self.protected.add(name)
        maturity = series.maturity_us if window.uses_labels else ""
        spans: list[object] = [window.window_us, window.delay_us, window.only_good, maturity]
        if isinstance(window.zone, str):
            spans += [window.period, self._own.variables[window.zone].definition]
        elif window.period:
            spans += [window.period, window.zone]
        if source.name and aggregate.uses_own_value:
            spans.append(self._own.variables[str(series.of)].definition)
        definition = stable_hash("window", series.id, aggregate.name, *spans)
        return window, Variable(aggregate.gives, _describe(window, source.reader.noun), definition)

    def _with_span(self, window: Window, setting: Setting) -> Window:
        text = setting["window"].text()
        period: Period | None = next((own for own in LONGEST_US if own == text), None)
        if period and setting["delay"]:
            setting["delay"].fail(f"a window over the calendar's {period} takes no delay")
        if period:
            zone = self._read_zone(setting["zone"])
            return replace(window, window_us=LONGEST_US[period], period=period, zone=zone)
        if text.isalpha():
            setting["window"].fail(f"'{text}' is not day, week, month or a duration such as 1h")
        if setting["zone"]:
            setting["zone"].fail("only a window of day, week or month has a zone")
        window_us = setting["window"].duration(None, least="1s", most="400d")
        delay_us = setting["delay"].duration("0s", most="400d")
        return replace(window, window_us=window_us, delay_us=delay_us)

    def _read_zone(self, setting: Setting) -> tzinfo | str:
        if not setting:
            return self._own.project.zone
        text, variables = setting.text(), self._own.variables
        if text not in variables:
            problem = f"'{text}' is neither a field nor a time zone like Europe/Berlin"
            return zone_named(text) or setting.fail(problem + suggest(text, variables))
        if variables[text].kind is not Kind.TEXT:
            setting.fail(f"'{text}' is {variables[text].kind.value}, and a zone's name is text")
        return self._own.early_name(setting)

    def _read_series(
        self, setting: Setting, aggregate: Aggregate, source: WindowSource, only: Outcome | None
    ) -> Series:
        logged, own = source.reader, self._own
        keys = self._read_keys(setting, source)
        by, key = tuple(keys), tuple(keys.values())
        of = _read_of(setting, aggregate, logged)
        if source.name and aggregate.uses_own_value:
            self._check_alike(setting["of"], source, str(of), str(of), aggregate.name)
        where = logged.early_condition(setting["where"]) if setting["where"] else None
        parts = [
            *(logged.variables[name].definition for name in by),
            f"of {logged.variables[of].definition if of else ''}",
            f"where {logged.definition_of(where) if where else ''}",
        ]
        is_net = setting["net"].flag()
        series = Series(
            "", by, of, where, key, logged.labelling.maturity_us, source.name, only, is_net
        )
        if series.is_joined or series.is_deferred:
            read_by = (own.variables[name].definition for name in key)
            parts += [f"from {source.name}", *read_by, f"only {only}", f"net {is_net}"]
        if series.is_deferred:
            series = replace(series, maturity_us=0)
        if setting["coarse"]:
            coarse = _read_coarse(setting["coarse"], series)
            series = replace(series, coarse=coarse)
            parts.append(f"coarse {coarse.after_us} {coarse.step_us}")
        series = replace(series, id=stable_hash(*parts))
        return self._series.setdefault(series.id, series)

    def _read_keys(self, setting: Setting, source: WindowSource) -> dict[str, str]:
        """For each entity that the log is kept by, the variable that it is read with."""
        by = [source.reader.early_name(item) for item in setting["by"]]
        if not by:
            setting["by"].fail("name the entity that the window is kept for")
        for name in by:
            if not (kind := source.reader.variables[name].kind).is_text:
                setting["by"].fail(f"'{name}' is {kind.value}, not an entity")
        key = [item.choice(self._own.variables) for item in setting["key"]] or by
        if len(key) != len(by):
            setting["key"].fail(f"it needs {len(by)} name(s), one for each in 'by'")
        for logged, own in zip(by, key, strict=True):
            self._check_alike(setting["key"] or setting["by"], source, logged, own, None)
        return dict(sorted(zip(by, key, strict=True)))

    def _check_alike(
        self, setting: Setting, source: WindowSource, logged: str, own: str, aggregate: str | None
    ) -> None:
        """Refuses a variable of this flow that could never equal the source's."""
        if own not in self._own.variables and aggregate:
            setting.fail(f"{aggregate} compares with this flow's own '{own}', and it has none")
        if own not in self._own.variables:
            setting.fail(f"this flow has no '{own}'; name its own role for that with key: ROLE")
        if self._own.is_late(own):
            setting.fail(f"'{own}' depends on a window, evidence or a named list")
        theirs, ours = source.reader.variables[logged].kind, self._own.variables[own].kind
        whose = f" of {source.name}" if source.name else ""
        if theirs is not ours:
            setting.fail(
                f"'{logged}'{whose} is {theirs.value} and '{own}' here is {ours.value}, so they "
                "could never match; give both the same type, and hash both or neither"
            )
        codes = {calling_code_of(reader.fields) for reader in (source.reader, self._own)}
        if ours is Kind.PHONE and len(codes) > 1:
            setting.fail(f"the calling_code{whose} is another, so one phone could have two hashes")


def _read_of(setting: Setting, aggregate: Aggregate, logged: FeatureReader) -> str | None:
    if aggregate.of:
        of = logged.early_name(setting["of"])
        kind = logged.variables[of].kind
        if aggregate.of == "number" and kind not in (Kind.NUMBER, Kind.TRUTH):
            setting["of"].fail(f"{aggregate.name} needs a number, but '{of}' is {kind.value}")
        return of
    if setting["of"]:
        setting["of"].fail(f"{aggregate.name} does not take 'of'")
    # Where every event has an amount, counts can share the log of the amounts.
    return "amount" if "amount" in logged.fields and logged.fields["amount"].required else None


def _read_coarse(setting: Setting, series: Series) -> CoarseTail:
    setting.only("after", "step")
    if series.source or series.is_deferred:
        setting.fail("it does not go with 'from', 'net' or an outcome in 'only'")
    after_us = setting["after"].duration(None, least="1s", most="400d")
    return CoarseTail(after_us, setting["step"].duration(None, least="1s", most="7d"))


def _check_coarse(setting: Setting, window: Window) -> None:
    """Refuses a window that reaches into a coarse tail, and that would need single events there."""
    assert window.series.coarse
    if window.period:
        setting.fail(f"a calendar's {window.period} does not begin at a step; use a duration")
    if not window.can_be_coarse:
        served = (
            f"with only: good, {', '.join(COARSE_GOOD)}" if window.only_good else ", ".join(COARSE)
        )
        setting.fail(
            f"{window.aggregate} needs single events, so its window and delay must fit in 'after'. "
            f"A coarse tail serves {served}"
        )
    if window.step_us > window.window_us:
        setting["step"].fail("it is longer than the window")
    maturity_us = window.series.maturity_us if window.uses_labels else None
    for name, span_us in (("the delay", window.delay_us), ("label_maturity", maturity_us or 0)):
        if span_us > window.series.coarse.after_us:
            setting["after"].fail(f"it must be at least {name}, {format_duration(span_us)}")


def _check_combination(
    setting: Setting, aggregate: Aggregate, only: str | None, source: WindowSource
) -> None:
    measures = ", ".join(own.name for own in AGGREGATES.values() if own.allows_only_good)
    is_net = setting["net"].flag()
    if only == "good" and not aggregate.allows_only_good:
        setting["only"].fail(f"it goes with {measures}")
    if is_net and not aggregate.allows_only_good:
        setting["net"].fail(f"it goes with {measures}")
    uses_labels = only == "good" or aggregate.uses_labels
    if uses_labels and not source.has_labels:
        setting["from"].fail("a stream's events have no labels")
    if is_net or only in ONLY:
        asked = setting["only" if only in ONLY else "net"]
        if uses_labels:
            asked.fail("it does not go with a window over labels")
        if source.name:
            asked.fail("it goes with the flow's own events, and not with 'from'")


def _describe(window: Window, noun: str) -> str:
    """The window in words."""
    series = window.series
    which = "known-good " if window.only_good else ""
    which += f"{OUTCOME_WORDS[series.only]} " if series.only else ""
    events = f"the {' and '.join(series.key)}'s {which}{noun}"
    if series.key != series.by and not series.source:
        events += f" as the {' and '.join(series.by)}"
    if series.where:
        events += f" with {series.where.text}"
    if window.period:
        events += " today" if window.period == "day" else f" this {window.period}"
    else:
        events += f" in {format_duration(window.window_us)}"
    if window.delay_us:
        events += f", up to {format_duration(window.delay_us)} ago"
    if series.is_net:
        events += ", less refunds"
    return AGGREGATES[window.aggregate].description.format(events=events, of=series.of)
