import shutil


def test_gc_removes_a_mirror_that_outlasted_its_repository(daisy, project):
    daisy("repo", "add", "kept", project.remote)
    mirrors = daisy.home / "mirrors"
    shutil.copytree(mirrors / "kept.git", mirrors / "gone.git")
    assert daisy.json("gc", "--dry-run")["bytes"] > 0
    assert (mirrors / "gone.git").exists()
    daisy("gc")
    assert [mirror.name for mirror in mirrors.glob("*.git")] == ["kept.git"]


def test_gc_leaves_a_copy_of_a_result_alone(daisy):
    copy = daisy.home / "results/1.bak/0.json"
    copy.parent.mkdir(parents=True)
    copy.write_text("{}")
    daisy("gc")
    assert copy.exists()
