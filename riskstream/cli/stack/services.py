"""How each local service is configured and started, and how to tell that it is ready."""

import base64
import http.client
import os
import shutil
import socket
import subprocess
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from riskstream.cli.stack import downloads
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.stack_state import HOST
from riskstream.streams.admin import connect

Ports = Mapping[str, int]


@dataclass(frozen=True)
class ServiceCommand:
    """The command line and environment that start a service."""

    command: list[str]
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))


@dataclass(frozen=True)
class LocalService:
    """One of the local stack's services: its ports, its set-up and its readiness probe."""

    title: str
    port_names: tuple[str, ...]
    """The first is the port that clients use."""
    prepare: Callable[[Path, Ports], ServiceCommand]
    """Fetches its program, and writes its configuration into the folder."""
    is_ready: Callable[[Ports], bool]


def _prepare_kafka(folder: Path, ports: Ports) -> ServiceCommand:
    client, controller = (f"{HOST}:{ports[name]}" for name in ("client", "controller"))
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{client},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{client}",
        # Relative, because Kafka would split the project's path at a comma.
        "log.dirs": "data",
        "num.partitions": 6,
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        # A controlled shutdown leaves a lone broker's partitions with no leader while it still
        # commits transactions, and it then skips their markers (KAFKA-20734).
        "controlled.shutdown.enable": "false",
        "log.cleaner.dedupe.buffer.size": 16 << 20,
        # With the usual 3 and 8, each request wakes another thread, whose caches are cold.
        "num.network.threads": 1,
        "num.io.threads": 2,
    }
    config = "server.properties"
    (folder / config).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    java = [
        str(downloads.java()),
        "-Xmx768m",
        "-XX:TieredStopAtLevel=1",  # The optimising compiler would take a core for minutes.
        "-XX:+UseSerialGC",  # The default collector slows every write, and this heap is small.
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        *("-cp", f"{downloads.kafka_jars()}/*"),
    ]
    if not (folder / "data/meta.properties").exists():
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        tool = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", config]
        done = subprocess.run(tool, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            said = "\n".join((done.stdout + done.stderr).splitlines()[-15:])
            raise RiskstreamError(f"Kafka could not format {folder / 'data'}:\n{said}")
    return ServiceCommand([*java, "kafka.Kafka", config])


def _kafka_is_ready(ports: Ports) -> bool:
    try:
        socket.create_connection((HOST, ports["client"]), timeout=1).close()
        connect(f"{HOST}:{ports['client']}", timeout_s=2)
    except (OSError, ServiceError):
        return False
    return True


def _prepare_redis(folder: Path, ports: Ports) -> ServiceCommand:
    return ServiceCommand(
        [
            str(downloads.redis_server()),
            *("--bind", HOST, "--port", str(ports["client"]), "--dir", str(folder)),
            *("--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction"),
            # Rewriting its log takes a core for seconds, and hashes do not compress.
            *("--auto-aof-rewrite-min-size", "512mb", "--rdbcompression", "no"),
            # Setting its title would overwrite its environment, by which a process can be found.
            *("--set-proc-title", "no"),
        ]
    )


def _redis_is_ready(ports: Ports) -> bool:
    try:
        with socket.create_connection((HOST, ports["client"]), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(16).startswith(b"+PONG")
    except OSError:
        return False


def _prepare_triton(folder: Path, ports: Ports) -> ServiceCommand:
    python = downloads.triton_environment()
    home = downloads.triton_home(python)
    backends = folder / "backends"
    shutil.rmtree(backends, ignore_errors=True)
    (backends / "onnxruntime").mkdir(parents=True)
    (backends / "python").symlink_to(home / "backends/python")
    shutil.copy(Path(__file__).parent / "triton_backend/model.py", backends / "onnxruntime")
    (folder / "models").mkdir(exist_ok=True)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    environment |= {
        "PATH": f"{python / 'bin'}{os.pathsep}{os.defpath}",
        "LD_LIBRARY_PATH": str(python / "lib"),
        "PYTHONNOUSERSITE": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [
        str(home / "bin/tritonserver"),
        # Relative, because Triton hands its paths to a shell without quoting them.
        "--model-repository=models",
        "--backend-directory=./backends",
        "--model-control-mode=explicit",
        "--disable-auto-complete-config",
        "--exit-timeout-secs=5",
        "--rate-limit=execution_count",
    ]
    for name in ("grpc", "http", "metrics"):
        command += [f"--{name}-address={HOST}", f"--{name}-port={ports[name]}"]
    return ServiceCommand(command, environment)


def _triton_is_ready(ports: Ports) -> bool:
    connection = http.client.HTTPConnection(HOST, ports["http"], timeout=1)
    try:
        connection.request("GET", "/v2/health/live")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


SERVICES = {
    "kafka": LocalService("Kafka", ("client", "controller"), _prepare_kafka, _kafka_is_ready),
    "redis": LocalService("Redis", ("client",), _prepare_redis, _redis_is_ready),
    "triton": LocalService(
        "Triton", ("grpc", "http", "metrics"), _prepare_triton, _triton_is_ready
    ),
}
