"""Publishing verdicts: at once, or later by any replica if the one that stored them could not."""

import asyncio

from riskstream.audit.archive.store import day_of
from riskstream.audit.reviews.verdicts import StoredVerdict
from riskstream.core.errors import RiskstreamError
from riskstream.core.times import now_us
from riskstream.feature_store.online import OnlineWindows
from riskstream.web.http.context import ServerContext
from riskstream.web.http.problems import RefusedError


class LeftOverVerdicts:
    """Publishes the verdicts that any replica stored but could not publish."""

    def __init__(self, server: ServerContext) -> None:
        self._server = server
        self._seen: set[str] = set()

    async def publish(self) -> None:
        """One that is seen for the first time is probably on its way, so it waits for a round."""
        verdicts = self._server.reviews.verdicts
        unsent = await asyncio.to_thread(verdicts.unsent)
        left_over = unsent & self._seen
        self._seen = unsent
        failure = None
        for name in sorted(left_over):  # A case's first verdict comes before its second.
            try:
                if stored := await asyncio.to_thread(verdicts.recover, name):
                    await _publish(self._server, stored)
            except RiskstreamError as error:  # One damaged file must not hold up the others.
                failure = error
        if failure:
            raise failure


async def try_to_publish(server: ServerContext, stored: StoredVerdict) -> bool:
    """Publishes a verdict that was just stored. If that fails, it is left over for later."""
    verdicts = server.reviews.verdicts
    try:
        if stored.name != stored.case and stored.case in await asyncio.to_thread(verdicts.unsent):
            return False  # The decline that it overrides must not come after it.
        await _publish(server, stored)
    except RiskstreamError:
        return False
    return True


async def _publish(server: ServerContext, stored: StoredVerdict) -> None:
    try:
        await server.publisher.publish(stored.outputs(server.project))
    except RefusedError:
        raise RiskstreamError("Kafka has not taken a verdict") from None
    if flow := server.project.flows.get(stored.verdict.flow):
        await OnlineWindows(server.keyspace, flow).revise([stored.revision()])
    await asyncio.to_thread(server.reviews.verdicts.mark_sent, stored, day_of(now_us()))
