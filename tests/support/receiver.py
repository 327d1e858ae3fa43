"""An HTTP server on loopback that takes webhooks, and answers as a test tells it to."""

import json
import threading
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + b64encode(b"a secret for the tests, 32 bytes").decode()
HANG, ENDLESS = "hang", "endless"


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    status: object

    def verified(self, secret=SECRET):
        """The body, if the scheme's own library accepts its signature."""
        return Webhook(secret).verify(self.body, self.headers)

    def json(self):
        return json.loads(self.body)


class Receiver:
    """`answers` has, by path, a status, `HANG` or `ENDLESS`. Any other path gets 204."""

    def __init__(self, tls=None):
        self.answers = {}
        self.headers = {}
        self.requests = []
        self._closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with suppress(OSError):
                    receiver._answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def at(self, path, status=None):
        return [r for r in self.requests if r.path == path and status in (None, r.status)]

    def _answer(self, handler):
        body = handler.rfile.read(int(handler.headers["Content-Length"]))
        answer = self.answers.get(handler.path, 204)
        self.requests.append(Request(handler.path, dict(handler.headers), body, answer))
        if answer == HANG:
            self._closing.wait()
            return
        handler.send_response(200 if answer == ENDLESS else answer)
        for name, value in self.headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        while answer == ENDLESS and not self._closing.is_set():
            handler.wfile.write(b"x" * 8192)

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
