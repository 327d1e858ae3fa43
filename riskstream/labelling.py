"""Carrying labels and declines from the archive into the windows.

The archive is where a label meets its event, whether it comes months late or first. Each time
an event gets news, all that is known about it is written again, so repeats and order do no harm.
"""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from riskstream.archive.index import Case, LabelIndex
from riskstream.archive.rows import as_archived
from riskstream.archive.store import Archive
from riskstream.errors import ServiceError
from riskstream.feature_store.enrich import Enricher
from riskstream.feature_store.online import OnlineWindows
from riskstream.keyspace import Keyspace
from riskstream.project.model import Flow, Project, private_folder
from riskstream.readers.events import Events
from riskstream.readers.label_reports import versions_of_reports
from riskstream.readers.labels import BAD, Versions
from riskstream.readers.mapping import Document, map_fields

log = logging.getLogger(__name__)
_LEASE_MS = 20_000
_CASES_AT_ONCE = 20_000


class LabelJoiner:
    """One worker at a time does this, under a lease in Redis."""

    def __init__(
        self, project: Project, keyspace: Keyspace, enrichers: Mapping[str, Enricher]
    ) -> None:
        self._project, self._keyspace, self._enrichers = project, keyspace, enrichers
        self._archive = Archive(project.archive)
        self._index = LabelIndex(self._archive, private_folder(project.folder))
        self._lease, self._owner = keyspace.key("label-lease"), uuid.uuid4().bytes

    async def catch_up(self) -> None:
        if not await self._hold_lease():
            return
        for kind, name in await asyncio.to_thread(self._index.new_files):
            try:
                await asyncio.to_thread(self._index.add, kind, name)
            except ServiceError as error:  # One damaged file must not keep out all later labels.
                log.warning("labels: %s", error)
            if not await self._hold_lease():
                return
        while cases := await asyncio.to_thread(self._index.pending, _CASES_AT_ONCE):
            for flow in self._project.flows.values():
                if flow.windows and (own := [case for case in cases if case.flow == flow.name]):
                    await self._apply(flow, own)
            await asyncio.to_thread(self._index.settle, cases)
            if not await self._hold_lease():
                return

    async def release(self) -> None:
        if await self._keyspace.command("GET", self._lease) == self._owner:
            await self._keyspace.command("DEL", self._lease)

    async def _hold_lease(self) -> bool:
        command = self._keyspace.command
        await command("SET", self._lease, self._owner, "NX", "PX", _LEASE_MS)
        if await command("GET", self._lease) != self._owner:
            return False
        return bool(await command("PEXPIRE", self._lease, _LEASE_MS))

    async def _apply(self, flow: Flow, cases: Sequence[Case]) -> None:
        times_us = np.array([case.time_us for case in cases], np.float64)
        labels = [label for case in cases for label in case.labels]
        rows = (row for row, case in enumerate(cases) for _ in case.labels)
        versions = Versions.concatenate(
            [
                Versions.declines(np.flatnonzero([case.declined for case in cases]), times_us),
                versions_of_reports(flow.labelling, labels, rows, times_us),
            ]
        )
        marks = versions.marks(times_us, flow.labelling.maturity_us)
        # An event that was once called bad may have marks to take back.
        changed = np.union1d(marks.event, versions.event[versions.state == BAD])
        if len(changed):
            events = await asyncio.to_thread(self._read_events, flow, [cases[n] for n in changed])
            events, _ = self._enrichers[flow.name].before_windows(events)
            windows = OnlineWindows(self._keyspace, flow)
            await windows.set_marks(events, marks.of_events(changed, len(cases)))

    def _read_events(self, flow: Flow, cases: Sequence[Case]) -> Events:
        by_file = defaultdict(list)
        for case in cases:
            by_file[case.file].append(case.key)
        found: dict[int, tuple[str, Document]] = {}
        for file, keys in by_file.items():
            try:
                rows = self._archive.read(file, ("key", "event_id", "event"), key=keys)
            except ServiceError:
                if file in self._archive.files("backfill") + self._archive.files("audit"):
                    raise
                continue  # It was deleted, as old files may be.
            found |= {key: (event_id, msgspec.json.decode(event)) for key, event_id, event in rows}
        ids, documents = zip(*(found.get(case.key, ("", {})) for case in cases), strict=True)
        mapped = map_fields(documents, as_archived(flow).fields.values(), self._project)
        return Events(list(ids), mapped.columns)
