"""Lua scripts, and what they are called with."""

from collections.abc import Sequence
from hashlib import sha1
from pathlib import Path

ScriptCall = tuple[Sequence[bytes], Sequence[bytes | int]]
"""A script's keys and arguments."""


class LuaScript:
    """A Lua script from a file, and the hash by which Redis knows it."""

    def __init__(self, file: Path) -> None:
        self.source = file.read_bytes()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()
