"""Every Prometheus metric of a process. No label may hold an event's text or a key."""

from collections.abc import Iterator

from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from riskstream.core.runtime import background_lag
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.decisions.monitoring.series import Histogram, LabelValues, MetricFamily

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SHORT_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10)

DECISIONS = MetricFamily(
    "decisions_total", "Decisions, less repeats.", "flow", "outcome", "tier", "via"
)
REPEATS = MetricFamily("repeats_total", "Deliveries of an event that had been decided.", "flow")
DEADLINE_MISSES = MetricFamily("deadline_misses_total", "Decisions that were late.", "flow")
UNRECORDED = MetricFamily("unrecorded_total", "Decisions that Redis did not confirm.", "flow")
FALLBACKS = MetricFamily(
    "fallbacks_total", "Decisions made without Triton or Redis.", "flow", "cause"
)
MEMBER_MISSES = MetricFamily(
    "member_misses_total", "Decisions made without an ensemble's member.", "flow", "member"
)
FUNCTION_ERRORS = MetricFamily(
    "function_errors_total", "Decisions for which a plugin's function failed.", "flow"
)
DEAD_LETTERS = MetricFamily(
    "dead_letters_total", "Messages that could not be used.", "flow", "code"
)
SKIPPED = MetricFamily("skipped_total", "Messages that the flow does not accept.", "flow")
LAG = MetricFamily(
    "lag_messages", "Messages yet to be handled in this process's partitions.", "topic"
)
STALLED = MetricFamily("stalled", "1 while the topic's consumer makes no progress.", "topic")
IMPAIRED = MetricFamily(
    "impaired", "1 while protection or records are impaired.", "kind", "subject", "severity"
)
BACKGROUND_LAG = MetricFamily(
    "background_lag_seconds", "How far behind archiving, labels, drift and retraining are.", "work"
)
SHARED_WORK = MetricFamily(
    "shared_work_records_total", "Records that this process read for drift or labels.", "work"
)
LABEL_SLICES = MetricFamily("label_slices", "The slices of the labels that this process joins.")
MODELS = MetricFamily(
    "model_info", "The models that this process scores with.", "flow", "model", "stage"
)
DRIFT_ALERTS = MetricFamily(
    "drift_alerts_open", "Open episodes of drift.", "flow", "kind", "severity"
)
DRIFT_CHECKED = MetricFamily("drift_checked_timestamp_seconds", "When drift was last checked.")
HTTP_REQUESTS = MetricFamily(
    "http_requests_total", "Requests that were answered.", "route", "status"
)
DECISION_SECONDS = Histogram(
    "decision_seconds",
    "From the broker's timestamp, or the request's arrival, to the decision.",
    (*_SHORT_S, 30, 60, 300),
    "flow",
    "via",
)
STAGE_SECONDS = Histogram(
    "stage_seconds", "A batch's time in each stage.", (0.00025, 0.0005, *_SHORT_S), "flow", "stage"
)
HTTP_SECONDS = Histogram("http_request_seconds", "The time to answer a request.", _SHORT_S, "route")

FAMILIES = [own for own in list(globals().values()) if isinstance(own, MetricFamily)]
HISTOGRAMS = (DECISION_SECONDS, STAGE_SECONDS, HTTP_SECONDS)
MetricValues = dict[str, list[tuple[LabelValues, float]]]
"""The counters and gauges of a process, by name."""
_child_values: MetricValues = {}


def current_values() -> MetricValues:
    """This process's counters and gauges, as a child process reports them to its parent."""
    _measure_health()
    return {family.name: list(family.items()) for family in FAMILIES if family}


def _measure_health() -> None:
    lags_s = background_lag.BACKGROUND_LAG.measure()  # First, since it may report an impairment.
    BACKGROUND_LAG.clear()
    BACKGROUND_LAG.update({(work,): lag_s for work, lag_s in lags_s.items()})
    IMPAIRED.clear()
    IMPAIRED.update({(own.kind, own.subject, own.severity): 1 for own in IMPAIRMENTS.current()})


def child_values() -> MetricValues:
    return dict(_child_values)


def set_child_values(reported: MetricValues) -> None:
    """Keeps a child process's latest report, which is added to this process's own values."""
    _child_values.clear()
    _child_values.update(reported)


def absorb_child_counters() -> None:
    """Takes over the counts of a child that has ended, since a counter must never fall."""
    for family in FAMILIES:
        for labels, value in _child_values.get(family.name, ()) if family.is_counter else ():
            family[labels] += value
    _child_values.clear()


class _ProcessCollector(Collector):
    """The library's standard metrics, followed by this process's and its child's."""

    def collect(self) -> Iterator[Metric]:
        yield from REGISTRY.collect()
        yield from (family.metric(dict(_child_values.get(family.name, ()))) for family in FAMILIES)
        yield from (histogram.metric() for histogram in HISTOGRAMS)


def exposition() -> bytes:
    _measure_health()
    return generate_latest(_ProcessCollector())
