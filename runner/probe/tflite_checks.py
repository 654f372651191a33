"""A TFLite model's sessions that are not timed: for accuracy and for compiling."""

import gc
from pathlib import Path
from typing import Any

from .arrays import read_feeds, top_classes
from .compilers import capturing, tool_files
from .tflite_engines import XNNPACK, Engine, LiteRt, Micro, import_litert


class LiteRtChecks:
    def choose(self, model: str, threads: int, providers: list[str], options: dict[str, str]) -> None:
        import numpy

        self._numpy, self._model, self._threads = numpy, Path(model), threads
        self._provider, self._options = [*providers, XNNPACK][0], options
        self._engine: Engine | None = None

    def tools(self, option: str) -> list[object]:
        return [import_litert()[1], *tool_files(self._options[option])]

    def predict(self, feeds: str, output: str, batch: int, are_scores: bool) -> list[list[int]]:
        self._engine = self._engine or self._open()
        outputs = (self._engine.outputs([*feed.values()])[output] for feed in read_feeds(self._numpy, feeds))
        return [top for value in outputs for top in top_classes(self._numpy, value, batch, are_scores)]

    def watch(self, feeds: str, report: str | None) -> dict[str, Any]:
        """One session's whole life, with all that it prints."""
        with capturing() as printed:
            engine = self._open()
            for feed in read_feeds(self._numpy, feeds):
                engine.outputs([*feed.values()])
            del engine
            gc.collect()
        return {"printed": printed[0], "reports": []}

    def _open(self) -> Engine:
        """A compiler's library lies among its tools."""
        beside = (Path(folder, self._provider) for folder in self._options.values() if self._provider.endswith(".so"))
        provider = next((str(file) for file in beside if file.is_absolute() and file.is_file()), self._provider)
        return LiteRt(self._model.read_bytes(), provider, self._options, self._threads)


class MicroChecks(LiteRtChecks):
    def _open(self) -> Engine:
        return Micro(self._model.read_bytes())
