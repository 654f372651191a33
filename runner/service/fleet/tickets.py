"""A job that is out with a fleet: a folder that its dispatcher and the web side share, in any process.

It lies among the running jobs' folders, so it goes with its dispatcher, and a worker that then asks for it is told so.
"""

import contextlib
import json
import os
import re
from pathlib import Path

import msgspec

from runner.config.home import Home
from runner.files import write_file
from runner.results.record import to_json
from runner.service.fleet.messages import News, Order, Outcome
from runner.store.lease import is_held

SERVING = "serving.lock"
"""Every `daisy serve` holds a share of it."""
NOT_SERVING = 'A fleet\'s workers fetch their jobs from "daisy serve", which is not running in this home. Start it.'


class Ticket:
    def __init__(self, folder: Path) -> None:
        self.id, self.folder = folder.name, folder
        self.order = folder / "order.json"

    @classmethod
    def find(cls, home: Home, name: str) -> "Ticket | None":
        ticket = cls(home.work / name)
        is_out = re.fullmatch("[0-9a-f]+", name) and ticket.order.exists() and is_held(home.locks, name)
        return ticket if is_out else None

    def issue(self, order: Order, files: dict[str, Path]) -> None:
        write_file(self.folder / "files.json", json.dumps({name: str(file) for name, file in files.items()}).encode())
        write_file(self.order, to_json(order), private=True)

    def files(self) -> dict[str, Path]:
        """By hash."""
        return {name: Path(file) for name, file in json.loads((self.folder / "files.json").read_bytes()).items()}

    def log(self, attempt: int) -> Path:
        return self.folder / f"{attempt}.log"

    def take_news(self, news: News) -> None:
        with self.log(news.attempt).open("ab") as log:
            log.truncate(min(news.log_from, log.tell()))
            log.write(news.log)
        if (latest := self.news()) is None or latest.attempt <= news.attempt:
            self._write("news.json", to_json(msgspec.structs.replace(news, log=b"")), replace=True)

    def news(self) -> News | None:
        """Of the latest attempt."""
        content = self._read("news.json")
        return msgspec.json.decode(content, type=News) if content else None

    def finish(self, outcome: Outcome) -> None:
        """The first outcome stands: a job that ran twice is recorded once."""
        self._write("outcome.json", to_json(outcome), replace=False)

    def outcome(self) -> Outcome | None:
        content = self._read("outcome.json")
        return msgspec.json.decode(content, type=Outcome) if content else None

    def cancel(self, reason: str) -> None:
        self._write("cancelled", reason.encode(), replace=False)

    def why_cancelled(self) -> str | None:
        return self._read("cancelled").decode() or None

    def _read(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / name).read_bytes()
        return b""

    def _write(self, name: str, content: bytes, *, replace: bool) -> None:
        """It never makes the folder again once that has been removed."""
        partial = self.folder / f".{os.urandom(6).hex()}"
        partial.write_bytes(content)
        with contextlib.suppress(FileExistsError):
            (os.replace if replace else os.link)(partial, self.folder / name)
        partial.unlink(missing_ok=True)
