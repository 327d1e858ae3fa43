"""Computes the features that are not windows: converted amounts, look-ups and derived values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from riskstream.core.columns import Column, Numbers, is_missing
from riskstream.core.expressions.list_tests import LISTED
from riskstream.core.project import model
from riskstream.core.project.model import Field, Flow, Project
from riskstream.core.readers.events import AS_SENT, FAILED, Events
from riskstream.core.records import Fault
from riskstream.feature_store.tables import TableRows


@dataclass
class Enricher:
    """Adds a flow's features to its events, in two steps: before the windows, and after them."""

    project: Project
    flow: Flow
    tables: Mapping[str, TableRows]

    def before_windows(self, events: Events) -> tuple[Events, dict[int, Fault]]:
        """The events with all that windows may use, and a fault for each with no exchange rate."""
        columns: dict[str, Column] = dict(events.columns)
        times_us = columns.get("time", np.full(len(events), np.inf))
        faults = self._convert_amount(columns, times_us) if self.flow.converts_amount else {}
        for name, feature in self.flow.features.items():
            if isinstance(feature, model.SpecialCodeFeature):
                _take_out_codes(columns, self.flow.fields[feature.field], name)
            elif isinstance(feature, model.LookupFeature):
                table = self.tables[feature.table]
                columns[name] = table.join(columns[feature.key], times_us, feature.column)
            elif isinstance(feature, model.DerivedFeature) and not feature.after_windows:
                _derive(columns, feature, len(events))
        return events.with_columns(columns), faults

    def after_windows(self, events: Events, windows: Mapping[str, Numbers]) -> Events:
        """The events with their windows, and all that depends on those or on evidence."""
        columns: dict[str, Column] = {**events.columns, **windows}
        for name, feature in self.flow.features.items():
            if isinstance(feature, model.EvidenceFeature) and name not in columns:
                is_text = self.flow.variables[name].kind.is_text
                columns[name] = np.full(len(events), None if is_text else np.nan)
            elif isinstance(feature, model.DerivedFeature) and feature.after_windows:
                _derive(columns, feature, len(events))
        return events.with_columns(columns)

    def _convert_amount(self, columns: dict[str, Column], times_us: Numbers) -> dict[int, Fault]:
        """Converts the amounts in place, and returns a fault for each row that has no rate."""
        home, rates = self.project.currency, self.project.rates
        codes = columns["currency"]
        if isinstance(rates, str):
            rate = self.tables[rates].join(codes, times_us, "rate")
        else:
            rate = np.array([rates.get(code) for code in codes], np.float64)
        rate = np.where((codes == home) | (codes == None), 1, rate)  # noqa: E711
        unknown = ~(rate > 0) & ~np.isnan(columns["amount"])
        columns[AS_SENT + "amount"] = columns["amount"]
        converted = np.round(columns["amount"] * rate, 6)
        columns["amount"] = np.where(rate == 1, columns["amount"], converted)
        path = self.flow.fields["currency"].origins[0].path
        hint = f"the table '{rates}'" if isinstance(rates, str) else "'rates'"
        faults = {}
        for row in np.flatnonzero(unknown).tolist():
            problem = f"no rate from {codes[row][:8]!r} to {home} at the event's time"
            faults[row] = Fault("no_rate", path, f"{path}: {problem}; add one to {hint}")
        return faults


def _derive(columns: dict[str, Column], feature: model.DerivedFeature, size: int) -> None:
    for lookup in feature.expression.lookups:  # The audit record gives these same matches.
        columns[LISTED + lookup.text] = lookup.matches(columns, size)
    columns[feature.name], run = feature.expression.run(columns, size)
    if feature.expression.plugins:
        columns[FAILED + feature.name] = run.failure_texts()


def _take_out_codes(columns: dict[str, Column], field: Field, name: str) -> None:
    """Moves a field's special codes to the feature `name`, and leaves missing values behind."""
    sent = columns.setdefault(AS_SENT + field.name, columns[field.name])
    columns[name] = np.full(len(sent), None)
    for code, meaning in field.special:
        columns[name][sent == code] = meaning
    columns[field.name] = np.where(is_missing(columns[name]), sent, np.nan)


def tables_of(project: Project, flow: Flow) -> list[str]:
    """The names of the tables that a flow reads."""
    names = {f.table for f in flow.features.values() if isinstance(f, model.LookupFeature)}
    if flow.converts_amount and isinstance(project.rates, str):
        names.add(project.rates)
    return sorted(names)
