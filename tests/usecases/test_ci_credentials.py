"""A CI job's private Git LFS files and submodules, on a real Gitea."""

import base64
import shutil

import pytest

from tests.support import gitea as real
from tests.support import needs
from tests.support.ci_jobs import github, merge_request
from tests.support.driving import Project

QUICK, SLOW = "sleep 0.03\n", "sleep 0.3\n"
SHOW_ALL = "env; find .git -name config -o -name FETCH_HEAD -o -path '*/logs/*' -type f | xargs cat"


@pytest.fixture(scope="module")
def gitea():
    needs.program("git-lfs")
    with real.running() as server:
        yield server


def make_private(gitea, project):
    """Returns its name there."""
    name = f"{project.path.parent.name}-{project.path.name}"
    gitea.api("POST", "/user/repos", name=name, private=True, default_branch="main")
    project.git("remote", "set-url", "origin", gitea.push_url(f"team/{name}"))
    return f"team/{name}"


def keep_in_lfs(project):
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "work.sh")


def basic(gitea):
    return base64.b64encode(f"x-access-token:{gitea.token}".encode()).decode()


def job_clone(gitea, project, name, way):
    """An empty clone with the job's token, kept in one of the ways that CI systems keep it."""
    clone, included = Project(project.path.with_name("clone")), str(project.path.with_name("credentials.config"))
    header = f"http.{gitea.url}/.extraheader", f"AUTHORIZATION: basic {basic(gitea)}"
    with_login = gitea.url.replace("://", f"://gitlab-ci-token:{gitea.token}@")
    origin = {"url": with_login, "user name": gitea.url.replace("://", f"://{gitea.token}@")}.get(way, gitea.url)
    clone.git("remote", "set-url", "origin", f"{origin}/{name}.git")
    if way == "header":
        clone.git("config", *header)
    elif way == "include":
        clone.git("config", "--file", included, *header)
        clone.git("config", f"includeIf.gitdir:{clone.path}/.git.path", included)
    elif way == "rewrite":
        clone.git("config", "--file", included, f"url.{with_login}.insteadOf", gitea.url)
        clone.git("config", "include.path", included)
    return clone


def check_out(clone, branch):
    """Large files stay pointers, as they do by default in GitHub Actions."""
    clone.git("fetch", "-q", "--depth=1", "origin", branch)
    clone.git("checkout", "-q", "FETCH_HEAD")


def assert_no_token(gitea, daisy, *more):
    kept = [file.read_bytes() for file in daisy.home.rglob("*") if file.is_file()]
    for content in (*kept, *(text.encode() for text in more)):
        assert gitea.token.encode() not in content
        assert basic(gitea).encode() not in content


@pytest.mark.parametrize("kept_in", ["lfs", "submodule"])
def test_a_private_file_that_is_ten_times_slower_fails_and_its_neighbour_passes(
    daisy, project, gitea, tmp_path, kept_in
):
    name, holder = make_private(gitea, project), project
    if kept_in == "lfs":
        keep_in_lfs(project)
    else:
        library = Project(tmp_path / "library")
        library_name = make_private(gitea, library)
        library.push()
        project.git("submodule", "add", "-q", gitea.push_url(library_name), "lib")
        project.git("config", "-f", ".gitmodules", "submodule.lib.url", f"../../{library_name}.git")
        holder = library
    work = {"command": ". ./work.sh", "cwd": "." if holder is project else "lib", "threshold": "90%"}
    project.workflow({"work": work | {"measurements": None}}, build=SHOW_ALL)
    for branch, script in (("main", QUICK), ("slow", SLOW), ("innocent", f"# The same.\n{QUICK}")):
        holder.write("work.sh", script)
        if holder is not project:
            holder.push()
            project.git("-C", "lib", "pull", "-q")
        project.push(branch)

    clone = job_clone(gitea, project, name, "header" if kept_in == "lfs" else "url")
    pull_request = github(tmp_path, "pull_request", {"number": 5}, BASE_REF="main", TOKEN=gitea.token)
    daisy.env = pull_request if kept_in == "lfs" else merge_request(tmp_path)
    for branch, status in (("slow", 1), ("innocent", 0)):
        check_out(clone, branch)
        clone.git("submodule", "update", "-q", "--init")
        [benchmark] = daisy.job(clone, status=status)["benchmarks"]
        assert (benchmark["comparison"]["verdict"] == "slower") == (branch == "slow")
    assert "remote" in daisy.log(1)
    assert_no_token(gitea, daisy)


@pytest.mark.parametrize("way", ["header", "include", "url", "user name", "rewrite"])
def test_a_ref_gets_the_clones_credentials_however_they_are_kept(daisy, project, gitea, tmp_path, way):
    library = Project(tmp_path / "library")
    name, library_name = make_private(gitea, project), make_private(gitea, library)
    for each in (library, project):
        keep_in_lfs(each)
        each.write("work.sh", f"echo the {each.path.name} is here\n")
    library.push()
    project.git("submodule", "add", "-q", gitea.push_url(library_name), "lib")
    project.git("config", "-f", ".gitmodules", "submodule.lib.url", f"{gitea.url}/{library_name}.git")
    project.workflow({"work": ". ./work.sh; . lib/work.sh"}, build=SHOW_ALL)
    project.push()
    clone = job_clone(gitea, project, name, way)
    check_out(clone, "main")
    log = daisy.log(daisy.job(clone, "--ref", "HEAD")["run"])
    assert {"the project is here", "the library is here"} <= set(log.splitlines())

    shutil.rmtree(clone.path / ".git/lfs")
    gitea.api("DELETE", f"/repos/{name}")
    error = daisy.job(clone, "--ref", "HEAD", status=1)["error"]
    assert "Could not fetch the Git LFS files" in error
    assert_no_token(gitea, daisy, error)


def test_a_forks_job_fetches_a_private_target_with_the_login_in_its_url(daisy, project, gitea, tmp_path):
    fork = Project(tmp_path / "fork")
    target_name, fork_name = make_private(gitea, project), make_private(gitea, fork)
    project.workflow({"noop": {"command": "true", "gate": False}})
    base = project.push()
    project.commit()
    project.git("push", "-q", gitea.push_url(fork_name), "HEAD:refs/heads/topic")
    clone = job_clone(gitea, project, fork_name, "url")
    check_out(clone, "topic")
    daisy.env = merge_request(tmp_path, PROJECT_URL=f"{gitea.url}/{target_name}")
    assert daisy.job(clone)["base"]["commit"]["sha"] == base
