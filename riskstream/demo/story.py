"""Runs the same steps as a new user would, in a project and on services of its own."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event

import pyarrow.compute as pc
import pyarrow.parquet as pq

from riskstream.demo.view import Scoreboard, Summary, live_view
from riskstream.errors import InputError, RiskstreamError
from riskstream.onboarding.guesses import Choices
from riskstream.onboarding.writing import add_flow
from riskstream.project.loader import load_project
from riskstream.project.model import STANDARD_FLOWS, Project
from riskstream.readers.files import read_chunks
from riskstream.registry import Registry
from riskstream.replay.loading import load_history, with_features
from riskstream.replay.models import train_on
from riskstream.replay.sending import Outgoing, plan_sending, send
from riskstream.replay.warming import backfill
from riskstream.simulator.applications import simulate_applications
from riskstream.simulator.payments import simulate_payments
from riskstream.stack.downloads import triton_obstacle
from riskstream.streams.reader import TopicReader
from riskstream.telemetry import note, progress
from riskstream.wiring import local_stack

_LIVE_DAYS = 4
_WAIT_S = 120


def run_demo(seed: int, seconds: float, folder: Path | None) -> Summary:
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty; name a new folder for the demo")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the services stop too.
    with ExitStack() as cleanup:
        folder = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory("-riskstream")))
        folder.mkdir(parents=True, exist_ok=True)
        note("1/5 Starting Kafka, Redis and Triton")
        stack = local_stack(folder, create=True)
        cleanup.callback(stack.down)
        status = stack.up([])
        if obstacle := triton_obstacle():
            note(f"    {obstacle}, so the same models run inside the worker")
        kafka, redis = str(status.kafka), str(status.redis)
        note("2/5 Simulating card payments and loan applications")
        board = Scoreboard(_simulate(folder, seed))
        note("3/5 Writing the project file, training a model for each flow, warming the windows")
        project = _set_up(folder, redis)
        note("4/5 Starting a worker")
        worker = cleanup.enter_context(_worker(project))
        note(f"5/5 Streaming the {_LIVE_DAYS} days that the models have not seen")
        _stream(project, kafka, seconds, board, worker)
        return board.summary()


def _simulate(folder: Path, seed: int) -> dict[str, set[str]]:
    """Writes each flow's history and live files. Returns the ids of the bad live events."""
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    live_from, bad = today - timedelta(_LIVE_DAYS), {}
    payments = simulate_payments(seed, today - timedelta(64), 64, cards=1200)
    applications = simulate_applications(seed, today - timedelta(330), 330, per_day=100)
    for name, table, (id_, when, label) in (
        ("transactions", payments, ("payment_id", "created_at", "is_fraud")),
        ("applications", applications, ("application_id", "submitted_at", "defaulted")),
    ):
        table = table.drop_columns("pattern")
        live = table.filter(pc.field(when) >= live_from)
        bad[name] = set(live.filter(pc.field(label) == 1)[id_].to_pylist())
        pq.write_table(live, folder / f"{name}-live.parquet")
        # History holds only the labels that had come in by its end.
        past = table.filter(pc.field(when) < live_from)
        known = pc.less(past["reported_at"], live_from)
        for column in (label, "reported_at"):
            place = past.schema.get_field_index(column)
            past = past.set_column(place, column, pc.if_else(known, past[column], None))
        pq.write_table(past, folder / f"{name}-history.parquet")
    return bad


def _set_up(folder: Path, redis: str) -> Project:
    for name, kind in STANDARD_FLOWS.items():
        add_flow(folder, name, kind, folder / f"{name}-history.parquet", Choices())
    project = load_project(folder)
    for name, flow in project.flows.items():
        file = folder / f"{name}-history.parquet"
        history = with_features(project, flow, load_history(project, flow, str(file)))
        # Until labels have had time to come in, only the bad ones have.
        mature = history.rows_between(None, int(history.times_us[-1]) - flow.labelling.delay_us)
        model = train_on(flow, history, mature, file.name)
        model = Registry(folder, flow).register(model, as_champion=True)
        training, auc = model.manifest.training, model.manifest.metrics["auc"]
        note(f"    {model.name}: {training.events:,} events, held-out AUC {auc:.2f}")
        asyncio.run(backfill(project, flow, history, redis))
    return project


@contextmanager
def _worker(project: Project) -> Iterator["subprocess.Popen[bytes]"]:
    heartbeat = project.folder / ".riskstream/heartbeat"
    command = [sys.executable, "-m", "riskstream", "-C", str(project.folder), "worker"]
    # Whatever services the environment names are the user's, and no place for a demo.
    named = {f"RISKSTREAM_{service}" for service in ("KAFKA", "REDIS", "TRITON")}
    environment = {key: value for key, value in os.environ.items() if key not in named}
    with (project.folder / "worker.log").open("wb") as log:
        worker = subprocess.Popen(
            [*command, f"--heartbeat-file={heartbeat}"], env=environment, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + _WAIT_S
        with progress("Waiting for the worker"):
            while not heartbeat.exists():
                _check(project, worker, deadline)
                time.sleep(0.1)
        yield worker
    finally:
        worker.terminate()
        try:
            worker.wait(30)
        except subprocess.TimeoutExpired:
            worker.kill()


def _check(project: Project, worker: "subprocess.Popen[bytes]", deadline: float) -> None:
    if worker.poll() is not None or time.monotonic() > deadline:
        last = "\n".join((project.folder / "worker.log").read_text().splitlines()[-15:])
        raise RiskstreamError(f"the worker is not deciding. Its last lines:\n{last}")


def _stream(
    project: Project,
    kafka: str,
    seconds: float,
    board: Scoreboard,
    worker: "subprocess.Popen[bytes]",
) -> None:
    messages: list[Outgoing] = []
    for name, flow in project.flows.items():
        file = project.folder / f"{name}-live.parquet"
        plan = plan_sending(project, flow, read_chunks(file), file.name)
        messages += plan.in_order()
        board.expected += len(plan.events)
    messages.sort(key=lambda message: message.time_us)
    deadline, stopped = time.monotonic() + seconds + _WAIT_S, Event()

    def stop_if_asked(_: int) -> None:
        if stopped.is_set():
            raise RiskstreamError("stopped")

    with (
        closing(TopicReader(kafka, project.topics["audit"])) as reader,
        ThreadPoolExecutor(1) as background,
        live_view(board),
    ):
        rate, labels = board.expected / seconds, project.topics["labels"]
        sending = background.submit(send, kafka, messages, labels, rate, stop_if_asked)
        try:
            while board.decided < board.expected:
                _check(project, worker, deadline)
                if sending.done():
                    sending.result()
                board.add([message.value() or b"" for message in reader.poll(0.1)])
            sending.result()
        finally:
            stopped.set()
