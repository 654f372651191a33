"""Keeping to a forge's rate limit, which polling and feedback share and which outlasts a restart."""

import contextlib
from collections.abc import Iterator

from runner.forges.api import RateLimitedError
from runner.results.run import Repository
from runner.store.store import Store

CHAT = "the chat webhook"


def account_of(repository: Repository) -> str:
    return f"{repository.api_url} (with {repository.token_env or 'no token'})"


@contextlib.contextmanager
def within_limit(store: Store, account: str) -> Iterator[None]:
    if until := store.outbox.paused_until(account):
        raise RateLimitedError(account, until)
    try:
        yield
    except RateLimitedError as error:
        store.outbox.pause(account, error.until)
        raise RateLimitedError(account, error.until) from None
