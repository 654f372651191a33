"""Against stand-ins for NVIDIA's libraries and for the CUDA provider, which computes on the CPU here."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import graphs, needs

pytestmark = pytest.mark.part

WATTS = 50
# CUDA's first device is NVML's second. The energy counter moves every 50 ms.
DRIVER = f"""
#include <stdlib.h>
#include <string.h>
#include <time.h>
typedef unsigned long long big;
int cuInit(int flags) {{ return 0; }}
int cuDeviceGet(int *device, int ordinal) {{ *device = ordinal; return ordinal; }}
int cuDeviceGetPCIBusId(char *text, int size, int device) {{ strcpy(text, "0000:02:00.0"); return 0; }}
int nvmlInit_v2() {{ return 0; }}
int nvmlShutdown() {{ return 0; }}
int nvmlSystemGetDriverVersion(char *text, int size) {{ strcpy(text, "550.1"); return 0; }}
int nvmlDeviceGetCount_v2(unsigned *count) {{ *count = 2; return 0; }}
int nvmlDeviceGetHandleByIndex_v2(int index, big *handle) {{ *handle = (1ULL << 40) + index; return 0; }}
int nvmlDeviceGetHandleByPciBusId_v2(char *id, big *handle) {{ *handle = (1ULL << 40) + (id[6] == '2'); return 0; }}
int nvmlDeviceGetName(big handle, char *text, int size) {{
    strcpy(text, handle == (1ULL << 40) + 1 ? "Fast GPU" : "Display GPU"); return 0;
}}
int nvmlDeviceGetMemoryInfo(big handle, big *memory) {{
    memory[0] = 8000000000; memory[2] = 5000000000 + (getenv("LOADED") ? 300000000 : 0); return 0;
}}
int nvmlDeviceGetTotalEnergyConsumption(big handle, big *energy) {{
    struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now);
    *energy = (now.tv_sec * 20 + now.tv_nsec / 50000000) * 50 * {WATTS}; return getenv("NO_ENERGY") ? 3 : 0;
}}
"""
RUNTIME = """
import json, os, pathlib, sys, time
del sys.modules["onnxruntime"], sys.path[0]
import onnxruntime as ort

class Session(ort.InferenceSession):
    def __init__(self, model, settings, providers, provider_options):
        super().__init__(model, settings, providers=["CPUExecutionProvider"])
        os.environ["LOADED"], self._asked = "1", providers
        print("session", json.dumps([settings.enable_profiling, os.environ["CUDA_LAUNCH_BLOCKING"], provider_options]))

    def get_providers(self):
        return self._asked

    def run(self, *arguments):
        time.sleep(0.01)
        return super().run(*arguments)

    def end_profiling(self):
        file = pathlib.Path(super().end_profiling())
        file.write_text(file.read_text().replace("CPUExecutionProvider", self._asked[0]))
        return str(file)

ort.InferenceSession = Session
ort.get_available_providers = lambda: ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
"""


@pytest.fixture
def gpu(daisy, project, tmp_path):
    (folder := tmp_path / "nvidia/onnxruntime").mkdir(parents=True)
    (folder / "__init__.py").write_text(RUNTIME)
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        build = [needs.program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", folder.parent / name]
        subprocess.run(build, input=DRIVER, text=True, check=True)
    daisy.env["LD_LIBRARY_PATH"] = place = str(folder.parent)
    daisy.partitions(rack={"mounts": place, "env": {"LD_LIBRARY_PATH": place, "PYTHONPATH": place}})
    project.write("m.onnx", graphs.small_cnn().SerializeToString())


def sessions(daisy):
    return sorted(json.loads(line[8:]) for line in daisy.log(1).splitlines() if line.startswith("session "))


def test_the_gpu_that_ran_is_named_with_its_memory_and_energy(daisy, project, gpu):
    project.workflow({"cnn": {"model": "m.onnx", "providers": ["CUDAExecutionProvider"]}})
    job = daisy.job(project)
    [result] = job["benchmarks"]
    assert [each["name"] for each in job["hardware"]["gpus"]] == ["Display GPU", "Fast GPU"]
    assert (result["versions"]["gpu"], result["metrics"]["gpu_memory"]["median"]) == ("Fast GPU", 300_000_000)
    assert 0.007 * WATTS < result["metrics"]["gpu_energy"]["median"] < 0.1 * WATTS
    assert sessions(daisy) == [[False, "0", [{}]], [True, "1", [{}]]]
    assert any("each launch waiting for the GPU" in note for note in result["notes"])
    assert "GPU energy" in Path(job["report"]).read_text()


def test_tensorrt_builds_its_engine_once_and_a_missing_counter_is_no_zero(daisy, project, gpu):
    keys = {"model": "m.onnx", "providers": ["TensorrtExecutionProvider"], "env": {"NO_ENERGY": 1}}
    project.workflow({"cnn": keys})
    assert "gpu_energy" not in daisy.job(project)["benchmarks"][0]["metrics"]
    assert len({options["trt_engine_cache_path"] for *_, [options] in sessions(daisy)}) == 1
