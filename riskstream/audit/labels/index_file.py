"""Opening the label index's SQLite file, and taking over one of the first format."""

import sqlite3
from contextlib import closing
from hashlib import blake2b
from pathlib import Path

from filelock import FileLock

from riskstream.audit.labels.slices import SLICE_SQL, SLICES

_BUSY_S = 30


def open_index(archive_name: str, folder: Path) -> sqlite3.Connection:
    which = blake2b(archive_name.encode(), digest_size=4).hexdigest()
    first, file = (folder / f"label-index-v{number}-{which}.sqlite" for number in (1, 2))
    with FileLock(folder / "labels.lock"):
        if first.exists() and not file.exists():
            _convert(first, file)
        # No erasure would reach it any more. A process that has it open can go on with it.
        for left in folder.glob(f"{first.name}*"):
            left.unlink(missing_ok=True)
        db = sqlite3.connect(file, timeout=_BUSY_S, check_same_thread=False)
        _create_tables(db)
    return db


def _create_tables(db: sqlite3.Connection) -> None:
    db.executescript(Path(__file__).with_name("index.sql").read_text().format(slice=SLICE_SQL))


def _convert(first: Path, file: Path) -> None:
    """Copies the index, as an earlier release must never open one that lacks some slices."""
    draft = file.with_suffix(".draft")
    for left in draft.parent.glob(f"{draft.name}*"):
        left.unlink()
    with closing(sqlite3.connect(draft)) as db:
        with closing(sqlite3.connect(first, timeout=_BUSY_S)) as source:
            source.backup(db)
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'files'").fetchone():
            db.execute("ALTER TABLE files ADD COLUMN lacking INTEGER DEFAULT 0")
        _create_tables(db)
        with db:
            statement = (
                "INSERT INTO progress (slice, day) SELECT ?, coalesce(max(day), '') FROM files"
            )
            db.executemany(statement, [(number,) for number in range(SLICES)])
    draft.rename(file)
