"""What is made once and then copied: the trained project, its warm state, the second venv."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp

import pyarrow.parquet as pq

from benchmarks.harness import project_folder, run, stack
from benchmarks.speed import events
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.events import FLOW
from benchmarks.speed.plan import BenchmarkPlan
from riskstream.core.runtime.telemetry import note

_REQUIREMENTS = Path(__file__).with_name("quix-requirements.txt")
NOT_IN_PEERS = (
    *("card_max_7d", "peak_over_good", "merchant_good_mean_30d", "merchant_max_7d"),
    *("amount_over_merchant", "merchant_peak_over_good"),
)
"""The default features that the peers do not compute. `benchmarks.speed.defaults` prices them."""


class Testbed:
    """Makes the deployments that the parts of the benchmark measure."""

    def __init__(
        self,
        plan: BenchmarkPlan,
        cache: Path,
        scratch: Path,
        left_out: Sequence[str] = NOT_IN_PEERS,
    ) -> None:
        self.plan = plan
        self._left_out = left_out
        self._cache = cache
        self._scratch = scratch

    @cached_property
    def tools(self) -> Path:
        """The `bin` of the environment with Quix Streams, py-spy and matplotlib."""
        venv = self._cache / "venv"
        wanted = _REQUIREMENTS.read_text()
        installed = venv / "installed.txt"
        if not installed.exists() or installed.read_text() != wanted:
            note(f"Installing Quix Streams into {venv}")
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
            subprocess.run([venv / "bin/pip", "install", "-q", "-r", _REQUIREMENTS], check=True)
            installed.write_text(wanted)
        return venv / "bin"

    def _trained(self, model: str = "") -> Path:
        """The folder of a trained project, whose flow has `model` as its section of that name."""
        draft = Path(mkdtemp(dir=self._scratch))
        history = self._scratch / "history.parquet"
        pq.write_table(events.rows(0, self.plan.history), history)
        run(draft, "init", FLOW, history)
        text = (draft / "riskstream.yaml").read_text()
        for name in self._left_out:
            text = re.sub(rf"^      {name}:.*\n(        .*\n)*", "", text, flags=re.MULTILINE)
        if model:
            text = text.replace(f"\n  {FLOW}:\n", f"\n  {FLOW}:\n    model: {model}\n")
        text += "archive: {every: 2s}\n" * self.plan.quick
        (draft / "riskstream.yaml").write_text(text)
        kept = self._cache / sha256(f"{self.plan.history} {text}".encode()).hexdigest()[:12]
        if not kept.exists():
            note("Training the model")
            run(draft, "train", FLOW, history)
            self._cache.mkdir(parents=True, exist_ok=True)
            shutil.move(draft, kept)
        return kept

    @cached_property
    def _warm(self) -> Path:
        """The folder of a trained project with full windows.

        It is not kept between runs, as what Redis holds depends on the code that is measured.
        """
        note("Warming the windows")
        folder = self._scratch / "warm"
        history = self._scratch / "chargebacks.parquet"
        shutil.copytree(self._trained(), folder)
        pq.write_table(events.with_chargebacks_only(events.rows(0, self.plan.history)), history)
        with stack(folder) as services:
            run(folder, "backfill", FLOW, history)
            with Deployment(folder, services).worker() as worker:
                worker.settle(seconds=8)  # It indexes the backfilled events, once.
        return folder

    @contextmanager
    def deployment(self, warm: bool = False, model: str = "") -> Iterator[Deployment]:
        """A copy of the project, on a stack of its own."""
        source = self._warm if warm else self._trained(model)
        with project_folder() as folder:
            shutil.copytree(source, folder, symlinks=True, dirs_exist_ok=True)
            with stack(folder) as services:
                deployment = Deployment(folder, services)
                if warm:
                    # Redis has restarted, and the repair that follows is not to be measured.
                    with deployment.worker() as worker:
                        worker.settle(seconds=8)
                yield deployment
