"""The read-only Model Context Protocol server that `riskstream mcp` runs for a team's assistant.

Start with `tools.py`, which lists the tools. `session.py` checks the key and runs one call, and
`server.py` speaks the protocol. Each tool reads `Sources` and fills an
`Answer`, and all that leaves the process passes through `rendering.py`.
"""
