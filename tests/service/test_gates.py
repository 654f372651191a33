"""Which base a change gets, and what fails its check. Slowdowns here are gross, so that noise decides nothing."""

from pathlib import Path

import onnx
import pytest

from tests.support import graphs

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
    [run] = daisy.watch()
    assert "There are no verdicts, because this is the first commit." in job_of(run)["notes"]
    return sha


def test_a_pull_request_is_set_against_its_merge_base_and_cannot_loosen_its_gates(daisy, project, main):
    commands(project, SLOW, gate=False)
    project.push()
    [pushed] = daisy.watch()
    assert (pushed["status"], verdict(pushed), job_of(pushed)["base"]["chosen_as"]) == ("ok", "slower", "previous tip")

    project.git("checkout", "-q", "--detach", main)
    commands(project, SLOW, gate=False, threshold=50, measurements=1, budget=0.01, timeout=0.005)
    project.push("refs/pull/1/head", message="another")
    [pull] = daisy.watch(status=1)
    assert (pull["status"], verdict(pull), job_of(pull)["base"]["commit"]["sha"]) == ("failed", "slower", main)
    assert "will apply once merged" in Path(pull["report"]).read_text()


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
        ("sleep 600", None, {"timeout": 0.03}, "Not finished"),
    ],
)
def test_a_base_that_fails_costs_only_the_verdict(daisy, project, script, build, keys, words):
    commands(project, script, build, **keys)
    project.commit()
    commands(project, FAST, measurements=2, timeout=0.025)
    job = daisy.job(project, "--base", "HEAD")
    [result] = job["benchmarks"]
    assert (job["status"], result["comparison"], len(result["latency"]["samples"])) == ("ok", None, 2)
    assert any("because the base failed" in note and words in note for note in job["notes"] + result["notes"])


def test_each_side_is_built_by_its_own_workflow_and_benchmarks_pair_by_name(daisy, project):
    project.workflow({"old": "true", "kept": "test -f old"}, build="touch old")
    project.commit()
    project.workflow({"kept": "test -f new", "new": "true"}, build="touch new")
    job = daisy.job(project, "--base", "main")
    kept, new = job["benchmarks"]
    assert (kept["comparison"]["verdict"], new["comparison"]) == ("inconclusive", None)
    assert "the base has no command of this name" in new["notes"][0]
    assert "In the base and no longer measured: old." in job["notes"]
    assert "not a commit" in daisy("run", project.path, "--base", "nothing", status=2).stderr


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
