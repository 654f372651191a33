"""`mode: control` and `mode: manual`, as programs written for Daisytuner use them."""

import io

import pytest

from runner.errors import DaisyError
from runner.measure.command.manual_mode import MARKER, read_reported
from tests.support.dockerd import BUSYBOX
from tests.support.marks import part

SAY = 'say() { echo $1 >"$PERF_CTL_FIFO"; read -r _ <"$PERF_ACK_FIFO"; }; '


@pytest.fixture(params=["probe", part("shell")])
def either_timer(request, daisy):
    if request.param == "shell":
        daisy.partitions(box=request.getfixturevalue("dockerd").partition(BUSYBOX))


def reporting(*lines):
    appended = "".join(f"echo '{line}'; " for line in (*lines, MARKER))
    command = f'for _ in $(seq $DAISY_CI_MEASUREMENTS); do {appended} done >>"$DAISY_CI_RUNTIME_OUTPUT"'
    return {"command": command, "mode": "manual", "measurements": 3}


def test_only_what_is_enabled_is_timed(daisy, project, either_timer):
    stretch = "say enable; sleep 0.05; say disable; sleep 0.3; "
    commands = {
        "region": "sleep 1; say enable; sleep 0.1; say disable",
        "twice": stretch * 2,
        "left on": "sleep 0.6; say enable; sleep 0.1",
        "never": "true",
        "fails": "say enable; exit 3",
    }
    project.workflow({name: {"command": SAY + text, "control": True} for name, text in commands.items()})
    *timed, never, fails = daisy.job(project, status=1)["benchmarks"]
    assert [0.1 <= each["latency"]["median"] < 0.35 for each in timed] == [True] * 3
    assert "cpu_time" not in timed[0]["metrics"]
    assert 'never wrote "enable"' in never["error"]
    assert "status 3" in fails["error"]


def test_a_program_reports_its_own_measurements(daisy, project, either_timer):
    told = 'echo "told $DAISY_CI_STAGE $DAISY_CI_RUN_NAME $DAISY_CI_MEASUREMENT_MODE $DAISY_CI_MEASUREMENTS"'
    benchmarks = {
        "own": reporting("duration_time,ms,12.5", "energy-pkg,Joules,2", "rate,tokens/s,40"),
        "silent": {"command": told, "mode": "manual", "measurements": 7},
    }
    project.workflow(benchmarks, build="echo stage=$DAISY_CI_STAGE")
    own, silent = daisy.job(project, status=1)["benchmarks"]
    assert own["latency"]["samples"] == [0.0125] * 3
    assert [(own["metrics"][n]["median"], own["metrics"][n]["unit"]) for n in ("energy", "rate")] == [
        (2, "J"),
        (40, "tokens/s"),
    ]
    assert "wrote no measurement" in silent["error"]
    assert {"stage=build", "told run silent manual 7"} <= set(daisy.log(1).splitlines())


def test_custom_metrics_are_compared_gated_and_limited(daisy, project):
    def write(rate, errors):
        lines = "duration_time,s,1", f"rate,B/s,{rate}", f"errors,,{errors}"
        given = reporting(*lines) | {"higher_is_better": "rate"}
        project.workflow(
            {
                "gated": given | {"gate": ["rate", "errors"]},
                "limited": given | {"limits": {"rate": {"min": "1.5kB/s"}}},
                "absent": given | {"limits": {"gone": {"max": 1}}},
            }
        )

    write(2000, 0)
    project.commit()
    write(1000, 0)
    gated, limited, absent = daisy.job(project, "--base", "HEAD", status=1)["benchmarks"]
    changes = gated["comparison"]["metrics"]
    assert (changes["rate"]["verdict"], changes["errors"]["verdict"]) == ("worse", "unchanged")
    assert changes["rate"]["ratio"] == pytest.approx(0.5)
    tripped = [[gate["name"] for gate in each["gates"] if gate["tripped"]] for each in (gated, limited, absent)]
    assert tripped == [["worse rate"], ["rate"], ["gone"]]


def test_reports_are_read_as_programs_write_them():
    text = f"name,unit,value\r\n duration_time , us , 5e2\r\n\r\n{MARKER}\r\nduration_time,s,1\r\nloss,,-2"
    seconds, readings = read_reported(io.StringIO(text))
    assert (seconds, readings["loss"].value) == (pytest.approx([0.0005, 1]), -2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("duration_time,s,1,5", "a point for decimals"),
        ("duration_time,s,nan", "finite"),
        ("duration_time,kg,1", "must be a time"),
        ("duration_time,s,-1", "must be a time"),
        ("duration_time,s,0", "is 0"),
        ("a,ms,1\na,s,1", ":2: "),
    ],
)
def test_a_bad_report_is_refused_with_its_line(text, words):
    with pytest.raises(DaisyError, match=words):
        read_reported(io.StringIO(text))


def test_a_gate_cannot_be_passed_by_zero_another_unit_or_silence(daisy, project):
    cases = {
        "from zero": ("it,,0", "it,,600"),
        "negative": ("it,,-900", "it,,-10"),
        "unit": ("it,ms,10", "it,s,5"),
        "other kind": ("it,ms,10", "it,apples,1"),
        "same time": ("it,ms,2000", "it,s,2"),
        "energy": ("energy-pkg,Joules,1", "other,,1"),
    }
    for side in (0, 1):
        gates = {name: {"gate": "energy" if name == "energy" else "it"} for name in cases}
        project.workflow(
            {name: reporting("duration_time,s,1", both[side]) | gates[name] for name, both in cases.items()}
        )
        if not side:
            project.commit()
    found = daisy.job(project, "--base", "HEAD", status=1)["benchmarks"]
    assert [each["name"] for each in found if not each["gates"][0]["tripped"]] == ["same time"]


def test_mistyped_names_fail_and_reported_memory_meets_its_limit(daisy, project):
    given = reporting("duration_time,s,1", "throughput,,5", "memory,MB,900", "ram,GB,1")
    limited = given | {"limits": {"memory": {"max": "200MB"}}}
    project.workflow({"higher": given | {"higher_is_better": "thruput"}, "memory": limited})
    higher, memory = daisy.job(project, status=1)["benchmarks"]
    assert 'did you mean "throughput"' in higher["error"]
    assert [(gate["value"], gate["tripped"]) for gate in memory["gates"]] == [(9e8, True)]


def test_the_times_within_a_measurement_add_up():
    text = f"duration_time,s,1\nduration_time,s,2\n{MARKER}\nduration_time,s,4\n{MARKER}\n"
    assert read_reported(io.StringIO(text))[0] == [3, 4]
