"""What the handlers work with."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.config.settings import Settings
from runner.service.web.sessions import Sessions, Token
from runner.store.store import Store


@dataclass(frozen=True)
class Context:
    store: Store
    settings: Callable[[], Settings]
    token: Token
    worker_token: Token
    sessions: Sessions
    ask_for_poll: Callable[[str], None]
    is_healthy: Callable[[], bool]
    on_error: Callable[[str], None]
