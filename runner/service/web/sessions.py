"""The service's token, the browsers that are signed in, and the link that signs one in."""

import hmac
import secrets
from pathlib import Path

from runner.config.home import Home
from runner.errors import InputError
from runner.files import write_file
from runner.locks import locked

MIN_CHARACTERS = 16
SESSION_SECONDS = 30 * 86400
LINK_SECONDS = 15 * 60


class Token:
    """A token in a file, made at the first start. It is read at each use, so a change takes effect at once."""

    def __init__(self, home: Home, file: Path) -> None:
        self._file = file
        with locked(home.locks / "token.lock"):
            if not file.exists():
                write_file(file, f"{secrets.token_hex(24)}\n".encode(), durable=True, private=True)
        if len(file.read_bytes().strip()) < MIN_CHARACTERS:
            raise InputError(f"{file} has fewer than {MIN_CHARACTERS} characters. Remove it, and a new token is made.")

    def is_value(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._value())

    def sign(self, text: str) -> str:
        return hmac.digest(self._value(), text.encode(errors="replace"), "sha256").hex()

    def _value(self) -> bytes:
        """Read the token. While the file holds none, return a random one that nobody knows."""
        try:
            value = self._file.read_bytes().strip()
        except OSError:
            value = b""
        return value if len(value) >= MIN_CHARACTERS else secrets.token_bytes()


class Sessions:
    """A session is a random cookie value and an empty file, named COOKIE.END.SIGNATURE.

    The signature is the value's HMAC under the token. So no file gives a cookie away, and a new token ends them all.
    """

    def __init__(self, folder: Path, token: Token, now: float) -> None:
        self._folder, self._token = folder, token
        self._code, self._code_ends = "", 0.0
        folder.mkdir(mode=0o700, exist_ok=True)
        self._remove_ended(now)

    @property
    def cookie(self) -> str:
        """The cookie's name. It differs between services, since browsers do not keep a host's ports apart."""
        return f"daisy-{self._token.sign('cookie')[:8]}"

    def start(self, now: float) -> str:
        """Start a session, and return the cookie's value."""
        self._remove_ended(now)
        session = f"{int(now) + SESSION_SECONDS}.{secrets.token_urlsafe()}"
        write_file(self._file(session), b"", private=True)
        return session

    def is_valid(self, session: str, now: float) -> bool:
        return now < _end_of(session) and self._file(session).exists()

    def revoke(self, session: str) -> None:
        self._file(session).unlink(missing_ok=True)

    def form_proof(self, session: str) -> str:
        """Return a form's CSRF token. Another site can make a browser post, but cannot read this from our page."""
        return self._token.sign(f"form.{session}")

    def new_code(self, now: float) -> str:
        """Returns the code for a sign-in link. It works once and not for long, since printed text is often kept."""
        code = secrets.token_urlsafe(24)
        self._code, self._code_ends = self._token.sign(f"code.{code}"), now + LINK_SECONDS
        return code

    def use_code(self, code: str, now: float) -> bool:
        if is_right := now < self._code_ends and hmac.compare_digest(self._token.sign(f"code.{code}"), self._code):
            self._code_ends = 0
        return is_right

    def _file(self, session: str) -> Path:
        return self._folder / f"{self.cookie}.{_end_of(session)}.{self._token.sign(f'session.{session}')}"

    def _remove_ended(self, now: float) -> None:
        current = self.cookie
        for file in self._folder.glob("daisy-*"):
            cookie, _, rest = file.name.partition(".")
            if cookie != current or _end_of(rest) <= now:
                file.unlink(missing_ok=True)


def _end_of(session: str) -> int:
    ends = session.partition(".")[0]
    return int(ends) if ends.isdecimal() and len(ends) < 20 else 0
