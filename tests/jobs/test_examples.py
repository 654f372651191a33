import shutil

import pytest

from tests.support import needs

pytestmark = pytest.mark.slow


@pytest.fixture
def example(daisy, project):
    def run(name):
        shutil.copytree(needs.ROOT / "examples" / name, project.path, dirs_exist_ok=True)
        return {benchmark["name"]: benchmark for benchmark in daisy.job(project)["benchmarks"]}

    return run


def test_matmul(example):
    for name in ("cc", "valgrind"):
        needs.program(name)
    needs.perf()
    found = example("matmul")
    for way in ("naive", "reordered", "tiled"):
        benchmark = found[f"matmul/{way}"]
        assert benchmark["profile"]["functions"][0]["name"].startswith(f"multiply_{way}")
        assert benchmark["metrics"]["instructions"]["median"] > 512**3 / 8
        assert ("flop_dp" in benchmark["metrics"]) != ("flop_dp" in benchmark["unavailable"])
    [ratio] = found["matmul/reordered"]["baselines"]
    assert (ratio["baseline"], ratio["rounds"]) == ("matmul/naive", 8)
    assert ratio["interval"][0] < ratio["ratio"] < 0.8


def test_python(example):
    found = example("python")
    assert found["whole"]["profile"]["functions"][0]["name"] == "is_prime"
    assert [each["mode"] for each in found.values()] == ["automatic", "control", "manual"]
    timed = found["self-timed"]
    assert len(timed["latency"]["samples"]) == 5
    assert timed["metrics"]["throughput"]["median"] == pytest.approx(250_000 / timed["latency"]["median"])


def test_onnx(example):
    found = example("onnx")
    assert found["cnn/float"]["model"]["macs"] == 4 * found["cnn/small"]["model"]["macs"]
    assert found["cnn/int8"]["quantization"]["options"]["type"] == "int8"
    assert found["cnn/small"]["baselines"][0]["ratio"] < 0.7
