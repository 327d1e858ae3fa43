"""Applications with two pages, text and links against their critical path, beside payments."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.events import FLOW
from benchmarks.speed.latency import Traffic, summary
from benchmarks.speed.testbed import Testbed
from riskstream.cli.capacity import probe
from riskstream.core.records import record_key
from riskstream.core.runtime.telemetry import note, warn

_LOANS = "applications"
_EVERY_S = 3
_PAYMENTS_PER_S = 200
_FLOW = """
  applications:
    roles: {id: id, time: at, amount: amount, applicant: person}
    fields: {income: number}
    evidence:
      graph: {links: {device: device, phone: phone, address: address}}
      documents: {store: uploads, files: files, declared: {name: name, amount: income}}
      text: {of: purpose}
"""
_PURPOSE = (
    "We are replacing the kitchen this spring. The old oven has failed. I can repay in a year."
)


def measure(testbed: Testbed) -> dict[str, Any]:
    if not all(map(find_spec, ("rapidocr", "tokenizers"))):
        warn("evidence is left out, as it needs extras; run: make install")
        return {"phases": {}, "problems": []}
    count = testbed.plan.applications
    with testbed.deployment() as deployment:
        file = deployment.folder / "riskstream.yaml"
        file.write_text(file.read_text().replace("\nflows:\n", f"\nflows:{_FLOW}"))
        questions = [_application(deployment, n) for n in range(2 * count + 1)]
        with deployment.worker() as worker, ThreadPoolExecutor(1) as thread:
            payments = Traffic(deployment.kafka, FLOW, "decisions")
            worker.settle()
            _ask(deployment, questions[:1])
            payments.at(probe.poisson_times(_PAYMENTS_PER_S, 4))
            note("Evidence: alone")
            alone = _ask(deployment, questions[1 : count + 1])
            note("Evidence: beside payments")
            paying = thread.submit(
                payments.at, probe.poisson_times(_PAYMENTS_PER_S, count * _EVERY_S)
            )
            beside = _ask(deployment, questions[count + 1 :])
            paid_ms = paying.result()
        audits = (json.loads(record) for record in deployment.read("audit"))
        loans = {a["decision"]["event_id"]: a for a in audits if "evidence" in a}
    phases = {
        name: _figures([loans[f"a{first + n}"] for n in range(count)], latencies_ms)
        for name, first, latencies_ms in (
            ("alone", 1, alone),
            ("beside payments", count + 1, beside),
        )
    }
    in_time = float(np.mean(paid_ms <= deployment.project.flow(FLOW).deadline_us / 1000))
    problems = [
        f"{name}: a tool was late or failed" for name, p in phases.items() if p["all_ok"] < 1
    ]
    return {
        "phases": phases,
        "payments": summary(paid_ms) | {"in_time": in_time},
        "problems": problems,
    }


def _application(deployment: Deployment, number: int) -> probe.ProbeMessage:
    from benchmarks.documents.generator import write_payslip

    uploads = deployment.folder / "uploads"
    uploads.mkdir(exist_ok=True)
    now = datetime.now(UTC)
    files = [f"{number}.pdf", f"{number}.png"]
    income = 2000.5 + number
    for name in files:
        write_payslip(uploads / name, "Sample Applicant", income, now.date())
    event = {"id": f"a{number}", "at": now.isoformat(), "amount": 5000, "person": f"p{number}"}
    event |= {"income": income, "name": "Sample Applicant", "files": files, "purpose": _PURPOSE}
    event |= {"device": f"d{number // 4}", "phone": f"+44 7700 9000{(number + 2) // 4:02}"}
    return None, json.dumps(event).encode(), record_key(_LOANS, f"a{number}")


def _ask(deployment: Deployment, questions: list[probe.ProbeMessage]) -> np.ndarray:
    due_s = (np.arange(len(questions)) + 0.1) * _EVERY_S
    return probe.measure(deployment.kafka, _LOANS, "decisions", questions, due_s, 60).latency_ms


def _figures(audits: list[dict[str, Any]], latencies_ms: np.ndarray) -> dict[str, Any]:
    """The critical path is the slowest of documents, text, and the graph with its network."""
    runs = [audit["evidence"] for audit in audits]
    took = {tool: np.array([own[tool]["took_ms"] for own in runs]) for tool in runs[0]}
    took["graph"] = took["graph"] + took.pop("graph_sage", 0)
    ratios = latencies_ms / np.max(list(took.values()), axis=0)
    return {
        **{f"{tool}_ms": round(float(np.median(own))) for tool, own in took.items()},
        "p50_ms": round(float(np.median(latencies_ms))),
        "slowest_ms": round(float(latencies_ms.max())),
        "over_path": round(float(np.median(ratios)), 2),
        "worst_over_path": round(float(ratios.max()), 2),
        "all_ok": float(np.mean([all(r["status"] == "ok" for r in own.values()) for own in runs])),
        "approved": float(np.mean([a["decision"]["outcome"] == "approve" for a in audits])),
    }
