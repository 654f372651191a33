"""Talking to a `daisy serve` on another machine."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import msgspec

from runner.addresses import is_loopback, web_address
from runner.errors import DaisyError, DamagedError, InputError, NotFoundError, UnreachableError
from runner.results.record import Record

VARIABLE = "DAISY_TOKEN"
TIMEOUT = httpx.Timeout(300, connect=20)
_AWAY = (502, 503, 504)

T = TypeVar("T")


class _Refusal(Record):
    error: str


class ServiceClient:
    def __init__(self, server: str, token_file: Path) -> None:
        """That file is read only for a service on this machine."""
        self.server, self._token_name = web_address(server, "--server"), token_file.name
        token = os.environ.get(VARIABLE, "").strip()
        if not token and is_loopback(urlsplit(server).hostname) and token_file.exists():
            token = token_file.read_text().strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{VARIABLE} has characters that no token has. Copy it again.")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=TIMEOUT)

    def ask(self, method: str, path: str, reply_type: type[T], **options: Any) -> T:
        with self.request(method, path, **options) as reply:
            try:
                return msgspec.json.decode(reply.read(), type=reply_type)
            except msgspec.MsgspecError:
                raise InputError(f'{self.server} does not answer as "daisy serve" does. Check --server.') from None

    @contextlib.contextmanager
    def request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, self.server + path, **options) as reply:
                if not reply.is_success:
                    raise self._refusal(reply)
                yield reply
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise UnreachableError(
                f'The exchange with {self.server} failed ({reason}). Check that "daisy serve" runs there.'
            ) from None

    def close(self) -> None:
        self._client.close()

    def _refusal(self, reply: httpx.Response) -> DaisyError:
        status = reply.status_code
        try:
            text = msgspec.json.decode(reply.read(), type=_Refusal).error
        except msgspec.MsgspecError:
            advice = "A proxy before it limits the size." if status == 413 else "Check --server."
            return (UnreachableError if status in _AWAY else DaisyError)(
                f"{self.server} answered {status} ({reply.reason_phrase}). {advice}"
            )
        if status == 401:
            wrong = "is wrong" if "authorization" in self._client.headers else "is missing"
            file = f'the file "{self._token_name}" in the service\'s DAISY_HOME'
            text = f"The token {wrong}. Set {VARIABLE} to what {file} holds."
        if status == 409:
            return DamagedError(f"{self.server}: {text}")
        kind = NotFoundError if status in (404, 410) else InputError if status < 500 else DaisyError
        return kind(f"{self.server}: {text}")
