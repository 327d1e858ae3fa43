"""Single sign-on with OpenID Connect.

`provider.py` speaks the protocol, and `people.py` turns its claims into a name and a role. The
routes are in `console/pages/single_sign_on.py`.
"""
