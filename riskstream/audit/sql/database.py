"""Running SQL on a project's views, and saving the views as a database for other tools."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper

from riskstream.audit.archive.store import Archive
from riskstream.audit.sql.views import flow_view, literal, shared_views
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Project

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
                rows = result.to_arrow_reader(_BATCH_ROWS)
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
    try:
        with closing(duckdb.connect(file, config=_SETTINGS)) as db:
            db.begin()
            _create_views(db, project, storage.root)
            db.commit()
    except duckdb.Error as error:
        raise _failure(archive, error) from None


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
    for flow in project.flows.values():
        db.execute(flow_view(flow, shared))


def _failure(archive: Archive, error: Exception) -> RiskstreamError:
    is_archive = archive.storage.root in str(error)
    hint = (
        "; if a file was being packed or pruned, try again, and else run: riskstream audit verify"
    )
    return RiskstreamError(f"DuckDB: {error}{hint * is_archive}")
