"""Timing inferences of one ONNX Runtime session."""

import contextlib
import os
import platform
import re
import time
from typing import Any

from .arrays import read_arrays, read_feeds, write_arrays
from .machine import peak_memory
from .onnx_files import drop_weights
from .onnx_gpu import CUDA, TENSORRT, GpuSession, with_engine_cache
from .onnx_options import CPU, import_runtime, open_session, session_options
from .protocol import RefusalError
from .session import Session

_TOO_NEW = {
    "IR version": r"Unsupported model IR version: (\d+), max supported IR version: (\d+)",
    "opset": r"Opset (\d+) is under development.*till opset (\d+)",
}


class OnnxSession(Session):
    def __init__(self) -> None:
        super().__init__()
        with contextlib.suppress(RefusalError):  # `load` tells of it. Importing now lets both sides do so at once.
            import_runtime()

    def load(
        self,
        model: str,
        inputs: str,
        threads: int,
        providers: list[str],
        options: dict[str, str],
        profile: str | None,
    ) -> dict[str, Any]:
        """`profile` is a folder for the profile and the optimised graph, or None for a plain session."""
        ort = import_runtime()
        import numpy

        self._feed = read_arrays(numpy, inputs)
        self._profile = profile
        self._gpu = GpuSession(ort, options, profiled=bool(profile)) if {CUDA, TENSORRT} & set(providers) else None
        self._graph = "exact" if profile else None

        def start(graph_folder: str | None) -> Any:
            settings, rest = session_options(ort, threads, options)
            if profile:
                settings.enable_profiling = True
                settings.profile_file_prefix = os.path.join(profile, "profile")
            if graph_folder:
                _save_graph(settings, graph_folder)
            return open_session(ort, model, settings, providers or [CPU], with_engine_cache(providers, rest, model))

        def start_without_graph(folder: str) -> Any:
            self._graph = None
            with contextlib.suppress(Exception):  # The CPU may lack an operator that the provider has.
                settings = session_options(ort, threads, options)[0]
                _save_graph(settings, folder)
                open_session(ort, model, settings, [CPU], {})
                self._graph = "cpu-only"
            return start(None)

        started = time.perf_counter()
        try:
            self._session = _with_graph_if_possible(start, start_without_graph, profile)
        except RefusalError:
            raise
        except Exception as error:
            raise RefusalError(_why_not_loaded(str(error), ort.__version__), bad_input=True) from None
        self._load_seconds = time.perf_counter() - started
        return {
            "python": platform.python_version(),
            "onnxruntime": ort.__version__,
            "numpy": numpy.__version__,
            **(self._gpu.versions if self._gpu else {}),
        }

    def warm_up(self, runs: int | None) -> None:
        super().warm_up(runs)
        if self._gpu:
            self._gpu.warmed_up()

    def finish(self, feeds: str = "", outputs: str | None = None) -> dict[str, Any]:
        """`outputs` is a file for those of each of `feeds`, called "NUMBER NAME"."""
        peak = peak_memory()
        if outputs:
            import numpy

            names = [entry.name for entry in self._session.get_outputs()]
            results = enumerate(self._session.run(None, feed) for feed in read_feeds(numpy, feeds))
            found = {f"{at} {name}": value for at, values in results for name, value in zip(names, values, strict=True)}
            write_arrays(numpy, outputs, found)
        if self._profile:
            os.replace(self._session.end_profiling(), os.path.join(self._profile, "profile.json"))
        if has_graph := os.path.exists(graph := f"{self._profile}/optimised.onnx"):
            drop_weights(graph)
        gpu_memory, gpu_energy = self._gpu.readings(self._run) if self._gpu else (None, None)
        return {
            "gpu_memory": gpu_memory,
            "gpu_energy": gpu_energy,
            "load_seconds": self._load_seconds,
            "first_seconds": self._first_seconds,
            "peak_memory": peak,
            "timed_runs": self._timed,
            "graph": self._graph if has_graph else None,
        }

    def _run(self) -> float:
        run, feed, clock = self._session.run, self._feed, time.perf_counter
        self._runs += 1
        started = clock()
        run(None, feed)
        return clock() - started


def _why_not_loaded(error: str, version: str) -> str:
    for what, pattern in _TOO_NEW.items():
        if found := re.search(pattern, error, re.DOTALL):
            return (
                f"it has {what} {found[1]}, and ONNX Runtime {version} on this partition supports up to {found[2]}. "
                f"Export it with {what} {found[2]} or lower, or upgrade ONNX Runtime there."
            )
    return f"ONNX Runtime {version} cannot load it: {error}"


def _save_graph(settings: Any, folder: str) -> None:
    """Have the optimised graph saved. Only its structure is needed, so its weights are sent nowhere."""
    os.makedirs(folder, exist_ok=True)
    weights = os.path.join(folder, "weights.bin")
    if not os.path.islink(weights):
        os.symlink(os.devnull, weights)
    settings.optimized_model_filepath = os.path.join(folder, "optimised.onnx")
    settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")


def _with_graph_if_possible(start: Any, otherwise: Any, folder: str | None) -> Any:
    try:
        return start(folder)
    except Exception as error:
        # A provider that compiles (TensorRT, OpenVINO) leaves a graph that cannot be saved.
        if folder and "compiled nodes" in str(error):
            return otherwise(folder)
        raise
