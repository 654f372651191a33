"""An NVIDIA GPU's name, memory and energy, from the library that comes with its driver.

It is called directly, since a board has nothing installed for us. Any reading may be missing: a Jetson has few.
"""

import contextlib
import ctypes
import time
from collections.abc import Callable
from typing import Any

ENERGY_SECONDS = 0.3
TICK_SECONDS = 1.0
"""The energy counter moves every 20 to 100 ms. If it stands still for this long, the GPU does not count energy."""


def gpus() -> list[dict[str, Any]]:
    if (nvml := _load_nvml()) is None:
        return []
    found = [{"name": gpu.name, "memory": gpu.total_memory, "driver": gpu.driver} for gpu in _devices(nvml)]
    nvml.nvmlShutdown()
    return found


def energy_counters() -> list[Callable[[], float | None]]:
    nvml = _load_nvml()
    return [gpu.joules for gpu in _devices(nvml) if gpu.joules() is not None] if nvml else []


def cuda_device(ordinal: int) -> "Gpu | None":
    """Find a CUDA device by its PCI address, since CUDA orders devices differently from NVML and may see only some."""
    nvml, cuda = _load_nvml(), _load("libcuda.so.1", "cuInit", 0)
    device, address, handle = ctypes.c_int(), ctypes.create_string_buffer(32), ctypes.c_void_p()
    if nvml is None or cuda is None or cuda.cuDeviceGet(ctypes.byref(device), ordinal):
        return None
    if cuda.cuDeviceGetPCIBusId(address, len(address), device):
        return None
    return None if nvml.nvmlDeviceGetHandleByPciBusId_v2(address, ctypes.byref(handle)) else Gpu(nvml, handle)


class Gpu:
    def __init__(self, nvml: Any, handle: ctypes.c_void_p) -> None:
        self._nvml, self._handle = nvml, handle
        name, driver = ctypes.create_string_buffer(96), ctypes.create_string_buffer(80)
        nvml.nvmlDeviceGetName(handle, name, len(name))
        nvml.nvmlSystemGetDriverVersion(driver, len(driver))
        self.name = name.value.decode(errors="replace") or "NVIDIA GPU"
        self.driver = driver.value.decode(errors="replace")
        self.total_memory = self._memory(0)

    def used_memory(self) -> int | None:
        """Return the memory that all processes use. In a sandbox or a container, NVML cannot tell which is ours."""
        return self._memory(2)

    def joules(self) -> float | None:
        """Return the energy used since the driver was loaded."""
        value = ctypes.c_ulonglong()
        failed = self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle, ctypes.byref(value))
        return None if failed else value.value / 1000

    def joules_each(self, run: Callable[[], object]) -> float | None:
        """Return the whole device's energy for one `run`, averaged between two moves of its counter."""
        first = self._run_until_tick(run)
        if first is None:
            return None
        runs, until = 0, time.perf_counter() + ENERGY_SECONDS
        while time.perf_counter() < until:
            run()
            runs += 1
        last = self._run_until_tick(run)
        return last and (last[0] - first[0]) / (runs + last[1])

    def _run_until_tick(self, run: Callable[[], object]) -> tuple[float, int] | None:
        """Call `run` until the energy counter moves. Return its new value and the number of calls."""
        before, runs, until = self.joules(), 0, time.perf_counter() + TICK_SECONDS
        while before is not None and time.perf_counter() < until:
            run()
            runs += 1
            if (now := self.joules()) is not None and now > before:
                return now, runs
        return None

    def _memory(self, field: int) -> int | None:
        total_free_used = (ctypes.c_ulonglong * 3)()
        return None if self._nvml.nvmlDeviceGetMemoryInfo(self._handle, total_free_used) else total_free_used[field]


def _devices(nvml: Any) -> list[Gpu]:
    count = ctypes.c_uint()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    handles = enumerate(ctypes.c_void_p() for _ in range(count.value))
    return [Gpu(nvml, each) for at, each in handles if not nvml.nvmlDeviceGetHandleByIndex_v2(at, ctypes.byref(each))]


def _load_nvml() -> Any:
    return _load("libnvidia-ml.so.1", "nvmlInit_v2")


def _load(name: str, start: str, *arguments: int) -> Any:
    with contextlib.suppress(OSError, AttributeError):
        library = ctypes.CDLL(name)
        return None if getattr(library, start)(*arguments) else library
    return None
