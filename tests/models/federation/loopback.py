"""A federation of threads, which talk over real TLS on loopback."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from riskstream.models.federation.coordinator import coordinate
from riskstream.models.federation.gathering import gathered
from riskstream.models.federation.links import connect, listen, server_context
from riskstream.models.federation.members import create_key, read_key, read_members, terms_of
from riskstream.models.federation.own_rows import OwnRows
from riskstream.models.federation.party import Party
from riskstream.models.federation.simulation import LOOPBACK, loopback_certificate

NAMES = "north", "south", "west"


@dataclass
class Ending:
    """The models that the parties kept, and the error of everybody who had one."""

    models: dict = field(default_factory=dict)
    errors: dict = field(default_factory=dict)


class Federation:
    """Three members with their keys. A test may change `parties` before it calls `train`."""

    def __init__(self, folder, flow, budget=None):
        self.flow = flow
        self.members_file = folder / "members.txt"
        self.members_file.write_text("\n".join(create_key(n, folder / f"{n}.key") for n in NAMES))
        members = read_members(self.members_file)
        self.terms = terms_of(flow, members, budget)
        self.parties = {
            name: Party(*read_key(folder / f"{name}.key", members), self.terms) for name in NAMES
        }
        self.certificate, key = loopback_certificate(folder)
        self.tls = server_context(self.certificate, key)
        self.listener = listen(LOOPBACK, 0)
        self.address = f"{LOOPBACK}:{self.listener.getsockname()[1]}"

    def link(self):
        return connect(self.address, self.certificate, 60)

    def train(self, examples, tamper=None, timeout_s=60, auc_alone=0.7, first=lambda: None):
        """`tamper(link, message)` stands in for the last party's `link.send`."""
        ending = Ending()

        def serve():
            with self.listener, gathered(self.listener, self.tls, self.terms, timeout_s) as parties:
                coordinate(parties)

        def take_part(name, link, own):
            party = self.parties[name]
            party.take_part(link, own, auc_alone, lambda model: ending.models.update({name: model}))

        is_private = self.terms.budget is not None
        rows = [OwnRows.of(self.flow, own, is_private) for own in examples]
        with ThreadPoolExecutor(4) as pool:
            running = {"coordinator": pool.submit(serve)}
            first()
            for name, own in zip(NAMES, rows, strict=False):
                link = self.link()
                if tamper and name == NAMES[-1]:
                    link.send = lambda message, link=link: tamper(link, message)
                running[name] = pool.submit(take_part, name, link, own)
        ending.errors = {name: own.exception() for name, own in running.items() if own.exception()}
        return ending
