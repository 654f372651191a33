import contextlib
import json
import os
import random

import pytest

from tests.support import graphs
from tests.support.dockerd import BUSYBOX, Dockerd, busybox_layer
from tests.support.driving import sleepers, wait_until
from tests.support.registry import LOGIN, Registry

pytestmark = pytest.mark.part


def test_a_command_is_timed_in_an_image_without_python(daisy, project, dockerd):
    daisy.partitions(box=dockerd.partition(BUSYBOX))
    project.write("m.onnx", graphs.small_cnn().SerializeToString())
    leaves = "test -z \"$(ps | grep 'slee[p] 777')\"; env sleep $((776 + 1)) &"
    four = {"measurements": 4, "budget": 0.01, "threshold": "900%"}
    benchmarks = {
        "nap": four | {"command": "sleep 0.05; echo slept"},
        "leaves": four | {"command": leaves},
        "fails": "echo the reason; false; true",
        "model": {"model": "m.onnx"},
        "broken pipe": "false | cat",
        "early reader": "yes | head -1; mknod /cache/zero c 1 5 || echo went on",
    }
    project.workflow(benchmarks, build="test $(id -u) = 0 && touch /bin/installed")
    project.commit()
    job = daisy.job(project, "--base", "HEAD", status=1)
    nap, leaves, fails, model, broken, early = job["benchmarks"]
    assert all(0.05 <= seconds < 1 for seconds in nap["latency"]["samples"])
    assert (len(nap["comparison"]["rounds"]), nap["metrics"]) == (4, {})
    assert "timed by its shell" in nap["notes"][0]
    assert leaves["error"] is None
    assert fails["error"].startswith("The command exited with status 1. Its output ends:\n  the reason")
    assert (broken["status"], early["status"], "went on" in daisy.log(1)) == ("failed", "ok", True)
    assert "has no Python 3.10" in model["error"]
    assert job["hardware"]["image"] == f"{BUSYBOX}@{dockerd.api.inspect_image(BUSYBOX)['Id']}"
    assert not dockerd.containers()


def test_running_out_of_memory_is_named_and_processes_are_limited(daisy, project, dockerd):
    daisy.partitions(box=dockerd.partition(memory="96MB", pids=32, devices="/dev/kmsg"))
    benchmarks = {
        "greedy": "python -c 'bytearray(300_000_000)'",
        "quiet": "python -c 'bytearray(300_000_000)' || true",
        "killed": "kill -9 $$",
        "limits": "test -c /dev/kmsg; grep -qx 32 $(ls /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max)",
    }
    project.workflow(benchmarks)
    greedy, quiet, killed, limits = daisy.job(project, status=1)["benchmarks"]
    for benchmark in (greedy, quiet):
        assert benchmark["error"].startswith("The command ran out of memory: the container may use 96 MB.")
    assert killed["error"].startswith("The command was killed by SIGKILL")
    assert limits["error"] is None


def test_what_root_made_is_handed_back_also_after_a_crash(daisy, project, dockerd):
    mark = random.randrange(10**6, 10**9)
    daisy.partitions(box=dockerd.partition(BUSYBOX))
    project.workflow(build=f"mkdir -m 700 made /cache/made; chown 4321 made /cache/made; env sleep {mark}")
    with daisy.start("run", project.path) as runner:
        try:
            wait_until(lambda: sleepers(mark))
        finally:
            runner.kill()
    wait_until(lambda: not dockerd.containers())
    assert [path.stat().st_uid for path in daisy.home.rglob("made")] == [os.geteuid()] * 2


def test_a_container_that_is_killed_fails_its_job_plainly(daisy, project, dockerd):
    mark = random.randrange(10**6, 10**9)
    daisy.partitions(box=dockerd.partition(BUSYBOX))
    project.workflow({"first": f"env sleep {mark}", "second": "true"})
    runner = daisy.start("run", project.path, "--json")
    wait_until(lambda: sleepers(mark))
    dockerd.api.kill(dockerd.containers()[0]["Id"])
    for benchmark in json.loads(daisy.finish(runner, 1).stdout)["runs"][0]["jobs"][0]["benchmarks"]:
        assert "The job's container has ended" in benchmark["error"]


def test_an_engine_that_stops_is_no_fault_of_the_commit(daisy, project):
    mark = random.randrange(10**6, 10**9)
    project.workflow(build=f"env sleep {mark}")
    with contextlib.closing(Dockerd()) as own:
        daisy.partitions(box=own.partition(BUSYBOX))
        runner = daisy.start("run", project.path, "--json")
        wait_until(lambda: sleepers(mark))
    assert json.loads(daisy.finish(runner, 1).stdout)["runs"][0]["jobs"][0]["unreachable"]


def test_the_doctor_measures_noise_with_a_command_where_no_model_runs(daisy, dockerd):
    daisy.partitions(box=dockerd.partition(BUSYBOX))
    checks = {check["name"]: check for check in daisy.json("doctor")["partitions"][0]["checks"]}
    assert checks["models"]["status"] == "warning"
    assert checks["noise"]["text"].startswith("A loop of the shell takes")


def test_a_workflows_container_is_run_refused_or_ignored_as_the_partition_says(daisy, project, dockerd):
    dockerd.add_image("other:1", busybox_layer(), "ENV WHICH=other", "USER 1234", 'ENTRYPOINT ["false"]')
    on_demand = {"containers": "run", "docker_socket": dockerd.socket}
    partitions = {"box": dockerd.partition(BUSYBOX), "willing": on_demand, "no": {}, "deaf": {"containers": "ignore"}}
    daisy.partitions(**partitions)
    project.workflow({"which": 'echo "in ${WHICH:-none}"'}, container="other:1", partitions=list(partitions))
    [run] = daisy.json("run", project.path, status=1)["runs"]
    box, willing, no, deaf = run["jobs"]
    assert [line for line in daisy.log(1).splitlines() if line.startswith("in ")] == ["in other"] * 2 + ["in none"]
    assert box["hardware"]["image"] == willing["hardware"]["image"]
    assert "partition no does not run containers" in no["error"]
    assert '"container" is not acted on' in deaf["notes"][-1]


def test_what_is_wrong_with_the_engine_or_the_image_is_said(daisy, project, dockerd, tmp_path):
    dockerd.add_image("no-shell:1", busybox_layer(shell=False))
    cases = {
        "Docker does not answer at": dockerd.partition(BUSYBOX, docker_socket=f"{tmp_path}/none"),
        "must have /bin/sh": dockerd.partition("no-shell:1"),
        'which has "pull: never"': dockerd.partition("absent:1", pull="never"),
        "has no image": {"kind": "docker"},
        "bind source path does not exist": dockerd.partition(BUSYBOX, mounts=f"{tmp_path}/none"),
        "could not select device driver": dockerd.partition(BUSYBOX, gpus=[99]),
    }
    daisy.partitions(**{f"p{index}": partition for index, partition in enumerate(cases.values())})
    project.workflow(partitions=[f"p{index}" for index in range(len(cases))])
    for words, job in zip(cases, daisy.json("run", project.path, status=1)["runs"][0]["jobs"], strict=True):
        assert words in job["error"]
    assert not dockerd.containers()


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_a_private_image_is_pulled_with_the_users_login_but_not_for_a_fork(daisy, project, dockerd, forge, tmp_path):
    daisy.partitions(box=dockerd.partition(BUSYBOX))
    flags = ("--forge", "gitlab", "--api-url", forge.api_url, "--project", "team/models", "--token-env", "FORGE_TOKEN")
    daisy("repo", "add", "p", project.remote, *flags)
    daisy.env["DOCKER_CONFIG"] = str(tmp_path)
    with contextlib.closing(Registry(private=True)) as registry:
        project.workflow()
        project.push()
        project.workflow(container=(image := f"{registry.address}/private:1"))
        assert '"docker login"' in daisy.job(project, status=1)["error"]
        (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.address: {"auth": LOGIN}}}))
        assert daisy.job(project)["hardware"]["image"] == f"{image}@{registry.digest}"
        forge.open_pull(1, project.push(forge.ref(1)), fork=True)
        [waiting] = [run for run in daisy.watch() if run["status"] == "waiting"]
        daisy("runs", "approve", waiting["id"])
        assert "a fork's must be public" in daisy.watch(status=1)[0]["jobs"][0]["error"]
    with contextlib.closing(Registry(private=False)) as registry:
        dockerd.api.tag(BUSYBOX, f"{registry.address}/public", "1")
        project.workflow(container=(image := f"{registry.address}/public:1"))
        forge.open_pull(2, project.push(forge.ref(2)), fork=True)
        daisy("runs", "approve", daisy.watch()[0]["id"])
        assert daisy.watch()[0]["jobs"][0]["benchmarks"][0]["status"] == "ok"
        assert dockerd.api.inspect_image(image)["Id"] == dockerd.api.inspect_image(BUSYBOX)["Id"]
