"""One key's use of the tools. The key is checked anew at every call."""

import logging
import threading
from collections.abc import Mapping

import msgspec

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.runtime.telemetry import collected_warnings
from riskstream.web.keys import READERS, ApiKey, key_id_of
from riskstream.web.mcp.answer import CallError, Gap
from riskstream.web.mcp.rendering import Json, render_answer, render_error
from riskstream.web.mcp.sources import Sources
from riskstream.web.mcp.tools import TOOLS

KEY_VARIABLE = "RISKSTREAM_API_KEY"
HOW_TO_GET_A_KEY = "make one with: riskstream keys create --role viewer"
log = logging.getLogger(__name__)


class Session:
    """Answers the calls of one key's holder, one at a time. Every method blocks."""

    def __init__(self, project: Project, key: str) -> None:
        self._sources = Sources(project)
        self._key = key
        self._lock = threading.Lock()

    def authorize(self) -> ApiKey:
        """Reads the key's record and the project file anew. It raises unless the key may read."""
        key = self._sources.keys.all().get(key_id_of(self._key) or "")
        if not key or not key.matches_secret(self._key):
            problem = f"{KEY_VARIABLE} is not a key of this project, or it has been revoked"
            raise CallError(f"{problem}; {HOW_TO_GET_A_KEY}")
        if key.role not in READERS:
            raise CallError(f"a {key.role}'s key may not read records; {HOW_TO_GET_A_KEY}")
        self._sources.reload()
        if not self._sources.project.console.key_sign_in:
            raise CallError("console.key_sign_in is false in this project, so no key reads records")
        return key

    def call(self, name: str, arguments: Mapping[str, object]) -> Json:
        """A tool's answer, or else an object with `error`."""
        with self._lock:
            try:
                return self._answer(name, arguments)
            except RiskstreamError as error:
                return render_error(error)
            except Exception as error:
                log.exception("a call failed")
                return render_error(
                    RiskstreamError(f"{type(error).__name__}; see the server's log")
                )

    def _answer(self, name: str, arguments: Mapping[str, object]) -> Json:
        key = self.authorize()
        if not (tool := TOOLS.get(name)):
            raise CallError(f"there is no such tool; choose from {', '.join(TOOLS)}")
        log.info("key %s calls %s", key.id, name)
        given = {own: value for own, value in arguments.items() if value is not None}
        try:
            asked = msgspec.convert(given, tool.arguments)
        except msgspec.ValidationError as error:
            raise InputError(f"the arguments do not fit the tool's schema: {error}") from None
        # Readers skip a damaged file with a warning, which an assistant would never see.
        with collected_warnings() as warnings:
            answer = tool.run(self._sources, asked)
        answer.gaps += [Gap("Something may be left out.", warning) for warning in warnings]
        return render_answer(answer, self._sources.project.zone)
