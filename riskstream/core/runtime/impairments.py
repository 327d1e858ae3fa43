"""What is wrong with this process right now: the one list behind its metric, alert and banner.

Whatever finds that protection or records are impaired says so here, and clears it when it ends:

    IMPAIRMENTS.report("archive_unwritable", "audit", f"the archive cannot be written: {error}")
    IMPAIRMENTS.clear("archive_unwritable", "audit")

Each impairment is then logged, counted in `riskstream_impaired`, listed by `/readyz`, and sent with
the process's heartbeat to every page of the console.
"""

import logging
import math
import threading
import time
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from riskstream.core.privacy import scrub
from riskstream.core.records import Severity

log = logging.getLogger(__name__)
_MAX_TEXT = 500
ImpairmentKind = Literal[
    "redis_down", "redis_fallback", "redis_data_lost", "redis_tags_differ",
    "triton_fallback", "neighbours_unusable", "kafka_down",
    "kafka_token_failing", "permission_missing", "topic_unsafe",
    "stalled", "no_worker", "flow_not_read", "task_failing",
    "no_archiver", "archiver_down", "archive_unwritable", "archive_incomplete",
    "retention_near", "retention_unknown", "records_lost",
    "reload_refused", "projects_differ", "model_refused", "window_filling", "function_failing",
    "wrong_card_key", "card_key_unchecked", "stale_hashes",
    "stream_lagging", "list_stale", "list_lost", "list_old_key", "list_unmatchable",
    "graph_lost", "tests_failing",
    "guardrail_unwatched",
    "source_failing", "source_capped", "source_without_redis",
    "webhook_failing", "webhook_lagging", "webhook_gave_up",
    "behind", "future_dates", "dates_in_1970",
    "drift_unwatched", "retraining_failed", "labels_unreadable", "labels_held", "share_missing",
]  # fmt: skip
"""Each has its row in the runbook, docs/operate/alerts.md."""


class Impairment(Struct, frozen=True):
    """One way in which a process is not doing its whole job.

    `kind` and `subject` become metric labels, so they never hold an event's text. The subject is a
    flow, a topic or a task, or empty. `text` gives the operator the cause and what to do.
    """

    kind: str
    subject: str
    severity: Severity
    text: str
    since_s: float


class Impairments:
    """A process's present impairments. Any thread may report one."""

    def __init__(self) -> None:
        self._present: dict[tuple[str, str], tuple[Impairment, float]] = {}
        """By kind and subject, each with the time at which it ends by itself."""
        self._lock = threading.RLock()

    def report(
        self,
        kind: ImpairmentKind,
        subject: str,
        text: str,
        severity: Severity = "critical",
        for_s: float = math.inf,
    ) -> None:
        """Begins an impairment, or renews its text. Only its beginning is logged.

        It lasts until it is cleared, or for `for_s` seconds.
        """
        text = scrub(text)[:_MAX_TEXT]
        with self._lock:
            earlier = self._present.get((kind, subject))
            since_s = earlier[0].since_s if earlier else time.time()
            impairment = Impairment(kind, subject, severity, text, since_s)
            self._present[kind, subject] = impairment, time.monotonic() + for_s
        if not earlier:
            log.warning("%s: %s", subject or kind, text)

    def clear(self, kind: str, subject: str) -> None:
        """Ends an impairment, if there is one."""
        with self._lock:
            ended = self._present.pop((kind, subject), None)
        if ended:
            lasted_s = time.time() - ended[0].since_s
            log.info("%s: %s ended after %.0f s", subject or "process", kind, lasted_s)

    def replace(
        self, kind: ImpairmentKind, texts: Mapping[str, str], severity: Severity = "critical"
    ) -> None:
        """Makes these, by subject, the only impairments of their kind. For a periodic check."""
        with self._lock:
            for own_kind, subject in list(self._present):
                if own_kind == kind and subject not in texts:
                    self.clear(kind, subject)
            for subject, text in texts.items():
                self.report(kind, subject, text, severity)

    def current(self) -> list[Impairment]:
        """The present impairments, the oldest first."""
        with self._lock:
            for key, (_, ends_at) in list(self._present.items()):
                if ends_at < time.monotonic():
                    self.clear(*key)
            return [impairment for impairment, _ in self._present.values()]


IMPAIRMENTS = Impairments()
"""One for the process, like its metrics."""
