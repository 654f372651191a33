import os

import pytest

from runner.deadline import Deadline
from runner.errors import DaisyError
from runner.store.checkout import CommitSource, Trusted, WorkingTree, check_out, fetch_submodules
from runner.store.git import Git
from tests.support import needs
from tests.support.driving import Project


def test_a_ref_may_have_submodule_commits_that_are_only_in_the_clone(daisy, project, tmp_path):
    def add_submodule(to, name):
        to.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", f"../{name}.git", f"third party/{name}")

    inner, library = Project(tmp_path / "inner"), Project(tmp_path / "library")
    inner.write("version", "pushed-inner")
    inner.push()
    add_submodule(library, "inner")
    library.push()
    add_submodule(project, "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive")
    project.workflow({"read": "cd third*/library && cat version third*/inner/version"})
    for folder in ("third party/library", "third party/library/third party/inner"):
        project.write(f"{folder}/version", f"unpushed-{folder.rpartition('/')[2]}")
        project.git("-C", folder, "add", "version")
        project.git("-C", folder, "commit", "-qm", "change")
        project.git("-C", "third party/library", "commit", "-qam", "change", "--allow-empty")
        project.commit()
    for ref, expected in (("HEAD~", "unpushed-librarypushed-inner"), ("HEAD", "unpushed-libraryunpushed-inner")):
        assert expected in daisy.log(daisy.job(project, "--ref", ref)["run"])


def test_unpushed_submodule_commits_are_found_in_a_linked_worktree(daisy, project, tmp_path):
    library, linked, allowed = Project(tmp_path / "library"), tmp_path / "linked", ("-c", "protocol.file.allow=always")
    library.write("version", "pushed")
    library.push()
    project.git(*allowed, "submodule", "add", "-q", "../library.git", "library")
    project.workflow({"read": "cat library/version"})
    project.commit()
    project.git("worktree", "add", "-q", str(linked))
    project.git("-C", str(linked), *allowed, "submodule", "update", "-q", "--init")
    (linked / "library/version").write_text("only in the worktree")
    for folder in (linked / "library", linked):
        project.git("-C", str(folder), "commit", "-qam", "change")
    [run] = daisy.json("run", linked, "--ref", "HEAD")["runs"]
    assert "only in the worktree" in daisy.log(run["id"])


@pytest.fixture
def with_pointer(project, tmp_path):
    """A clone in which a Git LFS file is only a pointer."""
    needs.program("git-lfs")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.write("models/weights.bin", "weights")
    project.push()
    project.git("clone", "-q", project.remote.as_uri(), str(tmp_path / "clone"))
    return tmp_path / "clone"


def checked_out(source, folder):
    folder.mkdir()
    check_out(source, folder, Deadline(60, "too slow"), leave_out=folder)
    return folder


@pytest.mark.parametrize("below", [".", "models"])
def test_a_working_trees_pointer_is_fetched_into_the_copy_alone(with_pointer, tmp_path, below):
    copy = checked_out(WorkingTree(folder=str(with_pointer / below)), tmp_path / "copy")
    assert [file.read_text() for file in copy.rglob("*.bin")] == ["weights"]
    assert (with_pointer / "models/weights.bin").read_text().startswith("version ")
    assert not (with_pointer / ".git/hooks/pre-push").exists()


def test_without_git_lfs_a_pointer_is_an_error_and_a_real_file_is_not(with_pointer, tmp_path, monkeypatch):
    (tmp_path / "git-lfs").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "git-lfs").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    tree = WorkingTree(folder=str(with_pointer))
    commit = CommitSource(git_folder=str(with_pointer / ".git"), sha="HEAD", url="unused", local_submodules=False)
    for name, source in (("tree", tree), ("commit", commit)):
        with pytest.raises(DaisyError, match=r"models/weights\.bin is in Git LFS, and git-lfs is not installed"):
            checked_out(source, tmp_path / name)
    (with_pointer / "models/weights.bin").write_text("edited")
    assert (checked_out(tree, tmp_path / "copy") / "models/weights.bin").read_text() == "edited"


@pytest.mark.parametrize(
    ("modules", "lfs", "trusted"),
    [
        ("", "", {".": True, "lib": True}),
        ("", "[lfs]\nurl = https://example.invalid/private\n", {".": False, "lib": True}),
        ('[submodule "lib"]\nurl = ../private.git\n', "", {".": True, "lib": False}),
        ('[submodule "twin"]\npath = lib\nurl = ../private.git\n', "", {".": True, "lib": False}),
    ],
)
def test_only_what_the_target_names_gets_credentials(project, modules, lfs, trusted):
    def commit(files):
        for name, text in files.items():
            project.write(name, text)
        project.git("add", *files)
        project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
        project.git("commit", "-q", "--allow-empty", "-m", "change")
        return project.git("rev-parse", "HEAD")

    named = '[submodule "lib"]\npath = lib\nurl = ../lib.git\n'
    target = commit({".gitmodules": named})
    commit({".gitmodules": named + modules} | ({".lfsconfig": lfs} if lfs else {}))
    ours, found = Git(project.path, variables={"TOKEN": "ours"}), {}

    def update(git, path, is_trusted):
        found[path] = bool(git.variables)
        assert is_trusted == found[path]

    [top] = fetch_submodules(ours, Trusted(ours, target), Git(project.path), update)
    assert found | {".": bool(top.git.variables)} == trusted
