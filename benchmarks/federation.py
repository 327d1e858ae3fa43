"""A joint model of three unlike parties, against pooled training and against each party alone.

The parties hold the lowest 20%, the middle 30% and the highest 50% of the loans by size. Every
model is tested on the same 30% of the set, which no party has.
"""

import argparse
import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.credit import SETS, DataSet
from benchmarks.harness import DATA, project_folder, run, start
from riskstream.core.columns import Integers, Mask
from riskstream.core.project.loader import load_project
from riskstream.inference.registry.model import Model, encode_inputs
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.scorer import LocalScorer
from riskstream.models.offline.run import OfflineRun
from riskstream.models.training.metrics import summarise
from riskstream.models.training.splits import stratified_places

FLOW = "applications"
LOAN_SIZES = {"taiwan": "LIMIT_BAL", "hmeq": "LOAN"}
_BOUNDS = (0.2, 0.5)
Rows = list[dict[str, str]]


def measure(data: DataSet, rows: Rows, size_column: str, flags: list[str]) -> dict[str, float]:
    """AUCs on all test rows, and, as `own_`, the mean over parties on test rows like their own."""
    rows = [{**row, "ID": str(n)} for n, row in enumerate(rows)]
    is_bad = np.array([row[data.label] == data.bad for row in rows])
    is_test = stratified_places(is_bad) % 10 < 3
    sizes = np.array([float(row[size_column]) for row in rows])
    owners = np.searchsorted(np.quantile(sizes, _BOUNDS), sizes)
    with project_folder() as folder, project_folder() as joint_folder:
        pooled = _write(folder / "pooled.csv", rows, ~is_test)
        test = _write(folder / "test.csv", rows, is_test)
        files = [_write(folder / f"{n}.csv", rows, ~is_test & (owners == n)) for n in range(3)]
        labels = "--map", f"label={data.label}", "--bad", data.bad, "--good", data.good
        run(folder, "init", FLOW, pooled, "--map", "id=ID", *labels)
        shutil.copytree(folder, joint_folder, dirs_exist_ok=True)
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with start(
            joint_folder, "federation", "simulate", FLOW, *files, *flags, **pipes
        ) as process:
            models = [_opened(folder, f).train(None, False, (), False) for f in (pooled, *files)]
            _, errors = process.communicate()
        if process.returncode:
            sys.exit(errors)
        project = load_project(joint_folder)
        joint = ModelRegistry(project, project.flow(FLOW)).load_as_trained(1)
        events = _opened(folder, test).featured().events
    places = np.array(events.ids, int)

    def auc(model: Model, chosen: Integers | slice = slice(None)) -> float:
        matrix = encode_inputs(model.manifest.inputs, events.columns, len(events))
        return summarise(LocalScorer(model).run(matrix[chosen]), is_bad[places][chosen])["auc"]

    segments = [np.flatnonzero(owners[places] == n) for n in range(3)]
    return {
        "joint": auc(joint),
        "pooled": auc(models[0]),
        "alone": float(np.mean([auc(model) for model in models[1:]])),
        "own_joint": float(np.mean([auc(joint, own) for own in segments])),
        "own_alone": float(np.mean(list(map(auc, models[1:], segments)))),
    }


def _opened(folder: Path, file: Path) -> OfflineRun:
    project = load_project(folder)
    return OfflineRun(project, project.flow(FLOW), str(file), None, (None, None))


def _write(file: Path, rows: Rows, chosen: Mask) -> Path:
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows[n] for n in np.flatnonzero(chosen))
    return file


def main(names: list[str], epsilon: str | None) -> None:
    lines = [
        "| Set | Joint AUC | Pooled | Joint less pooled | Mean alone | Joint less alone "
        "| Own segment, joint | Own segment, alone |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for name in names:
        data = SETS[name]
        with (DATA / "credit" / data.file).open(newline="") as stream:
            rows = list(csv.DictReader(stream, delimiter=data.separator))
        found = measure(data, rows, LOAN_SIZES[name], ["--epsilon", epsilon] if epsilon else [])
        joint, pooled, alone = found["joint"], found["pooled"], found["alone"]
        lines.append(
            f"| {name} | {joint:.4f} | {pooled:.4f} | {joint - pooled:+.4f} | {alone:.4f} "
            f"| {joint - alone:+.4f} | {found['own_joint']:.4f} | {found['own_alone']:.4f} |"
        )
    print("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"Of {', '.join(LOAN_SIZES)}.")
    parser.add_argument("--epsilon", help="Train the joint model with differential privacy.")
    options = parser.parse_args()
    if unknown := set(options.sets) - set(LOAN_SIZES):
        parser.error(f"no set is named {', '.join(sorted(unknown))}")
    main(options.sets or list(LOAN_SIZES), options.epsilon)
