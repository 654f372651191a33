"""Sessions that are not timed, with the options of those that are: for accuracy, kernels' outputs and compiling."""

import gc
import os
import shutil
from typing import Any

from .arrays import read_feeds, top_classes, write_arrays
from .compilers import capturing, tool_files
from .onnx_files import add_outputs, drop_weights
from .onnx_gpu import with_engine_cache
from .onnx_options import CPU, import_runtime, open_session, session_options


class OnnxChecks:
    def __init__(self) -> None:
        self._session: Any = None

    def choose(self, model: str, threads: int, providers: list[str], options: dict[str, str]) -> None:
        self._ort = import_runtime()
        import numpy

        self._numpy, self._model, self._threads = numpy, model, threads
        self._providers, self._options, self._session = providers or [CPU], options, None

    def tools(self, option: str) -> list[object]:
        return [self._ort.__version__, *tool_files(self._options[option])]

    def predict(self, feeds: str, output: str, batch: int, are_scores: bool) -> list[list[int]]:
        self._session = self._session or self._open(self._model)
        outputs = (self._session.run([output], feed)[0] for feed in read_feeds(self._numpy, feeds))
        return [top for value in outputs for top in top_classes(self._numpy, value, batch, are_scores)]

    def save_graph(self, folder: str) -> None:
        """As it runs, in "whole.onnx"; and without its weights, in "light.onnx"."""
        os.makedirs(folder)
        self._open(self._model, saving=f"{folder}/whole.onnx")
        drop_weights(shutil.copyfile(f"{folder}/whole.onnx", f"{folder}/light.onnx"))

    def dump(self, folder: str, feeds: str, feed: int, tensors: list[str], more_outputs: list[str]) -> None:
        """An output added to the model itself could undo a fusion. In the saved graph, left as it is, it cannot."""
        add_outputs(f"{folder}/whole.onnx", more_outputs)
        session = self._open(f"{folder}/whole.onnx", graph_optimization_level="disable")
        values = session.run(tensors, read_feeds(self._numpy, feeds)[feed])
        write_arrays(self._numpy, f"{folder}/tensors.npz", dict(zip(tensors, values, strict=True)))

    def watch(self, feeds: str, report: str | None) -> dict[str, Any]:
        """One session's whole life, with all that it prints. `report` is its method to call after each inference."""
        reports = []
        with capturing() as printed:
            session = self._open(self._model)
            for feed in read_feeds(self._numpy, feeds):
                session.run(None, feed)
                if report and hasattr(session, report):
                    reports.append({name: int(value) for name, value in getattr(session, report)().items()})
            del session
            gc.collect()
        return {"printed": printed[0], "reports": reports}

    def _open(self, model: str, saving: str = "", **more: str) -> Any:
        settings, rest = session_options(self._ort, self._threads, self._options | more)
        settings.optimized_model_filepath = saving
        rest = with_engine_cache(self._providers, rest, self._model)
        return open_session(self._ort, model, settings, self._providers, rest)
