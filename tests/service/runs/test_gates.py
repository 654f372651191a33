"""Which base a change gets, and what fails its check. Slowdowns here are gross, so that noise decides nothing."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from runner.deadline import Stopwatch
from runner.errors import DaisyError
from runner.jobs import base_side
from runner.measure.paired import BaseFailedError, Turns
from tests.support import graphs
from tests.support.marks import slow

FAST, SLOW = "sleep 0.02", "sleep 0.12"


def commands(project, script, build=None, **keys):
    project.write("work.sh", script)
    project.workflow({"work": {"command": ". ./work.sh", "measurements": None, "threshold": 0.5} | keys}, build=build)


def job_of(run):
    return run["jobs"][0]


def verdict(run):
    return (job_of(run)["benchmarks"][0]["comparison"] or {}).get("verdict")


@pytest.fixture
def main(daisy, project):
    commands(project, FAST, budget=2)
    sha = project.push()
    daisy("repo", "add", "p", project.remote)
    with daisy.simulated():
        [run] = daisy.watch()
    assert "There is no verdict, because this is the first commit." in job_of(run)["benchmarks"][0]["notes"]
    return sha


def test_a_pull_request_is_set_against_its_merge_base_and_cannot_loosen_its_gates(daisy, project, main):
    with daisy.simulated():
        commands(project, SLOW, gate=False)
        project.push()
        [pushed] = daisy.watch()
        commands(project, FAST, budget=2)
        project.push()
        daisy.watch()
    assert (pushed["status"], verdict(pushed), job_of(pushed)["base"]["chosen_as"]) == ("ok", "slower", "previous tip")

    project.git("checkout", "-q", "--detach", main)
    commands(project, SLOW, gate=False, threshold="5000%", measurements=1, budget=0.01, timeout=0.005)
    project.push("refs/pull/1/head", message="another")
    [pull] = daisy.watch(status=1)
    assert (pull["status"], verdict(pull), job_of(pull)["base"]["commit"]["sha"]) == ("failed", "slower", main)
    assert "will apply once merged" in Path(pull["report"]).read_text()


@pytest.mark.usefixtures("fake_runtime")
def test_an_accepted_slowdown_passes_also_when_merged_but_a_worse_one_does_not(daisy, project, main):
    commands(project, SLOW)
    project.push("refs/pull/1/head")
    [pull] = daisy.watch(status=1)
    assert "reason is empty" in daisy("runs", "accept", pull["id"], "--reason", " ", status=2).stderr
    assert "is now ok" in daisy("runs", "accept", pull["id"], "--reason", "More <b>accurate</b>").stdout
    assert "More &lt;b&gt;accurate" in Path(pull["report"]).read_text()
    assert "nothing to accept" in daisy("runs", "accept", pull["id"], "--reason", "again", status=2).stderr

    commands(project, "sleep 0.7")
    project.push("refs/pull/1/head")
    assert verdict(daisy.watch(status=1)[0]) == "slower"
    project.git("checkout", "-q", "--detach", main)
    project.write("README", "Meanwhile")
    project.push()
    daisy.watch()
    project.git("merge", "--squash", pull["commit"])
    project.push(message="squashed")
    [merged] = daisy.watch()
    assert (merged["status"], verdict(merged)) == ("ok", "slower")


@pytest.mark.usefixtures("fake_runtime")
def test_amending_a_slow_commit_does_not_make_it_pass(daisy, project, main):
    commands(project, SLOW)
    project.push()
    daisy.watch(status=1)
    project.git("reset", "-q", "--soft", main)
    project.push(message="amended")
    [run] = daisy.watch(status=1)
    assert (job_of(run)["base"]["commit"]["sha"], job_of(run)["base"]["chosen_as"]) == (main, "first parent")


@pytest.mark.parametrize(
    ("script", "build", "keys", "words"),
    [
        (FAST, "echo broken; false", {}, "The build exited with status 1"),
        ("exit 4", None, {}, "status 4"),
        slow("sleep 600", None, {"timeout": 0.03}, "Not finished"),
    ],
)
def test_a_base_that_fails_is_no_pass(daisy, project, script, build, keys, words):
    commands(project, script, build, **keys)
    project.commit()
    commands(project, FAST, measurements=2, timeout=0.025)
    job = daisy.job(project, "--base", "HEAD", status=1)
    [result] = job["benchmarks"]
    assert (result["unpaired"]["kind"], result["comparison"], len(result["latency"]["samples"])) == (
        "base_failed",
        None,
        2,
    )
    assert any("because the base failed" in note and words in note for note in result["notes"])
    assert "is now ok" in daisy("runs", "accept", job["run"], "--reason", "It mends the base").stdout


@pytest.mark.parametrize(("script", "status"), [(SLOW, 1), slow(FAST, 0)])
def test_a_broken_base_gives_way_to_one_that_works_and_both_are_in_the_log(daisy, project, main, script, status):
    commands(project, FAST, build="echo main is broken; false")
    project.push()
    daisy.watch(status=1)
    commands(project, script)
    project.push("refs/pull/1/head")
    [run] = daisy.watch(status=status)
    assert (verdict(run) == "slower", job_of(run)["base"]["commit"]["sha"]) == (bool(status), main)
    assert all(words in daisy.log(run["id"]) for words in ("main is broken", f"another job, beside {main[:10]}"))


@pytest.mark.parametrize(("script", "status"), [(SLOW, 1), slow(FAST, 0)])
def test_a_flaky_build_and_a_flaky_run_are_tried_again(daisy, project, script, status):
    once = "test -f {0} || {{ touch {0}; exit 1; }}; "
    commands(project, once.format("ran") + FAST, build=once.format("built"))
    project.commit()
    commands(project, once.format("ran") + script)
    [result] = daisy.job(project, "--base", "HEAD", status=status)["benchmarks"]
    assert (result["comparison"]["verdict"] == "slower", result["comparison"]["retried"]) == (bool(status), 1)
    assert "A run of the base failed, and worked when it was tried again." in result["notes"]


def test_a_commit_that_makes_a_command_flaky_fails(daisy, project):
    commands(project, FAST)
    project.commit()
    commands(project, f"test -f ran && rm ran || {{ touch ran; exit 7; }}; {FAST}")
    assert "status 7" in daisy.job(project, "--base", "HEAD", status=1)["benchmarks"][0]["error"]


def test_a_base_that_cannot_be_fetched_is_an_error_that_nobody_can_accept(daisy, project, tmp_path):
    commands(project, FAST)
    project.write(".gitmodules", f'[submodule "lib"]\npath = lib\nurl = {tmp_path}/gone.git\n')
    project.git("add", "-A")
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    project.git("commit", "-qm", "A submodule that is gone")
    project.git("rm", "-qf", "--cached", "lib", ".gitmodules")
    (project.path / ".gitmodules").unlink()
    job = daisy.job(project, "--base", "HEAD", status=1)
    assert "cannot be fetched" in job["error"]
    assert "nothing to accept" in daisy("runs", "accept", job["run"], "--reason", "no", status=2).stderr


def test_a_base_that_fails_on_a_full_disk_is_not_to_blame(tmp_path, monkeypatch):
    turns = Turns(Stopwatch(), Stopwatch(), lambda: base_side._check_disk(tmp_path))
    with pytest.raises(BaseFailedError), turns.of_base():
        raise DaisyError("The build exited with status 1.")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(OSError, match="No space left"), turns.of_base():
        raise DaisyError("The build exited with status 1.")


def test_each_side_is_built_by_its_own_workflow_and_one_measurement_is_a_least_number(daisy, project):
    project.workflow({"old": "true", "kept": "test -f old"}, build="touch old")
    project.commit()
    project.workflow({"kept": "test -f new", "new": "test -f new"}, build="touch new")
    job = daisy.job(project, "--base", "main")
    kept, new = job["benchmarks"]
    assert (len(kept["comparison"]["rounds"]) >= 4, new["comparison"], len(new["latency"]["samples"])) == (
        True,
        None,
        1,
    )
    assert "the base does not have this benchmark" in new["notes"][-1]
    assert "In the base and no longer measured: old." in job["notes"]
    assert "not a commit" in daisy("run", project.path, "--base", "nothing", status=2).stderr


@pytest.mark.parametrize(("script", "status"), [(SLOW, 1), slow(FAST, 0)])
@pytest.mark.parametrize("base_reports", [True, slow(False)])
def test_a_new_mode_is_given_to_the_base_or_else_both_keep_the_old_one(daisy, project, base_reports, script, status):
    report = 'printf "duration_time,s,%s\\n" {} >> $DAISY_CI_RUNTIME_OUTPUT; '
    commands(project, report.format(0.002) * base_reports + FAST)
    project.commit()
    commands(project, report.format(0.012 if status else 0.002) + script, mode="manual")
    [result] = daisy.job(project, "--base", "HEAD", status=status)["benchmarks"]
    comparison = result["comparison"]
    assert (comparison["verdict"] == "slower", result["latency"]["median"]) == (
        bool(status),
        0.012 if status else 0.002,
    )
    assert (comparison["base_seconds"] == 0.002) == base_reports


@pytest.mark.slow
@pytest.mark.usefixtures("known_peak")
def test_an_untouched_model_is_not_paired_but_a_replaced_stored_one_is(daisy, project, tmp_path):
    def store(model):
        onnx.save(model, tmp_path / "m.onnx")
        daisy("storage", "put", "p", "m.onnx")

    def push(**keys):
        project.workflow({"net": {"model": "/data/m.onnx", "budget": 0.1} | keys})
        project.push()
        [run] = daisy.watch()
        return job_of(run)["benchmarks"][0]["comparison"], Path(run["report"]).read_text()

    daisy("repo", "add", "p", project.remote)
    store(graphs.small_cnn())
    push()
    comparison, page = push()
    assert (comparison["verdict"], comparison["identical"], comparison["rounds"]) == ("unchanged", True, [])
    assert "are those of the base" in page

    store(graphs.small_cnn(first="other"))
    comparison, page = push()
    assert "/data/m.onnx" in [each["name"] for each in comparison["differences"]]
    assert "The stored data changed" in page
    comparison, _ = push(options={"enable_mem_pattern": False})
    assert "options.enable_mem_pattern" in [each["name"] for each in comparison["differences"]]


@pytest.mark.usefixtures("known_peak")
def test_limits_need_no_base(daisy, project):
    onnx.save(graphs.small_cnn(), project.write("m.onnx", ""))
    limits = {"latency": {"max": "1 min"}, "memory": {"max": "1MiB"}, "macs": {"max": "1k"}, "size": {"max": "1GB"}}
    project.workflow({"net": {"model": "m.onnx", "limits": limits}})
    job = daisy.job(project, status=1)
    gates = {gate["name"]: (gate["max"], gate["tripped"]) for gate in job["benchmarks"][0]["gates"]}
    assert gates == {"latency": (60, False), "memory": (2**20, True), "macs": (1000, True), "size": (1e9, False)}
    assert "MACs: 885 k is over the limit of 1.00 k" in Path(job["report"]).read_text()

    project.workflow({"net": {"model": "m.onnx", "limits": {"latency": {"max": "15MB"}}}})
    assert "For example: 15ms" in daisy("check", project.path, status=2).stdout
