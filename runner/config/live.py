"""The settings of a program that keeps running."""

import threading
from collections.abc import Callable

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.config.settings import Settings
from runner.errors import DaisyError


class LiveSettings:
    """Reloads config.yml when it changes. An invalid one is reported once, and the last good one stays in use."""

    def __init__(self, home: Home, first: Settings, on_error: Callable[[str], None]) -> None:
        self._home, self._settings, self._on_error = home, first, on_error
        self._version: object = None
        self._lock = threading.Lock()

    def __call__(self) -> Settings:
        with self._lock:
            try:
                found = self._home.config.stat()
                version: object = (found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino)
            except OSError:
                version = "missing"
            if version != self._version:
                self._version = version
                try:
                    self._settings = load_settings(self._home)
                except (DaisyError, OSError) as error:
                    self._on_error(str(error))
            return self._settings
