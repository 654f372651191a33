"""What every kind of workspace must do."""

import contextlib
import hashlib
import json
import os
import random

import pytest

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.deadline import Deadline
from runner.errors import InputError
from runner.partitions.host import Visit
from runner.partitions.registry import open_host, open_workspace
from runner.partitions.running import Running
from runner.partitions.workspace import DataFile, WorkspaceRequest
from runner.probe.host.folders import MOUNT_FROM_BYTES
from tests.support import graphs
from tests.support.driving import sleepers, wait_until
from tests.support.marks import part

ISOLATING = ("bubblewrap", "docker", "ssh", "docker over ssh")
STORED = {"small": b"kept", "in/large, odd:name": b"x" * MOUNT_FROM_BYTES, "tool": b"#!/bin/sh\necho ran\n"}


@pytest.fixture(params=["plain", "bubblewrap", *map(part, ("plain over ssh", *ISOLATING[1:]))])
def kind(request, daisy):
    """Configures it as the partition p."""
    partition = request.getfixturevalue("dockerd").partition() if "docker" in request.param else {}
    if "ssh" in request.param:
        partition |= request.getfixturevalue("sshd").partition()
    if "plain" in request.param:
        partition["sandbox"] = False
    elif "docker" not in request.param:
        daisy.need_bubblewrap()
    daisy.partitions(p=partition | {"cpus": max(os.sched_getaffinity(0)), "env": {"OWN": "its value"}})
    return request.param


@pytest.fixture
def workspace(kind, daisy):
    folder = daisy.home / "work/side"
    (folder / "checkout/empty").mkdir(parents=True)
    (folder / os.fsdecode(b"checkout/caf\xe9 %41")).write_text("source")
    (folder / "checkout/link").symlink_to("/etc/passwd")
    data = {}
    for name, content in STORED.items():
        (file := daisy.home / (sha256 := hashlib.sha256(content).hexdigest())).write_bytes(content)
        data[name] = DataFile(file, sha256, executable=name == "tool")
    with contextlib.closing(open_host(Visit(load_settings(Home(daisy.home)).partition("p"), daisy.home))) as host:
        request = WorkspaceRequest(host=host, folder=folder, deadline=Deadline(60, "too slow"), data=data)
        with contextlib.closing(open_workspace(request)) as opened:
            yield opened


def start(workspace, script, **env):
    process = workspace.spawn(["/bin/sh", "-c", script], env=workspace.env | env, cwd=workspace.checkout)
    out, errors = bytearray(), bytearray()
    return Running(process, out.extend, errors.extend, Deadline(60, "too slow")), out, errors


def run(workspace, script, given=b"", **env):
    running, out, errors = start(workspace, script, **env)
    running.send(given)
    return running.wait(), bytes(out), bytes(errors)


def test_a_process_has_its_pipes_variables_cores_and_status(workspace):
    given, odd = os.urandom(300_000), "a 'b' \"c\" $d\n`é`"
    assert run(workspace, 'cat; printf %s "$ODD" >&2; exit 255', given, ODD=odd) == (255, given, odd.encode())
    core = max(os.sched_getaffinity(0))
    found = run(workspace, 'echo "$PWD $OWN $DAISY_HOME"; grep Cpus_allowed_list /proc/self/status')[1].decode()
    assert found == f"{workspace.checkout} its value \nCpus_allowed_list:\t{core}\n"
    assert run(workspace, "kill -SEGV $$")[0] == 128 + 11
    assert run(workspace, "exec no-such-program")[0] == 127
    assert (workspace.hardware.cpus, workspace.hardware.cores) == ([core], os.cpu_count())
    with pytest.raises(InputError, match='no folder "gone"'):
        workspace.spawn(["true"], env={}, cwd=f"{workspace.checkout}/gone")


def test_files_go_in_and_come_out_and_no_path_leads_outside(workspace, tmp_path):
    script = 'cat caf*41 $D/small; $D/tool; wc -c < "$D/in/large, odd:name"; test -d empty && readlink link'
    assert run(workspace, script, D=workspace.data)[1] == b"sourcekeptran\n%d\n/etc/passwd\n" % MOUNT_FROM_BYTES
    (tmp_path / "in").write_bytes(content := os.urandom(3_000_000))
    workspace.put(tmp_path / "in", f"{workspace.scratch}/a/in")
    run(workspace, f"umask 77; mkdir made; cat {workspace.scratch}/a/in {workspace.data}/small > made/out")
    workspace.get(f"{workspace.checkout}/made/out", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == content + b"kept"
    workspace.get(f"{workspace.data}/in/large, odd:name", tmp_path / "out")
    assert (tmp_path / "out").stat().st_size == MOUNT_FROM_BYTES
    assert workspace.files(f"{workspace.checkout}/made") == ["out"]
    assert workspace.files(f"{workspace.checkout}/made/out") is None
    with pytest.raises(FileNotFoundError):
        workspace.get(f"{workspace.checkout}/absent", tmp_path / "out")
    with pytest.raises(InputError, match="leads outside"):
        workspace.get(f"{workspace.checkout}/link", tmp_path / "out")


def test_nothing_outlives_its_process_or_the_workspace(workspace):
    left, ended, other = marks = [random.randrange(10**6, 10**9) for _ in range(3)]
    running = [start(workspace, f"(setsid env sleep {mark} &); env sleep {mark}")[0] for mark in (ended, other)]
    assert run(workspace, f"(setsid env sleep {left} &); sleep 0.2")[0] == 0
    assert not sleepers(left)
    wait_until(lambda: sleepers(ended) and sleepers(other))
    running[0].end()
    assert not sleepers(ended)
    assert sleepers(other)
    workspace.close()
    assert not any(map(sleepers, marks))
    running[1].end()


@pytest.mark.slow
@pytest.mark.usefixtures("known_peak")
def test_a_model_and_a_command_are_measured_beside_their_base(kind, daisy, project):
    project.write("m.onnx", graphs.small_cnn().SerializeToString())
    project.workflow({"model": {"model": "made.onnx"}, "command": "test -s made.onnx"}, build="cp m.onnx made.onnx")
    project.commit()
    job = daisy.job(project, "--base", "HEAD")
    model, command = job["benchmarks"]
    assert (job["status"], job["isolated"]) == ("ok", kind in ISOLATING)
    assert model["comparison"]["identical"]
    assert all(layer["origin"] != "untraced" for layer in model["layers"])
    assert command["metrics"]["peak_memory"]["median"] > 0
    assert command["comparison"]["ratio"] > 0
    if "ssh" in kind and "docker" not in kind:
        assert [model["versions"][name][:4] for name in ("python", "onnxruntime")] == ["3.10", "1.15"]


@pytest.mark.parametrize("kind", ["bubblewrap", *map(part, ISOLATING[1:])], indirect=True)
def test_a_step_cannot_write_to_data_read_the_home_or_see_a_token(kind, daisy, project, tmp_path):
    daisy.env["FORGE_TOKEN"] = "token-of-the-forge"
    config = json.loads((daisy.home / "config.yml").read_text())["partitions"]["p"]
    daisy.partitions(p=config | {"network": False})
    (tmp_path / "data").mkdir()
    (tmp_path / "data/small").write_text("kept")
    (tmp_path / "data/large").write_bytes(bytes(MOUNT_FROM_BYTES))
    checks = {
        "reads": "test $(cat /data/small) = kept",
        "writes": "for name in new small large; do if (echo >> /data/$name); then exit 1; fi; done",
        "home": f"test ! -e {daisy.home}/config.yml && test ! -e {config.get('folder', daisy.home)}/work",
        "token": "test -z \"$(cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -a 'token-of-th[e]')\"",
        "network": 'test -z "$(tail -n +2 /proc/net/route)"',
    }
    project.workflow(checks)
    assert [each["error"] for each in daisy.job(project, "--data", tmp_path / "data")["benchmarks"]] == [None] * 5


def test_a_runner_that_is_killed_leaves_nothing_running(kind, daisy, project, request):
    mark = random.randrange(10**6, 10**9)
    project.workflow(build=f"(setsid env sleep {mark} &); env sleep {mark}")
    with daisy.start("run", project.path) as runner:
        try:
            wait_until(lambda: len(sleepers(mark)) == 2)
        finally:
            runner.kill()
    wait_until(lambda: not sleepers(mark), 20)
    if "docker" in kind:
        wait_until(lambda: not request.getfixturevalue("dockerd").containers(), 20)
    if "ssh" in kind:
        wait_until(lambda: not request.getfixturevalue("sshd").jobs(), 20)
