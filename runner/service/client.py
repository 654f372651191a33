"""Talking to a `daisy serve` on another machine."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from runner.addresses import is_loopback, web_address
from runner.config.home import Home
from runner.errors import DaisyError, DamagedError, InputError, NotFoundError, UnreachableError
from runner.files import replacing, sha256_of
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.store.storage import Transfers, clean, is_executable

VARIABLE = "DAISY_TOKEN"
TIMEOUT = httpx.Timeout(300, connect=20)
_AWAY = (502, 503, 504)

T = TypeVar("T")


class _Refusal(Record):
    error: str


class ServiceClient:
    def __init__(self, server: str, token_file: Path) -> None:
        """Use the token in DAISY_TOKEN or, only for a service on this machine, the one in `token_file`."""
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


class _Files(Record):
    files: list[StoredFile]


class StorageClient(Transfers):
    def __init__(self, server: str, repository: str, home: Home) -> None:
        self._client = ServiceClient(server, home.token)
        self._root = f"/api/repositories/{quote(repository, safe='')}/storage"

    def files(self, path: str = "") -> list[StoredFile]:
        files = self._ask("GET", self._root, params={"path": clean(path)})
        if any(clean(file.path) != file.path for file in files):
            raise DaisyError(f"{self._client.server} lists a file that no storage can hold. Check --server.")
        return files

    def remove(self, path: str) -> list[StoredFile]:
        return self._ask("DELETE", self._url(path))

    def close(self) -> None:
        self._client.close()

    def _store(self, files: dict[str, Path], executable: bool | None) -> list[StoredFile]:
        """Upload the files one after another. Those before a failure stay."""
        stored = []
        for path, file in files.items():
            with file.open("rb") as opened:
                stated = True if executable is None and is_executable(file) else executable
                params = {} if stated is None else {"executable": stated}
                content = opened if file.is_file() else iter(lambda: opened.read(1 << 20), b"")
                stored += self._ask("PUT", self._url(path), content=content, params=params)
        return stored

    def _copy(self, file: StoredFile, destination: Path) -> None:
        with self._client.request("GET", self._url(file.path)) as reply, replacing(destination) as partial:
            with partial.open("wb") as copy:
                copy.writelines(reply.iter_bytes())
            if sha256_of(partial) != file.sha256:
                raise DamagedError(
                    f"/data/{file.path} was replaced while it was fetched, or is damaged in the storage. Try again; "
                    'if it stays so, store the same file again with "daisy storage put".'
                )

    def _url(self, path: str) -> str:
        return f"{self._root}/{quote(clean(path))}"

    def _ask(self, method: str, url: str, **options: Any) -> list[StoredFile]:
        return self._client.ask(method, url, _Files, **options).files
