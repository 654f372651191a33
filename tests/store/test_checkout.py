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
