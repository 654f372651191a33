"""The token that every write needs, and a browser's proof that it was given that."""

import hashlib
import hmac
import secrets

from runner.config.home import Home
from runner.errors import InputError
from runner.files import write_file
from runner.locks import locked

SHORTEST = 16


class Token:
    def __init__(self, home: Home) -> None:
        """It is made at the first start."""
        with locked(home.locks / "token.lock", shared=False):
            if not home.token.exists():
                write_file(home.token, f"{secrets.token_hex(24)}\n".encode(), durable=True, private=True)
        self._value = home.token.read_bytes().strip()
        if len(self._value) < SHORTEST:
            raise InputError(f"{home.token} has fewer than {SHORTEST} characters. Remove it, and a new token is made.")
        self.session = hmac.digest(self._value, b"session", "sha256").hex()
        # Browsers do not keep the cookies of a host's ports apart.
        self.cookie = f"daisy-{hashlib.sha256(self.session.encode()).hexdigest()[:8]}"

    def is_value(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._value)

    def is_session(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.session.encode())
