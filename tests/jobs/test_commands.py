import os
import signal
import sys

import pytest

from tests.support.driving import sleepers, wait_until
from tests.support.marks import plain_is_slow


def test_steps_run_in_order_with_their_environment(daisy, project, either_way):
    daisy.env["SECRET_TOKEN"] = "hunter2"
    project.write("sub dir/keep", "")
    env = {"PATH": "$PATH:$EXTRA", "EXTRA": "/x", "N": 1}
    project.workflow(
        {
            "count": {"command": "cat built && echo run >> count", "measurements": 3, "warmup": 1},
            "read": "echo lines=$(wc -l < count) state=$STATE token=$SECRET_TOKEN",
            "env": {
                "command": 'echo "${PWD##*/} ${PATH##*:} $N $DAISY_COMMIT $DAISY_REF $DAISY_PARTITION"',
                "cwd": "sub dir",
                "env": env,
            },
        },
        build="export STATE=1\necho from-build > built",
    )
    sha = project.commit()
    job = daisy.job(project)
    log = daisy.log(job["run"])
    assert "lines=4 state= token=\n" in log
    assert f"sub dir /x 1 {sha} refs/heads/main local\n" in log
    assert len(job["benchmarks"][0]["latency"]["samples"]) == 3
    assert job["isolated"] == either_way == ("not isolated" not in " ".join(job["notes"]))
    assert not (project.path / "built").exists()


@plain_is_slow
def test_wall_time_cpu_time_and_memory_are_the_commands_own(daisy, project, either_way):
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    project.workflow({"sleep": "sleep 0.3", "spin": f"python -c '{spin}'", "big": "python -c 'b\"x\" * 300_000_000'"})
    sleep, spin, big = (
        {k: v["median"] for k, v in (b["metrics"] | {"wall": b["latency"]}).items()}
        for b in daisy.job(project)["benchmarks"]
    )
    assert sleep["wall"] >= 0.3 > 3 * sleep["cpu_time"]
    assert 0.25 < spin["cpu_time"] < 0.6
    assert sleep["peak_memory"] < 7e6  # Less than any Python, so not the probe's own size.
    assert 300e6 < big["peak_memory"] < 400e6


@plain_is_slow
def test_one_failing_benchmark_does_not_cost_the_others(daisy, project, either_way):
    project.workflow(
        {
            "fails": "echo the reason >&2; exit 3",
            "crashes": "kill -SEGV $$",
            "typo": "if then",
            "absent": "no-such-program",
            "nowhere": {"command": "true", "cwd": "missing"},
            "no python": {"command": "true", "python": "venv/bin/python"},
            "hangs": {"command": "sleep 600", "timeout": 0.01},
            "piped": "cat nothing | wc -l",
            "fine": "cat; yes | head -1; yes | head -1",
        }
    )
    job = daisy.job(project, status=1)
    assert [b["status"] for b in job["benchmarks"]] == [*["failed"] * 6, "timeout", "failed", "ok"]
    expected = [
        "status 3. Its output ends:\n  the reason",
        "SIGSEGV",
        "syntax error",
        "not found",
        'no folder "missing"',
    ]
    for benchmark, words in zip(job["benchmarks"], [*expected, '"venv/bin/python"', "0.01 minutes"], strict=False):
        assert words in benchmark["error"]
        assert benchmark["latency"] is None


def test_a_failing_build_stops_at_once_and_its_page_says_why(daisy, project):
    project.workflow(build="echo compiler says no\nfalse\necho went on")
    job = daisy.job(project, status=1)
    assert job["error"] == "The build exited with status 1. Its output ends:\n  compiler says no"
    assert [benchmark["status"] for benchmark in job["benchmarks"]] == ["skipped"]
    with open(job["report"]) as page:
        assert "compiler says no" in page.read()


def hanging(project, **parameters):
    mark = f"600.{os.getpid()}"
    detached = f"(setsid env -i sleep {mark} &); trap '' TERM INT; sleep {mark}"
    project.workflow({"first": "true", "hangs": detached, "last": "true"}, **parameters)
    return mark


@plain_is_slow
def test_a_timeout_ends_the_whole_tree_and_keeps_what_finished(daisy, project, either_way):
    mark = hanging(project, timeout=0.1)
    job = daisy.job(project, status=1)
    assert [job["status"], *(b["status"] for b in job["benchmarks"])] == ["timeout", "ok", "timeout", "skipped"]
    assert 'Raise "timeout"' in job["error"]
    wait_until(lambda: not sleepers(mark), 5)


@plain_is_slow
@pytest.mark.parametrize("how", ["interrupt", "terminate", "cancel"])
def test_stopping_ends_the_whole_tree_and_keeps_what_finished(daisy, project, either_way, how):
    mark = hanging(project)
    process = daisy.start("run", project.path)
    wait_until(lambda: len(sleepers(mark)) == 2)
    if how == "cancel":
        daisy("runs", "cancel", 1)
    else:
        process.send_signal(signal.SIGINT if how == "interrupt" else signal.SIGTERM)
    daisy.finish(process, 1 if how == "cancel" else 130)
    [job] = daisy.json("runs", "show", 1)["runs"][0]["jobs"]
    assert [job["status"], *(b["status"] for b in job["benchmarks"])] == ["cancelled", "ok", "cancelled", "skipped"]
    wait_until(lambda: not sleepers(mark), 5)
    assert not list((daisy.home / "work").iterdir())


@plain_is_slow
def test_a_killed_runner_leaves_no_process(daisy, project, either_way):
    mark = hanging(project)
    process = daisy.start("run", project.path)
    wait_until(lambda: len(sleepers(mark)) == 2)
    process.kill()
    daisy.finish(process, -signal.SIGKILL)
    wait_until(lambda: not sleepers(mark), 5)


def test_jobs_of_two_runners_do_not_overlap(daisy, project, tmp_path):
    daisy.break_bubblewrap()
    project.workflow({"alone": f"mkdir {tmp_path}/busy && sleep 1 && rmdir {tmp_path}/busy"})
    for process in [daisy.start("run", project.path) for _ in range(2)]:
        daisy.finish(process)
    assert [run["status"] for run in daisy.json("runs", "list")["runs"]] == ["ok", "ok"]


def test_steps_have_a_python_of_their_own_over_ours(daisy, project, either_way):
    project.workflow({"where": "python -c 'import numpy, sys; print(\"prefix\", sys.prefix)'"})
    log = daisy.log(daisy.job(project)["run"])
    assert "/python\n" in log
    assert f"prefix {sys.prefix}\n" not in log
