"""Connections to Triton that go silent without closing, as when a node is lost."""

import asyncio
import uuid
from contextlib import asynccontextmanager, suppress

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as messages
from tritonclient.grpc import service_pb2_grpc

from riskstream.core.errors import ServiceError
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.servers.bulk import open_bulk_scorer
from riskstream.inference.triton import channel, client
from riskstream.inference.triton.client import TritonBusyError, open_triton
from tests.support.shifting_fraud import Site


class SilentProxy:
    """A loopback proxy whose present connections can be made to drop all that they carry."""

    def __init__(self, target):
        self._target = target.split(":")
        self.connections = 0
        self._silenced = 0

    def go_silent(self):
        self._silenced = self.connections

    async def carry(self, reader, writer):
        self.connections += 1
        number = self.connections
        far_reader, far_writer = await asyncio.open_connection(*self._target)
        with suppress(OSError, asyncio.CancelledError):
            await asyncio.gather(
                self._copy(number, reader, far_writer), self._copy(number, far_reader, writer)
            )
        writer.close()
        far_writer.close()

    async def _copy(self, number, reader, writer):
        while data := await reader.read(1 << 16):
            if number > self._silenced:
                writer.write(data)
        if number > self._silenced:
            writer.close()


@asynccontextmanager
async def proxy_to(target):
    proxy = SilentProxy(target)
    server = await asyncio.start_server(proxy.carry, "127.0.0.1", 0)
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        server.close()


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(client, "_HEARTBEAT_S", 0.05)
    monkeypatch.setattr(channel, "_KEEPALIVE_MS", 200)
    monkeypatch.setattr(channel, "_PING_TIMEOUT_MS", 2000)


def test_bulk_scoring_goes_on_over_a_new_connection(services, tmp_path):
    if services.triton == "none":
        pytest.skip("Triton does not run on this machine")
    model = Site.trained(tmp_path).registry.load(1)
    rows = np.random.default_rng(0).random((300, len(model.manifest.inputs)), np.float32)

    async def score():
        async with (
            proxy_to(services.triton) as proxy,
            open_bulk_scorer(proxy.address, f"t{uuid.uuid4().hex[:10]}", model) as scorer,
        ):
            proxy.go_silent()
            scores = await asyncio.wait_for(scorer.score(rows), 60)
            assert proxy.connections > 1
            return scores, await LocalScorer(model).score(rows)

    np.testing.assert_allclose(*asyncio.run(score()), atol=1e-6)


class EndlessLoader(service_pb2_grpc.GRPCInferenceServiceServicer):
    """A server whose loads never end. It has gRPC's default limits on pings, as Triton does."""

    def __init__(self):
        self.asked = asyncio.Queue()

    async def ServerLive(self, request, context):  # noqa: N802
        self.asked.put_nowait(None)
        return messages.ServerLiveResponse(live=True)

    async def RepositoryModelLoad(self, request, context):  # noqa: N802
        await asyncio.Event().wait()


def test_a_long_load_lasts_while_the_server_answers_and_ends_when_it_does_not():
    async def load():
        server, loader = grpc.aio.server(), EndlessLoader()
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(loader, server)
        target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        async with proxy_to(target) as proxy, open_triton(proxy.address, "project") as triton:
            loading = asyncio.create_task(triton.load("model", {}, {}))
            for _ in range(30):  # Time for more pings than the server would tolerate.
                await asyncio.wait_for(loader.asked.get(), 60)
            assert not loading.done()
            proxy.go_silent()
            with pytest.raises(ServiceError, match="no answer") as caught:
                await loading
            assert not isinstance(caught.value, TritonBusyError)  # That is the load's time-out.
            with suppress(ServiceError):  # This one can meet the connection that gRPC is closing.
                await triton.ping()
            await triton.ping()
        await server.stop(0)

    asyncio.run(load())
