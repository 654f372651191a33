"""The watched repositories, and the refs and pull requests that each had when it was last polled."""

import re
import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from runner.errors import InputError, NotFoundError, unknown
from runner.results.feedback import PullRequest
from runner.results.record import to_json
from runner.results.run import Repository
from runner.store.database import Database
from runner.store.mirror import Refs, Remote

NAME = re.compile(r"\w[\w.-]{0,59}")


class Repositories:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, repository: Repository) -> bool:
        """Whether it is new. Adding the same name and URL again replaces its settings."""
        if not NAME.fullmatch(repository.name):
            raise InputError(
                f'"{repository.name}" cannot be a repository\'s name. Use up to 60 letters, digits, "-", "_" and ".".'
            )
        with self._database.transaction():
            old = self.find(repository.name)
            if old is None:
                statement = "INSERT INTO repositories (name, record) VALUES (?, ?)"
                self._database.query(statement, repository.name, to_json(repository))
            elif old.url == repository.url:
                self._save(replace(repository, polled=old.polled, default_branch=old.default_branch))
            else:
                raise InputError(f'"{old.name}" is already watched, at {old.url}. Choose another name.')
        return old is None

    def all(self) -> list[Repository]:
        rows = self._database.query("SELECT record FROM repositories ORDER BY name")
        return [msgspec.json.decode(row[0], type=Repository) for row in rows]

    def names(self) -> list[str]:
        return [row[0] for row in self._database.query("SELECT name FROM repositories ORDER BY name")]

    def find(self, name: str) -> Repository | None:
        rows = self._database.query("SELECT record FROM repositories WHERE name = ?", name)
        return msgspec.json.decode(rows[0][0], type=Repository) if rows else None

    def get(self, name: str) -> Repository:
        if repository := self.find(name):
            return repository
        raise NotFoundError(f'{unknown("repository", name, self.names())} Add one with "daisy repo add NAME URL".')

    def remove(self, name: str) -> None:
        with self._database.transaction():
            for table in ("refs", "pull_requests", "approvals", "schedules", "deliveries", "outbox"):
                self._database.query(f"DELETE FROM {table} WHERE repository = ?", name)
            self._database.query("DELETE FROM repositories WHERE name = ?", name)

    def tip(self, name: str, ref: str) -> str | None:
        rows = self._database.query("SELECT sha FROM refs WHERE repository = ? AND ref = ?", name, ref)
        return rows[0][0] if rows else None

    def seen_refs(self, name: str) -> Refs | None:
        """None if the remote has never answered."""
        if not self._database.query("SELECT 1 FROM repositories WHERE name = ? AND refs_known", name):
            return None
        return dict(self._database.query("SELECT ref, sha FROM refs WHERE repository = ?", name))

    def save_refs(self, name: str, refs: Refs) -> None:
        with self._database.transaction():
            seen = self.seen_refs(name) or {}
            for ref in seen.keys() - refs.keys():
                self._database.query("DELETE FROM refs WHERE repository = ? AND ref = ?", name, ref)
            for ref, sha in refs.items() - seen.items():
                self._database.query("REPLACE INTO refs VALUES (?, ?, ?)", name, ref, sha)
            self._database.query("UPDATE repositories SET refs_known = 1 WHERE name = ?", name)

    def doubt_ref(self, name: str, ref: str) -> None:
        """Wherever it is found next counts as a move, even if that is where it was."""
        self._database.query("UPDATE refs SET sha = '' WHERE repository = ? AND ref = ?", name, ref)

    def pull_requests(self, name: str, numbers: Iterable[int | None] = ()) -> dict[int, PullRequest]:
        """As the forge's API last told them: the open ones, and those of `numbers` that have closed since."""
        select = "SELECT number, record FROM pull_requests WHERE repository = ?"
        statement = f"{select} AND open = 1 UNION ALL {select} AND number IN (SELECT value FROM json_each(?))"
        rows = self._database.query(statement, name, name, to_json(list(numbers)).decode())
        return {number: msgspec.json.decode(record, type=PullRequest) for number, record in rows}

    def pull_request(self, name: str, number: int | None) -> PullRequest | None:
        rows = self._database.query(
            "SELECT record FROM pull_requests WHERE (repository, number) = (?, ?)", name, number
        )
        return msgspec.json.decode(rows[0][0], type=PullRequest) if rows else None

    def save_pull_request(self, name: str, pull: PullRequest) -> None:
        values = name, pull.number, pull.open, to_json(pull)
        self._database.query("REPLACE INTO pull_requests VALUES (?, ?, ?, ?)", *values)

    def approve(self, name: str, sha: str) -> None:
        self._database.query("REPLACE INTO approvals VALUES (?, ?)", name, sha)

    def is_approved(self, name: str, sha: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM approvals WHERE repository = ? AND sha = ?", name, sha))

    def save_poll(self, name: str, remote: Remote | None, error: str | None) -> None:
        """`remote` is None if git could not reach it."""
        with self._database.transaction():
            repository = replace(self.get(name), error=error)
            if remote:
                repository.polled, repository.default_branch = time.time(), remote.default_branch
            self._save(repository)

    def _save(self, repository: Repository) -> None:
        self._database.query("UPDATE repositories SET record = ? WHERE name = ?", to_json(repository), repository.name)
