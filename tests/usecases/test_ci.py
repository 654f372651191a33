"""`daisy run` in a CI job's shallow clone, and the files that are shipped for that and for a server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runner.errors import DaisyError
from runner.results.run import Event
from runner.store.git import Git
from runner.usecases.ci import MIN_ANCESTORS, base_in_ci, detect, target_tip
from tests.support import needs
from tests.support.ci_jobs import github, merge_request
from tests.support.needs import ROOT


def add_commits(project, branch, count):
    """Add empty commits with one process. Returns the last."""
    commit = f"commit refs/heads/{branch}\ncommitter Test <test@example.invalid> now\ndata <<END\nOn {branch}\nEND\n"
    stream = f"{commit}from refs/heads/{branch}^0\n{commit * (count - 1)}"
    command = ["git", "fast-import", "--quiet", "--date-format=now"]
    subprocess.run(command, cwd=project.path, input=stream, text=True, check=True)
    return project.git("rev-parse", branch)


@pytest.fixture
def forked_at(project):
    """Where "topic" left main. Both have moved on, further than a first deepening reaches."""
    project.workflow({"noop": {"command": "git remote -v", "gate": False}})
    project.commit("shared")
    sha = add_commits(project, "main", 39)
    for branch in ("main", "topic"):
        project.git("checkout", "-q", "-B", branch, sha)
        add_commits(project, branch, 36)
        project.push(branch)
    return sha


def shallow_clone(project, branch):
    clone = project.path.with_name("clone")
    project.git("clone", "-q", "--depth=1", "--branch", branch, project.remote.as_uri(), str(clone))
    return clone


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_pull_request_is_set_against_its_merge_base(daisy, project, forked_at, tmp_path, system):
    clone = shallow_clone(project, "topic")
    if system == "github":
        daisy.env = github(tmp_path, "pull_request", {"pull_request": {"number": 5}}, BASE_REF="main")
    else:
        daisy.env = merge_request(tmp_path, DIFF_BASE_SHA=forked_at)
    [run] = daisy.json("run", cwd=clone)["runs"]
    assert (run["event"], run["pull_request"], run["jobs"][0]["base"]["commit"]["sha"]) == (
        "pull_request",
        5,
        forked_at,
    )
    summary = tmp_path / "summary.md" if system == "github" else clone / "daisy-summary.md"
    assert f"against {forked_at[:10]}" in summary.read_text()


def base_and_tip(clone, env):
    """Each must have its ancestors in the clone."""
    git, ci = Git(clone), detect(env, clone)
    event = Event(kind=ci.kind, repository="", commit=git.commit("HEAD"), before=ci.before, target=ci.target)
    found = base_in_ci(git, event, ci).commit.sha, target_tip(git, event, ci)
    assert all(git.commit(f"{sha}~{MIN_ANCESTORS}") for sha in found if sha)
    return found


@pytest.mark.parametrize("system", ["github", "gitlab"])
@pytest.mark.parametrize("is_fork", [False, True])
def test_the_targets_newest_tip_is_fetched_also_into_a_reused_clone(project, forked_at, tmp_path, system, is_fork):
    clone, target = shallow_clone(project, "topic"), project.remote.as_uri()
    project.git("-C", str(clone), "update-ref", "refs/remotes/origin/main", "HEAD")
    if is_fork:
        project.git("clone", "-q", "--bare", "--single-branch", "--branch=topic", target, str(tmp_path / "fork.git"))
        project.git("-C", str(clone), "remote", "set-url", "origin", (tmp_path / "fork.git").as_uri())
    if system == "github":
        head = {"repo": {"full_name": str(tmp_path / "fork").strip("/")}}
        base = {"ref": "main", "repo": {"full_name": "team/models", "clone_url": target}}
        env = github(tmp_path, "pull_request", {"pull_request": {"number": 5, "head": head, "base": base}})
    else:
        env = merge_request(tmp_path, DIFF_BASE_SHA=forked_at, PROJECT_URL=target if is_fork else "")
    assert base_and_tip(clone, env) == (forked_at, project.git("rev-parse", "main"))
    project.git("checkout", "-q", "main")
    newer = project.push()
    assert base_and_tip(clone, env) == (forked_at, newer)
    project.remote.rename(tmp_path / "moved")
    with pytest.raises(DaisyError, match='Could not fetch the target branch "main"'):
        base_and_tip(clone, env)


def test_a_merge_queues_entry_is_set_against_the_one_ahead_and_a_push_has_no_target(project, forked_at, tmp_path):
    project.git("checkout", "-q", "main")
    tip, ahead = project.git("rev-parse", "main"), project.commit()
    queued = f"gh-readonly-queue/main/pr-5-{ahead}"
    project.push(queued)
    clone = shallow_clone(project, queued)
    assert base_and_tip(clone, github(tmp_path, "push", {}, REF=f"refs/heads/{queued}")) == (ahead, tip)
    assert base_and_tip(clone, github(tmp_path, "push", {"before": tip}, REF="refs/heads/other")) == (tip, None)


def test_a_base_that_cannot_be_fetched_is_an_error_and_no_step_sees_the_jobs_token(daisy, project, forked_at, tmp_path):
    clone = shallow_clone(project, "topic")
    daisy.env = github(tmp_path, "pull_request", {"number": 5}, BASE_REF="gone")
    assert 'Could not fetch the target branch "gone"' in daisy("run", cwd=clone, status=1).stderr
    project.git("-C", str(clone), "remote", "set-url", "origin", "https://ci:job-token@example.invalid/a.git")
    daisy("run", "--ref", "HEAD", cwd=clone)
    assert "https://example.invalid/a.git" in daisy.log(1)


@pytest.mark.part
def test_the_action_passes_its_linter_and_measures_a_push_beside_the_previous_tip(project, forked_at, tmp_path):
    clone, before = shallow_clone(project, "main"), project.git("rev-parse", "main~3")
    (tmp_path / "daisy-venv").symlink_to(sys.prefix)
    env = os.environ | github(tmp_path, "push", {"before": before}, REF="refs/heads/main")
    env |= {"RUNNER_TEMP": str(tmp_path), "WORKFLOWS": ".", "DATA": ""}
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=clone, env=env, check=True, capture_output=True)
    assert f"against {before[:10]}" in (tmp_path / "summary.md").read_text()
    assert Path((tmp_path / "output").read_text().strip().removeprefix("site="), "index.html").exists()

    example = (ROOT / "docs/guides/ci.md").read_text().split("```yaml\n")[1].split("```")[0]
    project.write(".github/workflows/bench.yml", example.replace("OWNER/daisy-runner@main", "./"))
    shutil.copy(ROOT / "action.yml", project.path)
    done = subprocess.run([needs.service("actionlint")], cwd=project.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.part
def test_the_systemd_unit_passes_its_linter(tmp_path):
    unit = tmp_path / "daisy.service"
    unit.write_text((ROOT / "deploy/daisy.service").read_text().replace("/opt/daisy", sys.prefix))
    done = subprocess.run([needs.program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "daisy" in line]) == (0, [])
