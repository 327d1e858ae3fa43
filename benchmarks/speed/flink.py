"""Building the Flink peer, and the command that runs it."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.speed.processes import BenchmarkError
from riskstream.core.runtime.telemetry import note

SOURCES = Path(__file__).with_name("peers") / "flink"
_JVM_OPTIONS = ("-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true")
"""A fixed heap, and the collector that costs the least CPU."""


def variant(backend: str, parallelism: int = 1, buffer_timeout_ms: int = 100) -> str:
    """The job's settings as it takes them. The default timeout is Flink's, for throughput."""
    return f"{backend},{parallelism},{buffer_timeout_ms}ms"


@cache
def command(folder: Path) -> list[str]:
    """Compiles the job into `folder`, and returns the command that takes its one argument."""
    if missing := [program for program in ("mvn", "javac") if not shutil.which(program)]:
        raise BenchmarkError(
            f"The Flink peer needs Maven and a JDK 17 or later. Not found: {', '.join(missing)}."
        )
    libraries = folder / "libraries"
    wanted = (SOURCES / "pom.xml").read_text()
    installed = folder / "installed.xml"
    if not installed.exists() or installed.read_text() != wanted:
        note(f"Fetching Flink into {libraries}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        shutil.copy(SOURCES / "pom.xml", folder)
        fetch = ["mvn", "-q", "dependency:copy-dependencies", f"-DoutputDirectory={libraries}"]
        subprocess.run(fetch, cwd=folder, check=True)
        installed.write_text(wanted)
    class_path = f"{folder / 'classes'}:{libraries}/*"
    sources = SOURCES.glob("*.java")
    subprocess.run(["javac", "-cp", class_path, "-d", folder / "classes", *sources], check=True)
    return ["java", *_JVM_OPTIONS, "-cp", class_path, "FlinkPeer"]
