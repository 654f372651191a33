"""A token of the service, kept in a file."""

import hmac
import secrets
from pathlib import Path

from runner.config.home import Home
from runner.errors import InputError
from runner.files import write_file
from runner.locks import locked

MIN_CHARACTERS = 16


class Token:
    """It is made at the first start. The file is read at each use, so a changed or removed token ends at once."""

    def __init__(self, home: Home, file: Path) -> None:
        self._file = file
        with locked(home.locks / "token.lock", shared=False):
            if not file.exists():
                write_file(file, f"{secrets.token_hex(24)}\n".encode(), durable=True, private=True)
        if len(file.read_bytes().strip()) < MIN_CHARACTERS:
            raise InputError(f"{file} has fewer than {MIN_CHARACTERS} characters. Remove it, and a new token is made.")

    def is_value(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._value())

    def sign(self, text: str) -> str:
        return hmac.digest(self._value(), text.encode(errors="replace"), "sha256").hex()

    def _value(self) -> bytes:
        """While the file holds no token, this is one that nobody knows."""
        try:
            value = self._file.read_bytes().strip()
        except OSError:
            value = b""
        return value if len(value) >= MIN_CHARACTERS else secrets.token_bytes()
