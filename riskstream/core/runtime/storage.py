"""Files in a local folder or an object store. Each appears whole or not at all."""

import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from riskstream.core.errors import InputError, RiskstreamError, ServiceError
from riskstream.core.privacy import without_password
from riskstream.core.runtime.atomic import DRAFT_SUFFIX, atomic_write

_CLAIM_LIFE_S = 60


class BusyError(RiskstreamError):
    """Another process holds the lock."""


class Storage:
    """A folder of files, on a local disk or in an object store such as S3."""

    def __init__(self, location: str, title: str, inner: str) -> None:
        """`location` is a folder, or a URL such as s3://bucket/prefix.

        Paths start at its subfolder `inner`. `title` names it in errors.
        """
        self.name = without_password(location) if "://" in location else location
        self._title = title
        try:
            self.file_system, root = (
                fs.FileSystem.from_uri(location)
                if "://" in location
                else (fs.LocalFileSystem(), str(Path(location).resolve()))
            )
        except (pa.ArrowException, OSError):
            raise InputError(f"{title} at {self.name} cannot be opened") from None
        self.root = f"{root.rstrip('/')}/{inner}"
        self.is_local = isinstance(self.file_system, fs.LocalFileSystem)

    def write(self, path: str, content: bytes) -> None:
        with self._errors():
            if self.is_local:
                file = Path(self.root, path)
                file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(file) as stream:
                    stream.write(content)
            else:
                with self.file_system.open_output_stream(f"{self.root}/{path}", None) as stream:
                    stream.write(content)

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        with (
            self._errors(path),
            suppress(FileNotFoundError),
            self.file_system.open_input_stream(f"{self.root}/{path}", None) as stream,
        ):
            return bytes(stream.read())
        return None

    def has(self, path: str) -> bool:
        with self._errors(path):
            return bool(self.file_system.get_file_info(f"{self.root}/{path}").is_file)

    @contextmanager
    def opened(self, path: str) -> Iterator[pa.NativeFile]:
        with self._errors(path), self.file_system.open_input_file(f"{self.root}/{path}") as file:
            yield file

    def entries(self, folder: str = "") -> list[fs.FileInfo]:
        selector = fs.FileSelector(f"{self.root}/{folder}".rstrip("/"), allow_not_found=True)
        with self._errors():
            return list(self.file_system.get_file_info(selector))

    def names(self, folder: str) -> list[str]:
        """The names in a folder, less hidden ones. On a local disk, no file's details are read."""
        names: list[str] = []
        with self._errors(), suppress(FileNotFoundError):
            if self.is_local:
                names = os.listdir(f"{self.root}/{folder}")  # noqa: PTH208
            else:
                names = [entry.base_name for entry in self.entries(folder)]
        return [name for name in names if not name.startswith(".")]

    def delete(self, path: str) -> None:
        """Deletes a file. It is no error if it has already gone."""
        with self._errors(path), suppress(FileNotFoundError):
            self.file_system.delete_file(f"{self.root}/{path}")

    def tidy(self, folder: str) -> None:
        """Removes what killed writers left in a folder. A live writer fails, and tries again."""
        for entry in self.entries(folder):
            if entry.base_name.endswith(DRAFT_SUFFIX):
                self.delete(f"{folder}/{entry.base_name}")
        if self.is_local:
            with suppress(OSError):  # Only an empty one goes.
                Path(self.root, folder).rmdir()

    def lock(self, name: str, wait_s: float) -> AbstractContextManager[None]:
        """A lock against every other process, on any machine. A crash releases it."""
        return self._flock(name, wait_s) if self.is_local else self._claim(name, wait_s)

    @contextmanager
    def _flock(self, name: str, wait_s: float) -> Iterator[None]:
        lock = FileLock(Path(self.root, f".{name}.lock"), wait_s)
        with self._errors():
            Path(self.root).mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise self._busy(name) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _claim(self, name: str, wait_s: float) -> Iterator[None]:
        """A lock on an object store, which has none of its own.

        It writes a claim, and then looks for others. Of two claimants, at least one sees both.
        """
        folder = f".{name}.lock"
        own = uuid.uuid4().hex
        deadline = time.monotonic() + wait_s
        path = f"{folder}/{own}"
        done = threading.Event()

        def renew() -> None:
            while not done.wait(_CLAIM_LIFE_S / 6):
                with suppress(ServiceError):
                    self.write(path, b"")

        def withdraw() -> None:
            with suppress(OSError, pa.ArrowException):  # It then runs out by itself.
                self.file_system.delete_file(f"{self.root}/{path}")

        while True:
            self.write(path, b"")
            # Both times are the store's own, so no machine's clock matters.
            written = {entry.base_name: entry.mtime_ns / 1e9 for entry in self.entries(folder)}
            now = written.pop(own)
            if all(now - then > _CLAIM_LIFE_S for then in written.values()):
                break
            withdraw()
            if time.monotonic() > deadline:
                raise self._busy(name)
            time.sleep(random.uniform(0.05, 0.5))
        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            withdraw()

    def _busy(self, name: str) -> BusyError:
        return BusyError(f"another process holds the {name} lock of {self._title} at {self.name}")

    @contextmanager
    def _errors(self, path: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            problem = f"{path}: {error}" if path else error
            raise ServiceError(self._title, self.name, problem) from None
