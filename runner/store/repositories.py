"""The watched repositories, and the refs that each had when it was last polled."""

import re
import time

from runner.errors import InputError, unknown
from runner.results.run import Repository
from runner.store.database import Database
from runner.store.mirror import Refs

NAME = re.compile(r"\w[\w.-]{0,59}")


class Repositories:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, repository: Repository) -> None:
        if not NAME.fullmatch(repository.name):
            raise InputError(
                f'"{repository.name}" cannot be a repository\'s name. Use up to 60 letters, digits, "-", "_" and ".".'
            )
        with self._database.transaction():
            for other in self.all():
                if other.name == repository.name:
                    raise InputError(f'"{other.name}" is already watched, at {other.url}. Choose another name.')
            values = (repository.name, repository.url, repository.forge)
            self._database.query("INSERT INTO repositories (name, url, forge) VALUES (?, ?, ?)", *values)

    def all(self) -> list[Repository]:
        rows = self._database.query("SELECT name, url, forge, polled, error FROM repositories ORDER BY name")
        return [Repository(name=n, url=u, forge=f, polled=p, error=e) for n, u, f, p, e in rows]

    def get(self, name: str) -> Repository:
        known = {repository.name: repository for repository in self.all()}
        if name not in known:
            raise InputError(f'{unknown("repository", name, known)} Add one with "daisy repo add NAME URL".')
        return known[name]

    def remove(self, name: str) -> None:
        with self._database.transaction():
            self._database.query("DELETE FROM refs WHERE repository = ?", name)
            self._database.query("DELETE FROM repositories WHERE name = ?", name)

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

    def save_poll(self, name: str, error: str | None = None) -> None:
        statement = "UPDATE repositories SET polled = coalesce(?, polled), error = ? WHERE name = ?"
        self._database.query(statement, None if error else time.time(), error, name)
