"""Vintage curves: how each month's loans went bad, by months on book."""

from datetime import tzinfo

import numpy as np

from riskstream.audit.business.figures import Vintage
from riskstream.audit.business.periods import Periods
from riskstream.audit.business.resolved import ResolvedDecisions
from riskstream.core.readers.labels import BAD
from riskstream.core.times import DAY

MONTH_US = 365.25 / 12 * DAY
MOST_MONTHS = 120


def vintages(decisions: ResolvedDecisions, zone: tzinfo) -> list[Vintage]:
    """A curve for each month that has loans. It ends at the age of the month's last day."""
    months = Periods.of(decisions.times_us, "month", zone)
    loans = months.sums(decisions.is_let_through)
    labels = decisions.labelled
    bad = labels.take(
        np.flatnonzero((labels.state == BAD) & decisions.is_let_through[labels.event])
    )
    months_on_book = (bad.known_us - decisions.times_us[bad.event]) / MONTH_US
    found = []
    for place, name in enumerate(months.names):
        if count := int(loans[place]):
            age = min((decisions.as_of_us - months.ends_us[place]) // MONTH_US, MOST_MONTHS)
            own = np.sort(months_on_book[months.places[bad.event] == place])
            gone_bad = own.searchsorted(np.arange(1, age + 1), "right")
            found.append(Vintage(name, count, (gone_bad / count).tolist()))
    return found
