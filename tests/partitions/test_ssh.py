import contextlib
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.support import graphs
from tests.support.driving import free_port, sleepers, wait_until
from tests.support.needs import board_python
from tests.support.sshd import Cable, Sshd

pytestmark = pytest.mark.part


@pytest.fixture
def cable(sshd):
    with contextlib.closing(Cable(sshd.port)) as between:
        yield between


@pytest.fixture
def mark():
    return random.randrange(10**6, 10**9)


def job_of(daisy, runner, status=0):
    return json.loads(daisy.finish(runner, status).stdout)["runs"][0]["jobs"][0]


def test_files_travel_once_and_the_board_needs_nothing_of_ours(daisy, project, sshd, cable, tmp_path):
    daisy.partitions(board=sshd.partition(port=cable.port))
    (tmp_path / "data").mkdir()
    body = "g (float[1,1000] x) => (float[1,1000] y) { y = MatMul(x, w) }"
    (tmp_path / "data/m.onnx").write_bytes(graphs.model(body, w=(1000, 1000)).SerializeToString())
    project.write("source", os.urandom(4_000_000))
    for number in range(120):  # So many that git would pack them.
        project.write(f"many/{number}", str(number))
    project.workflow({"model": {"model": "/data/m.onnx"}, "bare": "! python -c 'import runner'"})
    project.commit()
    daisy.job(project, "--data", tmp_path / "data", "--ref", "HEAD")
    first = cable.carried
    project.write("new", "file")
    project.commit()
    [layer] = daisy.job(project, "--data", tmp_path / "data", "--ref", "HEAD")["benchmarks"][0]["layers"]
    assert (layer["macs"], layer["parameters"]) == (1_000_000, 1_000_000)
    assert first > 8_000_000
    assert cable.carried - first < 2_000_000  # Each large file has 4 MB. The probe and a profile take about 1 MB.
    assert not sshd.jobs()


def test_a_timeout_or_a_cancel_leaves_nothing_running(daisy, project, sshd, mark):
    daisy.partitions(board=sshd.partition(sandbox=False))
    stuck = f"(setsid sleep {mark} &); sleep {mark}"
    project.workflow({"limited": {"command": stuck, "timeout": 0.03}, "endless": stuck.replace(str(mark), f"{mark}1")})
    runner = daisy.start("run", project.path, "--json")
    wait_until(lambda: sleepers(f"{mark}1"))
    assert not sleepers(mark)
    daisy("runs", "cancel", 1)
    assert [each["status"] for each in job_of(daisy, runner, 1)["benchmarks"]] == ["timeout", "cancelled"]
    assert not sleepers(f"{mark}1")
    assert not sshd.jobs()


@pytest.mark.parametrize("failure", ["cut", "go_silent", "go_silent in docker"])
def test_after_a_lost_link_the_board_cleans_up_and_the_job_starts_again(
    daisy, project, sshd, cable, mark, failure, request
):
    box = request.getfixturevalue("dockerd").partition() if "docker" in failure else {}
    daisy.partitions(board=box | sshd.partition(port=cable.port, link_timeout=5))
    project.workflow({"once": f"test -e $DAISY_CACHE/seen || (touch $DAISY_CACHE/seen; env sleep {mark})"})
    runner = daisy.start("run", project.path, "--json")
    wait_until(lambda: sleepers(mark))
    getattr(cable, failure.split()[0])()
    job = job_of(daisy, runner)
    assert "so the job was started again" in " ".join(job["notes"])
    assert not sleepers(mark)
    wait_until(lambda: not sshd.jobs() and not (box and request.getfixturevalue("dockerd").containers()))


def test_a_link_that_keeps_dropping_in_the_bases_turn_gives_no_verdict_and_no_pass(daisy, project, sshd, cable, mark):
    daisy.partitions(board=sshd.partition(port=cable.port))
    project.workflow({"a": f"sleep {mark}"})
    project.commit()
    project.workflow({"a": "true"})
    runner = daisy.start("run", project.path, "--base", "HEAD", "--json")
    for _ in range(3):
        [sleeper] = wait_until(lambda: sleepers(mark))
        cable.cut()
        wait_until(lambda sleeper=sleeper: not sleeper.is_running())
    job = job_of(daisy, runner, 1)
    assert (job["status"], job["unreachable"], job["benchmarks"][0]["comparison"]) == ("failed", True, None)
    assert "link to partition board was lost" in job["error"]


def test_a_board_that_is_down_is_tried_again(daisy, project, sshd):
    daisy.partitions(board=sshd.partition())
    project.workflow()
    sshd.close()
    runner = daisy.start("run", project.path, "--json")
    while "trying again" not in runner.stderr.readline():
        assert runner.poll() is None
    sshd.start()
    assert job_of(daisy, runner)["status"] == "ok"


def test_what_stands_in_the_way_is_named_with_its_remedy(daisy, project, sshd, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "other").write_text(f"[127.0.0.1]:{sshd.port} {Path(f'{sshd.key}.pub').read_text()}")
    cases = {
        "is unreachable, so nothing was measured": {"port": free_port(), "retry": 1},
        "ssh-keyscan": {"known_hosts": f"{tmp_path}/empty"},
        "another host key": {"known_hosts": f"{tmp_path}/other"},
        "refused the login": {"key": f"{sshd.folder}/host"},
        "has no python2.1": {"python": "python2.1"},
        "cannot be written": {"folder": f"{tmp_path}/empty/below"},
        "holds other files": {"folder": str(tmp_path)},
        "none does not exist": {"key": f"{tmp_path}/none"},
    }
    daisy.partitions(**{f"p{index}": sshd.partition(**keys) for index, keys in enumerate(cases.values())})
    project.workflow(partitions=[f"p{index}" for index in range(len(cases))])
    jobs = daisy.json("run", project.path, status=1)["runs"][0]["jobs"]
    for words, job in zip(cases, jobs, strict=True):
        assert words in job["error"]
    assert [job["unreachable"] for job in jobs] == [True] + [False] * 7


def test_a_board_whose_login_prints_and_whose_home_is_cluttered_works(daisy, project, tmp_path):
    (tmp_path / "clutter/onnxruntime").mkdir(parents=True)
    (tmp_path / "clutter/random.py").write_text("raise SystemExit(3)")
    login = f'ForceCommand echo Welcome; cd {tmp_path}/clutter; eval "$SSH_ORIGINAL_COMMAND"'
    (tmp_path / "m.onnx").write_bytes(graphs.small_cnn().SerializeToString())
    with contextlib.closing(Sshd(tmp_path / "board", login)) as sshd:
        daisy.partitions(board=sshd.partition())
        assert daisy.json("profile", "m.onnx", "--measurements", 1)["layers"]


def test_too_few_sessions_are_the_boards_fault_and_not_the_bases(daisy, project, tmp_path):
    project.workflow()
    project.commit()
    with contextlib.closing(Sshd(tmp_path / "board", "MaxSessions 2")) as sshd:
        daisy.partitions(board=sshd.partition())
        assert "MaxSessions" in daisy.job(project, "--base", "HEAD", status=1)["error"]


def test_a_board_does_one_job_at_a_time_and_says_so(daisy, project, sshd, mark):
    daisy.partitions(board=sshd.partition(), off=sshd.partition(port=free_port()))
    project.workflow({"long": f"sleep {mark}"}, partitions="board")
    first = daisy.start("run", project.path)
    [sleeper] = wait_until(lambda: sleepers(mark))
    board, off = daisy.json("partitions")["partitions"]
    assert (board["state"], board["running"], off["state"]) == ("busy", 1, "unavailable")
    brief = ("--measurements", 1, "--threshold", "9000%", "--budget", 0.01)
    second = daisy.start("compare", "--command", "true", "true", *brief, "--partition", "board")
    for _ in range(2):  # It says so again for as long as it waits.
        while "waiting for another job" not in second.stderr.readline():
            assert second.poll() is None
    assert second.poll() is None
    sleeper.kill()
    daisy.finish(first, 1)
    daisy.finish(second)
    assert "ready" in daisy("partitions").stdout


def test_setup_installs_what_the_doctor_finds_missing(daisy, sshd, tmp_path):
    subprocess.run([board_python(), "-m", "venv", tmp_path / "bare"], check=True)
    daisy.partitions(board=sshd.partition(python=f"{tmp_path}/bare/bin/python"))
    assert '"daisy partitions setup board" installs' in daisy("doctor", "board", status=1).stdout
    assert "Installed in" in daisy("partitions", "setup", "board").stdout
    assert "already" in daisy("partitions", "setup", "board").stdout
    checks = {check["name"]: check for check in daisy.json("doctor")["partitions"][0]["checks"]}
    assert checks["models"]["status"] == "ok"
    assert "8 rounds settle it to ±" in checks["noise"]["text"]


def test_one_push_gives_one_page_with_three_kinds_side_by_side(daisy, project, sshd, dockerd):
    daisy.partitions(laptop={}, zinnia=dockerd.partition(), tansy=sshd.partition())
    project.write("m.onnx", graphs.small_cnn().SerializeToString())
    project.workflow({"cnn": {"model": "m.onnx"}}, partitions=["laptop", "zinnia", "tansy"])
    project.push()
    daisy("repo", "add", "p", project.remote)
    [run] = daisy.watch()
    table = Path(run["report"]).read_text().partition("cnn, side by side")[2].partition("</table>")[0]
    assert all(f">{name}</a>" in table for name in ("laptop", "zinnia", "tansy"))
    assert "1.15." in table
    assert "python:test" in table
