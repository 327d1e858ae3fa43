"""The checks of the archive and the model store."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from uuid import uuid4

from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.findings import Finding, failure
from riskstream.core.project.model import Flow, Project
from riskstream.core.runtime.atomic import DRAFT_SUFFIX
from riskstream.core.runtime.storage import Storage
from riskstream.decisions.checks.neighbours import UNUSABLE, neighbours_problems
from riskstream.inference.registry.store import ModelRegistry

_PROBE = b"riskstream doctor\n"
_LEAST_FREE_BYTES = 1 << 30


def check_archive(project: Project) -> Iterator[Finding]:
    yield _try_writing(project.archive, "the archive", "v1")


def check_models(project: Project) -> Iterator[Finding]:
    yield _try_writing(project.models, "the model store", ".access")
    if not project.flows:
        yield Finding("flows", "failed", "the project has none", "run: riskstream init FLOW FILE")
    for name, flow in project.flows.items():
        try:
            champion = ModelRegistry(project, flow).champion()
        except RiskstreamError as error:
            yield failure("champion", error, "restore the model store, or train the flow again")
            continue
        if champion:
            yield Finding("champion", "ok", f"{champion.name} is whole, and has its inputs")
        else:
            text = f"{name} has no model, so only its rules decide"
            yield Finding("champion", "warning", text, f"run: riskstream train {name} FILE")
        if "neighbours" in flow.fallback:
            yield from _check_neighbours(project, flow, champion is not None)


def _check_neighbours(project: Project, flow: Flow, has_champion: bool) -> Iterator[Finding]:
    problems = list(neighbours_problems(project, flow))
    for code, text in problems:
        what, _, remedy = text.rpartition("; ")
        if not what:
            what, remedy = text, "restore the model store, or train the flow again"
        status: Literal["failed", "warning"] = "failed" if code == UNUSABLE else "warning"
        yield Finding("neighbours", status, f"{flow.name}: {what}", remedy)
    if has_champion and not problems:
        yield Finding("neighbours", "ok", f"the champion of {flow.name} has a usable index")


def _try_writing(location: str, title: str, inner: str) -> Finding:
    """Writes a small file where the store's writers do, and leaves nothing behind."""
    if "://" not in location:
        return _try_folder(Path(location, inner))
    storage = Storage(location, title, inner)
    name = f"doctor-{uuid4().hex}{DRAFT_SUFFIX}"
    try:
        storage.entries()
        storage.write(name, _PROBE)
        storage.read(name)
        storage.delete(name)
    except ServiceError as error:
        return failure("writing", error, "allow listing, writing, reading and deleting there")
    return Finding("writing", "ok", f"{storage.name} can be listed, written, read and deleted")


def _try_folder(folder: Path) -> Finding:
    try:
        nearest = next(own for own in (folder, *folder.resolve().parents) if own.exists())
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(_PROBE)
            os.fsync(file.fileno())
        free_bytes = shutil.disk_usage(nearest).free
    except OSError as error:
        text = f"{folder.parent} cannot be written: {error.strerror}"
        return Finding("writing", "failed", text, "make it a folder with room, open to this user")
    text = f"{folder.parent} can be written, and has {free_bytes / 2**30:,.1f} GiB free"
    if free_bytes < _LEAST_FREE_BYTES:
        return Finding("writing", "warning", text, "make room on its disk")
    return Finding("writing", "ok", text)
