"""An OpenID Connect provider on loopback: the package oidc-provider-mock."""

import threading
import warnings
from contextlib import contextmanager
from operator import attrgetter

import flask
import pytest
from authlib.oauth2 import OAuth2Request
from werkzeug.serving import make_server

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It uses a part of Authlib that is deprecated.
    import oidc_provider_mock


class Provider:
    """It demands a registered client and a nonce. It ignores PKCE, so it notes what it is sent."""

    def __init__(self, ssl_context=None):
        app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
        app.after_request(self._note)
        self._client = app.test_client()
        self.server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=ssl_context)
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.server.server_port}"
        self.sent = {}
        """The latest value of each parameter."""

    def _note(self, response):
        self.sent |= flask.request.values.to_dict()
        self._storage = flask.g.oidc_provider_mock_storage
        return response

    def register(self, redirect_uri):
        """A new client's id and secret."""
        client = self._client.post("/oauth2/clients", json={"redirect_uris": [redirect_uri]}).json
        return client["client_id"], client["client_secret"]

    def set_person(self, subject, **claims):
        assert self._client.put(f"/users/{subject}", json=claims).status_code == 204

    def answer(self, url, **form):
        """Fills in the provider's form without a browser, and returns where that leads."""
        return self._client.post(url, data=form).headers["Location"]

    def rotate_key(self):
        self._storage.jwk = type(self._storage)().jwk


def _bridge_to_authlib(patch):
    """Its last release for Python 3.11 uses four names that Authlib has since replaced."""
    for name in ("redirect_uri", "data"):
        patch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
    grant = oidc_provider_mock._app.OpenIDCode
    patch.setattr(grant, "resolve_client_private_key", lambda own, _: own.get_jwt_config(0)["key"])
    patch.setattr(grant, "get_client_claims", lambda own, _: {"iss": own.get_jwt_config(0)["iss"]})


@contextmanager
def oidc_provider(ssl_context=None):
    provider = Provider(ssl_context)
    threading.Thread(target=provider.server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            _bridge_to_authlib(patch)
            yield provider
    finally:
        provider.server.shutdown()
        provider.server.server_close()
