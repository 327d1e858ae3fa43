"""Keeping the rows of a large file on disk while it is worked on."""

import os
import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from riskstream.core.columns import Integers
from riskstream.core.errors import RiskstreamError

_ON_DISK = "/var/tmp"
"""Many systems keep /tmp in memory."""
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def spill_folder() -> str:
    """The folder for temporary files: `TMPDIR`, else /var/tmp, else the system's own."""
    if chosen := os.environ.get("TMPDIR"):
        return chosen
    return _ON_DISK if os.access(_ON_DISK, os.W_OK) else tempfile.gettempdir()


class Piles:
    """Numbered piles of Arrow tables, in one temporary file.

    The file has no name, so no other user can open it, and it is gone however the process ends.
    """

    def __init__(self) -> None:
        self._folder = spill_folder()
        with self._explaining():
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        self._closer = weakref.finalize(self, self._file.close)
        self._places: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))
        """By pile, where each of its tables begins and ends in the file."""

    def close(self) -> None:
        self._closer()

    @property
    def numbers(self) -> list[int]:
        """Those of the piles that have a table, in order."""
        return sorted(self._places)

    def add(self, pile: int, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
            writer.write_table(table)
        unwritten = memoryview(sink.getvalue())
        start = self._file.tell()
        with self._explaining():
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        self._places[pile].extend((start, self._file.tell()))

    def deal(self, table: pa.Table, piles: Integers) -> None:
        """Adds each row to its pile. The rows of one pile keep their order."""
        order = np.argsort(piles, kind="stable")
        dealt = table.take(order)
        numbers, starts, sizes = np.unique(piles[order], return_index=True, return_counts=True)
        for pile, start, size in np.column_stack([numbers, starts, sizes]).tolist():
            self.add(pile, dealt.slice(start, size))

    def tables(self, pile: int) -> Iterator[pa.Table]:
        """A pile's tables, in the order in which they were added."""
        places = self._places.get(pile, array("q"))
        for start, end in zip(places[::2], places[1::2], strict=True):
            with self._explaining():
                stored = os.pread(self._file.fileno(), end - start, start)
            yield pa.ipc.open_stream(stored, options=_READING).read_all()

    def whole(self, pile: int) -> pa.Table:
        """A pile as one table."""
        return pa.concat_tables(self.tables(pile)).combine_chunks()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RiskstreamError(
                f"cannot keep temporary files in {self._folder}: {error.strerror}; a large file "
                "is worked through on disk, so make room there, or set TMPDIR to another folder"
            ) from None
