"""What a machine does to a service that is left running."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from runner.config.home import Home
from runner.store.lease import Lease
from runner.store.queue import MAX_STARTS
from runner.store.store import Store
from tests.support import needs
from tests.support.driving import wait_until
from tests.support.faults import Trial, check_pages, processes_of

# In a small file system of its own. Whatever fails while it is full must say why, and lose nothing.
FULL_DISK = """
mount -t tmpfs -o size=24m none disk
export DAISY_HOME=$PWD/disk/home
daisy repo add p project.git && daisy storage put p kept && daisy watch --once
for spare in 0 40 120; do
    git -C project commit -q --allow-empty -m $spare && git -C project push -q origin HEAD:refs/heads/spare-$spare
    cat /dev/zero >disk/filler 2>/dev/null || truncate -s -${spare}K disk/filler
    if daisy storage put p large kept; then exit 9; fi
    daisy watch --once || true
    rm disk/filler
    daisy watch --once || true
done
daisy storage get p kept again && cmp kept again
cp -r disk/home .
"""


@pytest.fixture
def watched(daisy, project):
    project.workflow()
    project.push()
    daisy("repo", "add", "p", project.remote)
    return project


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing(daisy, project):
    assert Trial(daisy, project, seed=1).run(kills=6)["ok"] >= 2


@pytest.mark.slow
def test_a_full_disk_loses_nothing(daisy, project, tmp_path):
    alone = [needs.program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        needs.lacking("user namespaces are not allowed")
    project.workflow()
    project.push()
    (tmp_path / "disk").mkdir()
    (tmp_path / "kept").write_text("kept")
    (tmp_path / "large").write_bytes(os.urandom(1_000_000))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run([*alone, "sh", "-ec", FULL_DISK], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert "No space left" in done.stderr
    runs = daisy.json("runs", "list")["runs"]
    assert sorted(run["ref"].rpartition("/")[2] for run in runs) == ["main", "spare-0", "spare-120", "spare-40"]
    assert all(run["status"] == "ok" or "space" in run["jobs"][0]["error"] for run in runs)
    check_pages(daisy.home / "site")


def test_a_remote_that_hangs_holds_up_no_other_and_ends_with_the_service(daisy, watched, serve, tmp_path):
    shutil.copytree(watched.remote, tmp_path / "hangs.git")
    daisy("repo", "add", "hangs", tmp_path / "hangs.git")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"git://127.0.0.1:{silent.getsockname()[1]}/x"
        watched.git("config", "--global", f"url.{address}.insteadOf", str(tmp_path / "hangs.git"))
        service = serve()
        service.wait_for("ok")
        assert any("ls-remote" in each.cmdline() for each in processes_of(tmp_path))
        service.process.kill()
        service.process.wait()
        wait_until(lambda: not processes_of(tmp_path), 10)


@pytest.mark.parametrize("damage", ["rm -rf $PWD", "rm -rf objects", "touch packed-refs.lock refs/heads/main.lock"])
def test_a_deleted_or_interrupted_mirror_is_mended(daisy, watched, damage):
    with daisy.simulated():
        [first] = daisy.watch()
    subprocess.run(damage, shell=True, cwd=daisy.home / "mirrors/p.git", check=True)
    watched.push()
    [run] = daisy.watch()
    assert (run["status"], run["jobs"][0]["base"]["commit"]["sha"]) == ("ok", first["commit"])


@pytest.mark.slow
def test_two_watchers_on_one_home_do_each_job_once(daisy, watched, tmp_path):
    daisy.break_bubblewrap()
    daisy.env["DAISY_MACHINE_LOCK"] = "off"
    daisy.partitions(a={}, b={})
    watched.workflow(
        {"it": f"echo $DAISY_RUN $DAISY_PARTITION $DAISY_COMMIT >> {tmp_path}/done"}, partitions=["a", "b"]
    )
    watched.push("main", "one", "two", "three")
    for process in [daisy.start("watch", "--once") for _ in range(2)]:
        daisy.finish(process)
    done = (tmp_path / "done").read_text().splitlines()
    assert len(done) == len(set(done)) == 8
    assert [run["status"] for run in daisy.json("runs", "list")["runs"]] == ["ok"] * 4


@pytest.mark.usefixtures("fake_runtime")
def test_a_job_that_always_ends_the_runner_is_given_up(daisy, watched):
    daisy.watch()
    daisy("runs", "retry", 1)
    with Store(Home(daisy.home)) as store:
        for _ in range(MAX_STARTS):
            lease = Lease(store.home.locks)
            assert store.queue.claim(lease.token, lambda name: (name, 1))
            lease.close()
            store.queue.recover()
        [job] = store.runs.get(2).jobs
    assert (job.status, "cut off 10 times" in job.error) == ("failed", True)
