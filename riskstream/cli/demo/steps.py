"""The demo's six steps, which are those of a new user, in a project and on services of its own."""

import os
import signal
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from threading import Event

from riskstream.agents.replay.send import OutgoingMessage, send
from riskstream.cli.demo import takeover
from riskstream.cli.demo.fast_forward import day_by_day
from riskstream.cli.demo.processes import (
    DemoProcess,
    forget_named_services,
    running_console,
    running_worker,
)
from riskstream.cli.demo.scenario import CALM_DAYS, live_messages, set_up, simulate
from riskstream.cli.demo.scoreboard import DemoSummary, Scoreboard, live_view
from riskstream.cli.demo.timeline import DemoTimeline
from riskstream.cli.stack.local import project_stack
from riskstream.core.addresses import triton_obstacle
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.loader import load_project
from riskstream.core.project.model import STANDARD_FLOWS, Project
from riskstream.core.runtime.telemetry import note
from riskstream.streams.reader import TopicReader

_SHIFTED_DAYS = 70
_PRICE_FACTOR = 1.6
_DAYS_AFTER_PROMOTION = 7
_KEPT_RATE = 20
"""Payments a second, once a demo with --keep has shown its summary."""


def run_demo(
    seed: int, seconds: float, folder: Path | None, keep: bool, show: Callable[[DemoSummary], None]
) -> None:
    """Runs the demo and hands its summary to `show`. With `keep` it then goes on until Ctrl-C."""
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty; name a new folder for the demo")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `cleanup` runs.
    forget_named_services()
    with ExitStack() as cleanup:
        folder = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory("-riskstream")))
        folder.mkdir(parents=True, exist_ok=True)
        note("1/6 Starting Kafka, Redis and Triton")
        stack = project_stack(folder, owner_pid=os.getpid())
        cleanup.callback(stack.down)
        status = stack.up([])
        if obstacle := triton_obstacle():
            note(f"    {obstacle}, so the same models run inside the worker")
        kafka, redis = str(status.kafka), str(status.redis)

        note("2/6 Simulating card payments and loan applications")
        scenario = simulate(folder, seed, _SHIFTED_DAYS, _PRICE_FACTOR, list(STANDARD_FLOWS))

        note("3/6 Writing the project file, training a model for each flow, warming the windows")
        set_up(folder, redis, list(STANDARD_FLOWS))
        takeover.add_takeover(folder, seed)
        project = load_project(folder)

        note("4/6 Starting a worker")
        worker = cleanup.enter_context(running_worker(project))
        if keep:
            how_to_sign_in = cleanup.enter_context(running_console(project))
            note(textwrap.indent(how_to_sign_in, "    "))
        messages = live_messages(project)

        note(f"5/6 Streaming {CALM_DAYS} days that the models have not seen")
        board = Scoreboard(scenario.bad_ids)
        before_shift = [m for m in messages if m.time_us < scenario.shift_us]
        takeover.send_events(project, kafka, takeover.STREAM)
        _stream(project, kafka, before_shift, seconds, board, worker)
        theft = takeover.decide_transfers(project, kafka, worker)
        note(f"    A thief resets a bank customer's password and pays: {theft.stolen[0].outcome}")

        note("6/6 Prices jump and thieves turn to cloned cards. Fast-forwarding, unattended")
        flow = project.flow("transactions")
        timeline = DemoTimeline(project, kafka, flow.name, scenario.shift_us, cleanup)
        calm = board.of(flow.name)
        later = messages[len(before_shift) :]
        pause_s = 0.0
        days = day_by_day(project, flow, kafka, later, calm, timeline, worker, lambda: pause_s)
        promoted_days = (day for day in days if timeline.new_champion)
        for _ in islice(promoted_days, _DAYS_AFTER_PROMOTION + 1):
            pass
        show(board.summary(timeline.summary(calm, scenario.bad_ids[flow.name]), theft))
        if keep:
            pause_s = 1 / _KEPT_RATE
            _keep_running(days, how_to_sign_in)


def _keep_running(days: Iterator[None], how_to_sign_in: str) -> None:
    sys.stdout.flush()
    with suppress(KeyboardInterrupt):
        note(f"\n{how_to_sign_in}")
        note("The late decisions that it shows are from fast-forwarding, a whole day at a time.")
        note("Payments keep coming. Ctrl-C stops it all.")
        for _ in days:
            pass
        note("The simulated payments have run out. The console stays until Ctrl-C.")
        signal.pause()


def _stream(
    project: Project,
    kafka: str,
    messages: Sequence[OutgoingMessage],
    seconds: float,
    board: Scoreboard,
    worker: DemoProcess,
) -> None:
    """Sends the messages over so many seconds, and shows the decisions until all are in."""
    labels = project.topics["labels"]
    stopped = Event()
    board.expected = sum(message.topic != labels for message in messages)

    def stop_if_asked(_: int) -> None:
        if stopped.is_set():
            raise RiskstreamError("stopped")

    with (
        closing(TopicReader(kafka, project.topics["audit"])) as reader,
        ThreadPoolExecutor(1) as background,
        live_view(board),
    ):
        rate = board.expected / seconds
        sending = background.submit(send, kafka, messages, labels, rate, stop_if_asked)
        try:
            while board.decided < board.expected:
                worker.check(board.decided)
                if sending.done():
                    sending.result()
                board.add([message.value() or b"" for message in reader.poll(0.1)])
            sending.result()
        finally:
            stopped.set()
