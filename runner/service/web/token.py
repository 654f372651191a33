"""The token that every write needs, and a browser's proof that it was given that."""

import hashlib
import hmac
import secrets
from pathlib import Path

from runner.config.home import Home
from runner.errors import InputError
from runner.files import write_file
from runner.locks import locked

LEAST_CHARACTERS = 16
SESSION_SECONDS = 30 * 86400


class Token:
    def __init__(self, home: Home, file: Path) -> None:
        """It is made at the first start."""
        with locked(home.locks / "token.lock", shared=False):
            if not file.exists():
                write_file(file, f"{secrets.token_hex(24)}\n".encode(), durable=True, private=True)
        self._value = file.read_bytes().strip()
        if len(self._value) < LEAST_CHARACTERS:
            raise InputError(
                f"{file} has fewer than {LEAST_CHARACTERS} characters. Remove it, and a new token is made."
            )
        # Browsers do not keep the cookies of a host's ports apart.
        self.cookie = f"daisy-{hashlib.sha256(self._value).hexdigest()[:8]}"

    def is_value(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._value)

    def new_session(self, now: float) -> str:
        ends = str(int(now) + SESSION_SECONDS)
        return f"{ends}.{self._sign(ends)}"

    def is_session(self, given: str, now: float) -> bool:
        ends, _, signature = given.partition(".")
        return hmac.compare_digest(signature.encode(errors="replace"), self._sign(ends).encode()) and now < int(ends)

    def form_proof(self, session: str) -> str:
        """What a form must send back. Another site can make a browser post, but cannot read this from our page."""
        return self._sign(f"form.{session}")

    def _sign(self, text: str) -> str:
        return hmac.digest(self._value, text.encode(errors="replace"), "sha256").hex()
