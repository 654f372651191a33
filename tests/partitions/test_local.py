import os

import pytest

from runner.probe.host import trees
from runner.probe.host.folders import MOUNT_FROM_BYTES
from runner.probe.host.trees import host_path
from runner.probe.protocol import RefusalError


@pytest.fixture
def stored(daisy, project, tmp_path):
    daisy("repo", "add", "p", project.remote)
    for name, content in (("small", b"kept"), ("large", b"x" * MOUNT_FROM_BYTES)):
        (tmp_path / name).write_bytes(content)
        daisy("storage", "put", "p", name)


def test_the_sandbox_has_workspace_and_a_read_only_data_and_no_home(daisy, project, stored):
    daisy.need_bubblewrap()
    checks = [
        'test "$PWD" = /workspace && touch /workspace/new',
        f'test "$(cat /data/small)" = kept && test "$(wc -c < /data/large)" = {MOUNT_FROM_BYTES}',
        "! touch /data/new && ! (echo >> /data/small) && ! chmod 666 /data/large",
        f"! test -e {daisy.home}/daisy.db",
        "! touch \"$(python -c 'import numpy; print(numpy.__file__)')\"",
    ]
    project.workflow(dict(enumerate(checks)))
    assert daisy.job(project)["status"] == "ok"


def test_the_home_stays_hidden_below_a_mount(daisy, project, tmp_path):
    daisy.need_bubblewrap()
    daisy.configure(f"partitions: {{p: {{mounts: [{tmp_path}]}}}}")
    project.workflow({"look": f'test -e {tmp_path}/gitconfig && test -z "$(ls {daisy.home})"'})
    assert daisy.job(project)["status"] == "ok"


def test_without_a_sandbox_steps_get_copies_and_are_told_about_data(daisy, project, stored):
    daisy.break_bubblewrap()
    project.workflow(
        {
            "writes": "echo spoilt | tee $DAISY_DATA/*",
            "url": 'echo a/data /database "$PWD"/data/x',
            "names": "cat /data/small",
        }
    )
    writes, url, names = daisy.job(project, status=1)["benchmarks"]
    assert (writes["status"], url["status"]) == ("ok", "ok")
    assert "Install bubblewrap" in names["error"]
    assert "$DAISY_DATA" in names["error"]
    assert not any(b"spoilt" in blob.read_bytes() for blob in (daisy.home / "blobs").glob("*/*"))


def test_each_partition_gets_a_job_and_an_unknown_one_fails_alone(daisy, project):
    core = max(os.sched_getaffinity(0))
    daisy.configure(f"partitions: {{pinned: {{cpus: {core}, env: {{A: b}}}}, far: {{cpus: 999}}}}")
    check = f"grep -qx 'Cpus_allowed_list:\t{core}' /proc/self/status && test $A = b"
    project.workflow({"where": check}, partitions=["tansy", "pinned", "far"])
    tansy, pinned, far = daisy.json("run", project.path, status=1)["runs"][0]["jobs"]
    assert (pinned["status"], pinned["hardware"]["cpus"]) == ("ok", [core])
    assert 'unknown partition "tansy". Known: far and pinned' in tansy["error"]
    assert tansy["hardware"] is None
    assert "core 999 is not available" in far["error"]


def test_links_are_followed_as_the_workspace_sees_them(tmp_path):
    roots = {"/workspace": str(tmp_path), "/data": str(tmp_path / "data")}
    for name, target in (("stored", "/data/m"), ("up", "../etc"), ("loop", "loop")):
        (tmp_path / name).symlink_to(target)
    assert host_path("/workspace/x/../stored", roots) == tmp_path / "data/m"
    for path in ("/workspace/up/passwd", "/data/../etc", "/workspace/loop"):
        with pytest.raises(RefusalError):
            host_path(path, roots)


def test_a_link_that_appears_after_a_path_was_resolved_is_not_followed(tmp_path, monkeypatch):
    for name in ("inside", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/token").write_text("secret")
    (tmp_path / "inside/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "inside/token").symlink_to(tmp_path / "outside/token")
    roots = {"/workspace": str(tmp_path / "inside")}
    monkeypatch.setattr(trees, "host_path", lambda path, _: tmp_path / "inside" / path)
    for path in ("folder/token", "token"):
        with pytest.raises(OSError, match=r"symbolic links|Not a directory"):
            trees.digest_at(path, roots)
    with pytest.raises(NotADirectoryError):
        trees.copy_to(__file__, "folder/token", roots)
    trees.copy_to(__file__, "token", roots)
    assert (tmp_path / "outside/token").read_text() == "secret"
    assert trees.files_at("folder", roots) is None


def test_a_step_cannot_put_a_link_where_the_next_ones_tmp_comes_from(daisy, project):
    daisy.need_bubblewrap()
    project.workflow(
        {"look": "test -e /tmp/mine"}, build=f"touch /tmp/mine; rm -rf /daisy/tmp; ln -s {daisy.home} /daisy/tmp"
    )
    assert daisy.job(project)["status"] == "ok"
