"""Three brokers that a test may stop. The first is also the controller, and must stay up."""

from contextlib import contextmanager

from riskstream.core.stack_state import HOST
from riskstream.streams.admin import connect
from tests.streams.own_services import Server
from tests.support.waits import wait_for

_SETTINGS = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,
    "controlled.shutdown.enable": "true",
    "auto.leader.rebalance.enable": "false",
    "broker.session.timeout.ms": 6000,
    "broker.heartbeat.interval.ms": 500,
}


def _configure(broker, settings):
    with (broker.folder / "server.properties").open("a") as file:
        file.writelines(f"{key}={value}\n" for key, value in settings.items())


def _follower(node, first):
    """A broker of the first one's cluster. A folder that is formatted already is left as it is."""
    folder = first.folder.with_name(str(node))
    (folder / "data").mkdir(parents=True)
    lines = (first.folder / "data/meta.properties").read_text().splitlines()
    (cluster,) = (line for line in lines if line.startswith("cluster.id"))
    (folder / "data/meta.properties").write_text(f"version=1\nnode.id={node}\n{cluster}\n")
    broker = Server("kafka", folder)
    own = {
        "process.roles": "broker",
        "node.id": node,
        "listeners": f"PLAINTEXT://{broker.address}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@{HOST}:{first._ports['controller']}",
    }
    _configure(broker, own)
    return broker


@contextmanager
def own_cluster(folder):
    """The brokers, by their node ids."""
    (folder / "1").mkdir()
    first = Server("kafka", folder / "1")
    brokers = {1: first, 2: _follower(2, first), 3: _follower(3, first)}
    try:
        for broker in brokers.values():
            _configure(broker, _SETTINGS)
            broker.start()
        wait_for(lambda: len(connect(first.address).list_topics(timeout=10).brokers) == 3)
        yield brokers
    finally:
        for broker in brokers.values():
            broker.kill()
