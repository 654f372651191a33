import pytest

from runner.config.settings import Partition
from runner.measure.model.findings import find
from runner.measure.roofline import Peaks, add_utilisation
from runner.results.benchmark import Peak
from runner.results.run import Hardware
from tests.support.records import benchmark, layer

HARDWARE = Hardware(cpu="c", architecture="a", cores=1, memory=1, system="s")


def peak(ops=100e9):
    return Peak(source="measured", ops_per_second=ops, int8_ops_per_second=2 * ops, bytes_per_second=10e9)


def test_rates_shares_and_bounds():
    result = benchmark(
        layer("float", 1e-3, macs=25_000_000, bytes=1_000_000),
        layer("integer", 1e-3, macs=25_000_000, bytes=9_000_000, precision="int8"),
    )
    add_utilisation(result, peak())
    assert [(x.ops_per_second, x.utilisation, x.bound) for x in result.layers] == [
        (50e9, 0.5, "compute"),
        (50e9, 0.25, "memory"),
    ]
    assert (result.utilisation.ops_per_second, result.utilisation.share) == pytest.approx((50e9, 0.375))


def test_findings_are_ranked_by_the_time_at_stake():
    result = benchmark(
        layer("efficient", 10e-3, macs=450_000_000, bytes=1000),
        layer("streaming", 10e-3, macs=1000, bytes=90_000_000),
        layer("wasteful", 5e-3, macs=50_000_000, bytes=1000),
        layer("(a)", 1e-3, "ReorderInput"),
        layer("(b)", 2e-3, "Transpose"),
        layer("(negligible)", 1e-4, "Cast"),
        layer("q", 1.5e-3, "QuantizeLinear"),
        layer("tiny", 1e-3, "Add", calls=500),
    )
    add_utilisation(result, peak())
    assert [(found.kind, found.seconds, found.layers) for found in find(result, on_cpu=True)] == [
        ("below_roofline", pytest.approx(4e-3), ["wasteful"]),
        ("layout", 3e-3, ["(b)", "(a)"]),
        ("quantise", 1.5e-3, ["q"]),
        ("too_short", 1e-3, ["tiny"]),
    ]


def test_a_layer_left_on_the_cpu_is_a_finding_and_is_not_held_to_the_devices_peak():
    result = benchmark(layer("fast", 1, provider="NPU", macs=9), layer("left", 1e-3, macs=9), providers=["NPU"])
    add_utilisation(result, peak())
    assert result.layers[1].utilisation is None
    assert ("fallback", ["left"]) in [(found.kind, found.layers) for found in find(result, on_cpu=False)]


def test_the_peak_is_measured_once_for_each_thread_count_and_again_when_outrun(tmp_path):
    readings = [peak(10e9), peak(20e9), peak(90e9)]

    def ask(threads, macs, trusted=True, **partition):
        peaks = Peaks(tmp_path, Partition(name="p", **partition), HARDWARE, trusted)
        return peaks.for_benchmark(
            benchmark(layer("a", 1, macs=macs), threads=threads), lambda: readings.pop(0)
        ).ops_per_second

    assert [ask(1, 1), ask(1, 1), ask(2, 1), ask(1, 40e9), ask(1, 1), ask(1, 1, peak_tops=2)] == [
        10e9,
        10e9,
        20e9,
        90e9,
        90e9,
        2e12,
    ]
    readings += [peak(1), peak(2)]
    assert [ask(3, 0, trusted=False), ask(3, 0)] == [1, 2]


@pytest.mark.parametrize(("second", "expected"), [(90e9, 90e9), (5e9, 10e9)])
def test_a_first_peak_that_is_outrun_is_measured_again_at_once(tmp_path, second, expected):
    readings = [peak(10e9), peak(second)]
    peaks = Peaks(tmp_path, Partition(name="p"), HARDWARE, trusted=True)
    for macs in (40e9, 1):
        assert peaks.for_benchmark(benchmark(layer("a", 1, macs=macs)), lambda: readings.pop(0)) == peak(expected)
        assert readings == []
