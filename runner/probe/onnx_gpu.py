"""What a session on an NVIDIA GPU needs beside one on the CPU.

Its latency needs nothing: inputs and outputs are numpy arrays, so an inference returns only when the GPU has finished.
"""

import os
from collections.abc import Callable
from typing import Any

from .nvml import cuda_device

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


class GpuSession:
    def __init__(self, ort: Any, options: dict[str, str], *, profiled: bool) -> None:
        """Before anything has started CUDA."""
        # The profiler's clock is the host's, so it would time a layer's launch and not its work.
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1" if profiled else "0"
        if hasattr(ort, "preload_dlls"):  # CUDA and cuDNN, where pip installed them.
            ort.preload_dlls()
        ordinal = options.get("device_id", "0")
        self._gpu = cuda_device(int(ordinal)) if ordinal.isdigit() else None
        self._profiled = profiled
        self._used_before = self._gpu.used_memory() if self._gpu else None
        self._memory: int | None = None
        self.versions = {"gpu": self._gpu.name, "driver": self._gpu.driver} if self._gpu else {}

    def warmed_up(self) -> None:
        """Not later: then the other side of a comparison has its memory too."""
        if self._gpu and self._used_before is not None and (used := self._gpu.used_memory()) is not None:
            self._memory = used - self._used_before

    def readings(self, run: Callable[[], object]) -> tuple[int | None, float | None]:
        """Bytes of memory, and joules for an inference."""
        return self._memory, self._gpu.joules_each(run) if self._gpu and not self._profiled else None


def with_engine_cache(providers: list[str], options: dict[str, str], model: str) -> dict[str, str]:
    """TensorRT takes minutes to build an engine, so all rounds of one side share one."""
    if providers[:1] != [TENSORRT]:
        return options
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": f"{model}-engines"} | options
