"""A repository's storage on another machine, through its service."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from runner.addresses import is_loopback, web_address
from runner.config.home import Home
from runner.errors import DaisyError, InputError, NotFoundError
from runner.files import replacing, sha256_of
from runner.results.model import StoredFile
from runner.results.record import Record
from runner.store.transfers import Transfers, clean, is_executable

VARIABLE = "DAISY_TOKEN"
TIMEOUT = httpx.Timeout(300, connect=20)


class _Files(Record):
    files: list[StoredFile]


class _Refusal(Record):
    error: str


class StorageClient(Transfers):
    def __init__(self, server: str, repository: str, home: Home) -> None:
        self._server = web_address(server, "--server")
        self._root = f"{self._server}/api/repositories/{quote(repository, safe='')}/storage"
        token = os.environ.get(VARIABLE, "").strip()
        if not token and is_loopback(urlsplit(server).hostname) and home.token.exists():
            token = home.token.read_text().strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{VARIABLE} has characters that no token has. Copy it again.")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=TIMEOUT)

    def files(self, path: str = "") -> list[StoredFile]:
        files = self._ask("GET", self._root, params={"path": clean(path)})
        if any(clean(file.path) != file.path for file in files):
            raise DaisyError(f"{self._server} lists a file that no storage can hold. Check --server.")
        return files

    def remove(self, path: str) -> list[StoredFile]:
        return self._ask("DELETE", self._url(path))

    def close(self) -> None:
        self._client.close()

    def _store(self, files: dict[str, Path]) -> list[StoredFile]:
        """One after another: those before a failure stay."""
        stored = []
        for path, file in files.items():
            with file.open("rb") as opened:
                params = {"executable": "true"} if is_executable(file) else {}
                content = opened if file.is_file() else iter(lambda: opened.read(1 << 20), b"")
                stored += self._ask("PUT", self._url(path), content=content, params=params)
        return stored

    def _copy(self, file: StoredFile, destination: Path) -> None:
        with self._request("GET", self._url(file.path)) as reply, replacing(destination) as partial:
            with partial.open("wb") as copy:
                copy.writelines(reply.iter_bytes())
            if sha256_of(partial) != file.sha256:
                raise DaisyError(f"/data/{file.path} changed while it was fetched. Try again.")

    def _url(self, path: str) -> str:
        return f"{self._root}/{quote(clean(path))}"

    def _ask(self, method: str, url: str, **options: Any) -> list[StoredFile]:
        with self._request(method, url, **options) as reply:
            try:
                return msgspec.json.decode(reply.read(), type=_Files).files
            except msgspec.MsgspecError:
                raise InputError(f'{self._server} does not answer as "daisy serve" does. Check --server.') from None

    @contextlib.contextmanager
    def _request(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, url, **options) as reply:
                if not reply.is_success:
                    raise self._refusal(reply)
                yield reply
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise DaisyError(
                f'The exchange with {self._server} failed ({reason}). Check that "daisy serve" runs there.'
            ) from None

    def _refusal(self, reply: httpx.Response) -> DaisyError:
        status = reply.status_code
        try:
            text = msgspec.json.decode(reply.read(), type=_Refusal).error
        except msgspec.MsgspecError:
            advice = "A proxy before it limits the size." if status == 413 else "Check --server."
            return DaisyError(f"{self._server} answered {status} ({reply.reason_phrase}). {advice}")
        if status == 401:
            wrong = "is wrong" if "authorization" in self._client.headers else "is missing"
            text = f'The token {wrong}. Set {VARIABLE} to what the file "token" in the service\'s DAISY_HOME holds.'
        return (NotFoundError if status == 404 else InputError if status < 500 else DaisyError)(
            f"{self._server}: {text}"
        )
