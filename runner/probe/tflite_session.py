"""Timing a TFLite model: whole or, for its layers, one operator at a time."""

import contextlib
import os
import platform
import time
from collections.abc import Callable
from typing import Any

from .arrays import read_arrays, read_feeds, write_arrays
from .compilers import capturing
from .machine import peak_memory
from .protocol import RefusalError
from .session import Session
from .tflite_engines import BUILTIN, Engine, LiteRt, Micro, import_litert, import_micro

MAX_TIMES = 30


class TfliteSession(Session):
    """Neither runtime tells Python the time of an operator."""

    _engine: Engine
    _package: Callable[[], object]

    def __init__(self) -> None:
        super().__init__()
        import numpy

        with contextlib.suppress(RefusalError):  # `load` tells of it. It is no part of the load time.
            self._package()
        self._numpy = numpy
        self._delegated: list[list[str]] | None = None
        self._slices: dict[str, tuple[Engine, list[Any], list[float]]] | None = None

    def finish(self, feeds: str = "", outputs: str | None = None) -> dict[str, Any]:
        peak, step = peak_memory(), max(1, len(self._timed) // MAX_TIMES)
        if outputs:
            results = enumerate(self._engine.outputs([*feed.values()]) for feed in read_feeds(self._numpy, feeds))
            found = {f"{at} {name}": value for at, values in results for name, value in values.items()}
            write_arrays(self._numpy, outputs, found)
        slices = {name: [each[2][at] for at in self._timed[::step]] for name, each in (self._slices or {}).items()}
        timed = {"load_seconds": self._load_seconds, "first_seconds": self._first_seconds, "slices": slices}
        return timed | {"peak_memory": peak, "delegated": self._delegated}

    def _load(self, model: str, inputs: str, start: Callable[[bytes], Engine]) -> dict[str, str]:
        self._values = list(read_arrays(self._numpy, inputs).values())
        started = time.perf_counter()
        with open(model, "rb") as file:
            self._engine = start(file.read())
        self._load_seconds = time.perf_counter() - started
        self._engine.feed(self._values)
        return {"python": platform.python_version(), **self._engine.versions, "numpy": self._numpy.__version__}

    def _load_slices(self, file: str, start: Callable[[str, bytes], Engine | None]) -> None:
        """One that cannot run on its own, such as one that uses a variable, is left out."""
        arrays, self._slices = read_arrays(self._numpy, file), {}
        for name in (name for name in arrays if " " not in name):
            with contextlib.suppress(RefusalError, RuntimeError, ValueError):
                if engine := start(name, arrays[name].tobytes()):
                    engine.feed(values := _values(arrays, name, engine))
                    engine.invoke()
                    self._slices[name] = engine, values, []

    def _run(self) -> float:
        """Slices run in the model's order, so that they find the caches much as they do there."""
        self._runs += 1
        if self._slices is None:
            return self._time(self._engine, self._values)
        for engine, values, times in self._slices.values():
            times.append(self._time(engine, values))
        return sum(times[-1] for _, _, times in self._slices.values())

    def _time(self, engine: Engine, values: list[Any]) -> float:
        invoke, clock = engine.invoke, time.perf_counter
        started = clock()
        invoke()
        return clock() - started


class LiteRtSession(TfliteSession):
    _package = staticmethod(import_litert)

    def load(
        self,
        model: str,
        inputs: str,
        threads: int,
        provider: str,
        options: dict[str, str],
        slices: str | None,
        whole: bool,
    ) -> dict[str, str]:
        """With `whole`, the delegate runs only the model that it has compiled, and no slice."""
        versions = self._load(model, inputs, lambda content: LiteRt(content, provider, options, threads))
        self._delegated = parts = self._engine.delegated()  # type: ignore[attr-defined]
        taken = {name for part in parts or [] for name in part}

        def start(name: str, content: bytes) -> Engine | None:
            is_left = bool(parts) and name not in taken
            return (
                None if whole and not is_left else LiteRt(content, BUILTIN if is_left else provider, options, threads)
            )

        if slices:
            self._load_slices(slices, start)
        return versions


class MicroSession(TfliteSession):
    _package = staticmethod(import_micro)

    def load(self, model: str, inputs: str, slices: str | None) -> dict[str, str]:
        versions = self._load(model, inputs, Micro)
        if slices:
            self._load_slices(slices, lambda _, content: Micro(content))
        return versions

    def unsupported(self, slices: str) -> dict[str, str]:
        """Why each operator that it cannot run is refused. A kernel may abort, so each is tried in a child."""
        arrays, found = read_arrays(self._numpy, slices), {}
        import_micro()
        for name in (name for name in arrays if " " not in name):
            reading, writing = os.pipe()
            if not (child := os.fork()):
                try:
                    os.write(writing, _why_not(arrays, name).encode()[:300])
                finally:
                    os._exit(0)
            os.close(writing)
            crashed = os.waitpid(child, 0)[1]
            reason = os.read(reading, 300).decode(errors="replace")
            if reason or crashed:
                found[name] = reason or "its kernel crashed"
            os.close(reading)
        return found

    def arena(self) -> int | None:
        return self._engine.arena() if isinstance(self._engine, Micro) else None

    def _time(self, engine: Engine, values: list[Any]) -> float:
        engine.feed(values)  # It uses the inputs' memory again.
        return super()._time(engine, values)


def _values(arrays: dict[str, Any], name: str, engine: Engine) -> list[Any]:
    return [arrays.get(f"{name} {at}") for at in range(len(engine.inputs))]


def _why_not(arrays: dict[str, Any], name: str) -> str:
    try:
        engine = Micro(arrays[name].tobytes())
        engine.feed(_values(arrays, name, engine))
        with capturing(2) as printed, contextlib.suppress(RuntimeError):
            engine.invoke()
            return ""
    except (RefusalError, RuntimeError, ValueError) as error:
        return str(error)
    return printed[0].strip().partition("\n")[0] or "its kernel failed"
