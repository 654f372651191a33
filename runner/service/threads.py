"""A watcher's threads. Each does one thing and ends; a fault in one is reported and harms no other."""

import threading
import time
import traceback
from collections.abc import Callable

from runner.errors import DaisyError, Terminated

RETRY_SECONDS = 10.0


class Problems:
    """Reports each problem when it appears or changes, not each time it is met again."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._known: dict[str, str] = {}

    def set(self, topic: str, text: str | None) -> None:
        if text is None:
            self._known.pop(topic, None)
        elif self._known.get(topic) != text:
            self._known[topic] = text
            self._tell(text)


class Threads:
    def __init__(self, problems: Problems, on_end: Callable[[], None]) -> None:
        self._problems, self._on_end = problems, on_end
        self._running: dict[str, threading.Thread] = {}
        self._not_before: dict[str, float] = {}
        self._stop: type[KeyboardInterrupt] | None = None

    def is_free(self, name: str) -> bool:
        """Tell whether a task can start: it is neither running nor waiting after a fault."""
        return name not in self._running and self._not_before.get(name, 0) <= time.monotonic()

    def pause(self, name: str, seconds: float = RETRY_SECONDS) -> None:
        self._not_before[name] = time.monotonic() + seconds

    def count(self, prefix: str) -> int:
        return sum(name.startswith(prefix) for name in list(self._running))

    def start(self, name: str, work: Callable[[], object], retry: float = RETRY_SECONDS) -> None:
        if self.is_free(name):
            thread = threading.Thread(target=self._run, args=(name, work, retry), name=name, daemon=True)
            self._running[name] = thread
            thread.start()

    def do(self, name: str, work: Callable[[], object]) -> bool:
        """Run a task in this thread, report any fault, and return whether it succeeded."""
        problem = None
        try:
            work()
        except (DaisyError, OSError) as error:
            problem = str(error)
        except Exception:
            problem = f"A fault in daisy-runner ({name}). Please report it.\n{traceback.format_exc()}"
        self._problems.set(name, problem)
        return problem is None

    def cancelled(self) -> bool:
        """Raise the exception that stopped the main thread, if there is one. Every wait calls this."""
        if self._stop:
            raise self._stop
        return False

    def stop(self, reason: type[KeyboardInterrupt] = Terminated) -> None:
        self._stop = reason

    def break_off(self) -> None:
        """End the threads that are running, and be ready for new ones."""
        self.stop()
        self.join()
        self._stop = None

    def join(self, prefix: str = "", seconds: float | None = None) -> None:
        until = None if seconds is None else time.monotonic() + seconds
        for name, thread in list(self._running.items()):
            if name.startswith(prefix) and thread.is_alive():
                thread.join(None if until is None else max(0, until - time.monotonic()))

    def _run(self, name: str, work: Callable[[], object], retry: float) -> None:
        try:
            if not self.do(name, work):
                self.pause(name, retry)
        except KeyboardInterrupt:
            pass
        finally:
            del self._running[name]
            self._on_end()
