"""POST /hooks/NAME: receiving a forge's webhooks."""

import contextlib
import functools
from dataclasses import dataclass

import anyio
import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runner.config.credentials import from_environment
from runner.errors import DaisyError
from runner.forges.registry import SIGNATURE_HEADERS, read_webhook
from runner.results.run import Repository
from runner.service.web import bodies
from runner.service.web.context import Context
from runner.service.web.replies import document

MAX_BYTES = 25 * 2**20
"""The size of the largest webhook that a forge sends."""
SMALL_BYTES, LARGE_AT_ONCE = 2**20, 4
TINY_BYTES = 100_000
"""A body up to this size is verified sooner than a thread would start on it."""


@dataclass(eq=False)
class _Entry:
    values: tuple[str, str, str]
    is_new: bool | None = None


class Hooks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._large = anyio.Semaphore(LARGE_AT_ONCE)  # A body is in memory before its sender is known.
        self._one_writer = anyio.Lock()  # SQLite makes a second one sleep rather than queue.
        self._waiting: list[_Entry] = []

    async def receive(self, request: Request) -> Response:
        repository, secret = self._secret_of(request.path_params["name"])
        size = bodies.declared_size(request)
        bodies.check_size(size, MAX_BYTES)
        if not any(request.headers.get(name) for name in SIGNATURE_HEADERS):
            raise HTTPException(401, "The delivery has no signature. Give the webhook the repository's secret.")
        async with self._large if size is None or size > SMALL_BYTES else contextlib.nullcontext():
            body = await bodies.whole(request, MAX_BYTES)
            read = functools.partial(read_webhook, repository, request.headers, body, secret)
            delivery = read() if len(body) <= TINY_BYTES else await anyio.to_thread.run_sync(read)
        if delivery is None:
            raise HTTPException(401, "The signature is wrong. The webhook's secret must be the repository's.")
        is_new = await self._record(_Entry((repository.name, delivery.id, delivery.event)))
        if delivery.is_news:
            self._context.ask_for_poll(repository.name)
        return document({"delivery": delivery.id, "repeated": not is_new}, 202)

    async def _record(self, entry: _Entry) -> bool:
        """Save a delivery. All that arrive during one write share the next, so a slow disk builds no queue."""
        self._waiting.append(entry)
        try:
            async with self._one_writer:
                if entry.is_new is None:
                    batch = [each for each in self._waiting if each.is_new is None]
                    values = [each.values for each in batch]
                    found = await anyio.to_thread.run_sync(self._context.store.repositories.record_webhooks, values)
                    for each, is_new in zip(batch, found, strict=True):
                        each.is_new = is_new
        finally:
            self._waiting.remove(entry)
        return bool(entry.is_new)

    def _secret_of(self, name: str) -> tuple[Repository, str]:
        """Find a repository and its secret. Anybody can cause a refusal, so none names a repository or a variable."""
        repository = self._context.store.repositories.find(name)
        if repository is None:
            raise HTTPException(404, 'No repository of this name is watched. Use the name from "daisy repo list".')
        with contextlib.suppress(DaisyError):
            return repository, from_environment(repository.secret_env or "")
        raise HTTPException(
            403,
            "This repository has no secret, so it accepts no webhook. Add it again with --secret-env, and set that "
            "variable for the service.",
        )
