"""Reads the project's files exactly as they are on disk, and replaces one of them safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from stat import S_IMODE

from riskstream.core.errors import InputError
from riskstream.core.project.loader import parse_project
from riskstream.core.project.model import FILE_NAME, Project
from riskstream.core.project.settings import Setting
from riskstream.core.project.versions import fingerprint
from riskstream.core.runtime.atomic import atomic_write

_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


class BrokenProjectError(InputError):
    """The project's files on disk, as against a draft of them, cannot be used."""


@dataclass(frozen=True)
class ProjectFiles:
    """The project file's text, and the project that it and its list files describe."""

    project: Project
    text: str
    """The project file, with its own line ends."""

    @classmethod
    def read(cls, folder: Path) -> "ProjectFiles":
        try:
            text = read_exactly(folder / FILE_NAME)
            return cls(parse_project(text, folder), text)
        except InputError as error:
            raise BrokenProjectError(str(error)) from None

    @cached_property
    def root(self) -> Setting:
        return Setting.parse(self.text, FILE_NAME)

    @property
    def file(self) -> Path:
        return self.project.folder / FILE_NAME

    def list_file(self, name: str) -> Path | None:
        """The file that holds a list's members, or None if they are in the project file."""
        entry = self.root["lists"][name]
        has_file = entry.is_mapping and entry["file"]
        return self.project.folder / entry["file"].text() if has_file else None

    def stamp(self, list_name: str = "") -> str:
        """A version mark for stale forms. It covers the file, decision tables and the named
        list.
        """
        members = sorted(self.project.lists.get(list_name, ()))
        flows = self.project.flows.values()
        tables = [sha256(file.read_bytes()).hexdigest() for f in flows for file in f.table_files]
        return fingerprint(self.project, [self.text, *members, *tables])


@dataclass(frozen=True)
class FileDraft:
    """One file's new text, and the project that results."""

    file: Path
    old: str
    new: str
    project: Project
    is_live: bool


def read_exactly(file: Path) -> str:
    """A file's text with its own line ends, and without a byte order mark."""
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {file.name}: {error.strerror}") from None


def is_writable(file: Path) -> bool:
    """Whether the file can be replaced, which also takes the right to write in its folder."""
    return all(os.access(path, os.W_OK) for path in (file, file.resolve().parent))


@contextmanager
def replacing(draft: FileDraft) -> Iterator[None]:
    """Replaces a file with its draft if the block succeeds, keeping its mode, owner and BOM.

    The new text is on disk before the block runs, and takes the file's place after it.
    """
    file = draft.file.resolve()
    if not is_writable(file):
        raise InputError(
            f"{draft.file.name} is read-only for the server, so nothing was changed; make the "
            "change where the file is deployed from, or let the server write to its folder"
        )
    try:
        bom = _BOM if file.read_bytes().startswith(_BOM.encode()) else ""
        old = file.stat()
        with atomic_write(file, mode=0o600) as stream:
            stream.write((bom + draft.new).encode())
            stream.flush()
            os.fsync(stream.fileno())
            os.fchmod(stream.fileno(), S_IMODE(old.st_mode))
            with suppress(PermissionError):
                os.fchown(stream.fileno(), old.st_uid, old.st_gid)
            yield
            if read_exactly(file) != draft.old:  # An editor takes no lock.
                raise InputError(f"{file.name} has just been changed by someone else; look again")
    except OSError as error:
        raise InputError(f"cannot write {draft.file.name}: {error.strerror}") from None
