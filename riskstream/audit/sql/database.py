"""Running SQL on a project's views, and saving the views as a database for other tools."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper

from riskstream.audit.archive.store import Archive
from riskstream.audit.sql.results import portable
from riskstream.audit.sql.views import flow_view, literal, quoted, shared_views
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.runtime.telemetry import warn

_BATCH_ROWS = 50_000
# Nothing is downloaded behind the user's back.
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}


class _ArchiveFiles(ArrowFSWrapper):  # type: ignore[misc]
    """An object store as DuckDB reads it: through the client and credentials that we write with."""

    protocol = "archive"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix("archive://")


@contextmanager
def run_query(project: Project, archive: Archive, query: str) -> Iterator[pa.RecordBatchReader]:
    """The rows of the query's last statement. Times and dates go by the project's time zone."""
    try:
        with TemporaryDirectory() as spill, closing(duckdb.connect(config=_SETTINGS)) as db:
            db.execute(f"SET temp_directory = {literal(spill)}")
            db.execute(f"SET TimeZone = {literal(str(project.zone))}")
            _create_views(db, project, _root_for(db, archive))
            try:
                if (result := db.sql(query)) is None:
                    raise InputError(
                        "the query's last statement gives no rows; end it with a SELECT"
                    )
                rows = portable(result).to_arrow_reader(_BATCH_ROWS)
            except (duckdb.ProgrammingError, duckdb.DataError) as error:
                if archive.storage.root in str(error):  # It is about a file, and not the query.
                    raise
                raise InputError(str(error)) from None
            yield rows
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise _failure(archive, error) from None


def save_views(project: Project, archive: Archive, file: Path) -> None:
    """Makes the views anew in a DuckDB file. Its other tables and views stay."""
    storage = archive.storage
    if not storage.is_local:
        raise InputError(
            f"the views of a saved database can only read a folder, and the archive is at "
            f"{archive.name}; copy or mount it, and name that folder with --archive"
        )
    _check_database(file)
    try:
        # DuckDB gives some relative names, like :memory:, a meaning of their own.
        with closing(duckdb.connect(file.absolute(), config=_SETTINGS)) as db:
            db.begin()
            _create_views(db, project, storage.root)
            db.commit()
    except duckdb.Error as error:
        if "Could not set lock" in str(error):
            problem = f"{file} is open in another program"
            raise RiskstreamError(f"{problem}; close it there, or choose another name") from None
        raise _failure(archive, error) from None


def _check_database(file: Path) -> None:
    """DuckDB would open a data file, such as a CSV, in memory, and so save nothing."""
    if not file.exists():
        return
    with file.open("rb") as stream:
        header = stream.read(12)
    if header[8:] != b"DUCK":
        raise InputError(f"{file} exists and is not a DuckDB database; choose another name")


def _root_for(db: duckdb.DuckDBPyConnection, archive: Archive) -> str:
    storage = archive.storage
    if storage.is_local:
        return storage.root
    db.register_filesystem(_ArchiveFiles(storage.file_system, skip_instance_cache=True))
    return f"archive://{storage.root}"


def _create_views(db: duckdb.DuckDBPyConnection, project: Project, root: str) -> None:
    if not project.flows:
        raise InputError("the project has no flow; add one with: riskstream init FLOW FILE")
    db.execute(shared_views(project, root))
    shared = [name for name, *_ in db.execute("DESCRIBE decisions").fetchall() if name != "record"]
    names = [name.casefold() for name in project.flows]
    for flow in project.flows.values():
        if names.count(flow.name.casefold()) == 1:
            db.execute(flow_view(flow, shared))
            continue
        db.execute(f"DROP VIEW IF EXISTS {quoted(flow.name + '_decisions')}")
        warn(f"{flow.name} has no view, as SQL ignores case and another flow has that name too")


def _failure(archive: Archive, error: Exception) -> RiskstreamError:
    is_archive = archive.storage.root in str(error)
    hint = (
        "; if a file was being packed or pruned, try again, and else run: riskstream audit verify"
    )
    return RiskstreamError(f"DuckDB: {error}{hint * is_archive}")
