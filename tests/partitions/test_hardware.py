import msgspec
import pytest

from runner.measure.benchmark import THROTTLED, record_conditions
from runner.partitions.workspace import Conditions
from runner.probe.host import hardware
from runner.results.benchmark import Benchmark
from runner.results.history import _setting
from runner.results.run import Gpu, Hardware, JobResult

ZONE, CPU = "sys/class/thermal/thermal_zone", "sys/devices/system/cpu/cpu"


def machine(top, files):
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{content}\n")
    return str(top)


def test_a_board_is_described_by_its_model_features_and_governor(tmp_path):
    files = {
        "proc/cpuinfo": "processor\t: 0\nFeatures\t: fp asimd evtstrm asimddp cpuid\nCPU part\t: 0xd0b",
        "sys/firmware/devicetree/base/model": "Raspberry Pi 5 Model B\0",
        **{f"{CPU}{number}/cpufreq/scaling_governor": "ondemand" for number in range(4)},
    }
    found = msgspec.convert(hardware.describe(machine(tmp_path, files)), Hardware)
    assert (found.cpu, found.features, found.governor) == ("Raspberry Pi 5 Model B", ["asimd", "asimddp"], "ondemand")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {}, (None, None)),
        ({f"{ZONE}0/temp": 51500, f"{ZONE}1/temp": 100000, f"{ZONE}2/temp": -256000}, {}, (51.5, None)),
        ({"sys/class/hwmon/hwmon0/name": "coretemp", "sys/class/hwmon/hwmon0/temp1_input": 100000}, {}, (100, None)),
        ({f"{CPU}0/thermal_throttle/core_throttle_count": 7}, {}, (None, False)),
        (*({f"{CPU}0/thermal_throttle/core_throttle_count": count} for count in (7, 8)), (None, True)),
        ({"sys/devices/platform/soc/soc:firmware/get_throttled": 50000}, {}, (None, False)),
        ({}, {"sys/devices/platform/soc/soc:firmware/get_throttled": 50005}, (None, True)),
        (
            {f"{ZONE}0/temp": 60000, "sys/class/thermal/cooling_device0/type": "cpufreq-cpu0"},
            {f"{ZONE}0/temp": 95000, "sys/class/thermal/cooling_device0/cur_state": 2},
            (95, True),
        ),
    ],
)
def test_heat_and_throttling_are_recorded_where_the_machine_tells(tmp_path, before, after, expected):
    result = Benchmark(name="a", kind="command", status="ok")
    record_conditions(
        result, *(Conditions(**hardware.conditions(machine(tmp_path, files))) for files in (before, after))
    )
    assert (result.temperature, result.throttled) == expected
    assert result.notes == [THROTTLED] * bool(expected[1])


@pytest.mark.parametrize(
    ("change", "marked"),
    [
        ({"memory": 7_900_000_000}, []),
        ({"memory": 5_900_000_000}, ["hardware"]),
        ({"features": ["avx2"]}, ["hardware"]),
        ({"governor": "powersave"}, ["hardware"]),
        ({"gpus": [Gpu(name="Orin", memory=None, driver="1")]}, ["hardware", "runtime"]),
        ({"image": "a@sha256:1"}, ["runtime"]),
    ],
)
def test_history_tells_other_hardware_apart(change, marked):
    one = Hardware(cpu="c", architecture="a", cores=4, memory=8_000_000_000, system="s")
    jobs = (
        JobResult(partition="p", status="ok", hardware=each) for each in (one, msgspec.structs.replace(one, **change))
    )
    before, after = (_setting(job, Benchmark(name="a", kind="command", status="ok")) for job in jobs)
    assert [name for name in before if before[name] != after[name]] == marked
