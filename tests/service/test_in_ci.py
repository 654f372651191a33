"""`daisy run` in a CI job's shallow clone, and the files that are shipped for that and for a server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import needs
from tests.support.needs import ROOT


@pytest.fixture
def forked_at(project):
    """Where "topic" left main. Both have moved on, further than a first deepening reaches."""
    project.workflow({"noop": {"command": "git remote -v", "gate": False}})
    sha = project.push()
    for branch in ("main", "topic"):
        project.git("checkout", "-q", "-B", branch, sha)
        for number in range(24):
            project.git("commit", "-q", "--allow-empty", "-m", f"{branch} {number}")
        project.push(branch)
    return sha


def shallow_clone(project, branch):
    clone = project.path.with_name("clone")
    project.git("clone", "-q", "--depth=1", "--branch", branch, project.remote.as_uri(), str(clone))
    return clone


def github(tmp_path, event, payload, **more):
    (tmp_path / "event.json").write_text(json.dumps(payload))
    places = {"EVENT_PATH": "event.json", "WORKSPACE": "clone", "STEP_SUMMARY": "summary.md", "OUTPUT": "output"}
    given = {"ACTIONS": "true", "EVENT_NAME": event, **more} | {
        key: str(tmp_path / name) for key, name in places.items()
    }
    return {f"GITHUB_{key}": value for key, value in given.items()}


@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_pull_request_is_set_against_its_merge_base(daisy, project, forked_at, tmp_path, system):
    clone = shallow_clone(project, "topic")
    if system == "github":
        daisy.env = github(tmp_path, "pull_request", {"pull_request": {"number": 5}}, BASE_REF="main")
    else:
        request = {"IID": "5", "TARGET_BRANCH_NAME": "main", "DIFF_BASE_SHA": forked_at, "TARGET_BRANCH_SHA": ""}
        daisy.env = {"GITLAB_CI": "true", "CI_PROJECT_DIR": str(clone)}
        daisy.env |= {f"CI_MERGE_REQUEST_{key}": value for key, value in request.items()}
    [run] = daisy.json("run", cwd=clone)["runs"]
    assert (run["event"], run["pull_request"], run["jobs"][0]["base"]["commit"]["sha"]) == (
        "pull_request",
        5,
        forked_at,
    )
    summary = tmp_path / "summary.md" if system == "github" else clone / "daisy-summary.md"
    assert f"against {forked_at[:10]}" in summary.read_text()


def test_a_base_that_cannot_be_fetched_is_an_error_and_no_step_sees_the_jobs_token(daisy, project, forked_at, tmp_path):
    clone = shallow_clone(project, "topic")
    daisy.env = github(tmp_path, "pull_request", {"number": 5}, BASE_REF="gone")
    assert "fetch-depth: 0" in daisy("run", cwd=clone, status=1).stderr
    project.git("-C", str(clone), "remote", "set-url", "origin", "https://ci:job-token@example.invalid/a.git")
    daisy("run", "--ref", "HEAD", cwd=clone)
    assert "https://example.invalid/a.git" in daisy.log(1)


def test_the_action_passes_its_linter_and_measures_a_push_beside_the_previous_tip(project, forked_at, tmp_path):
    clone, before = shallow_clone(project, "main"), project.git("rev-parse", "main~3")
    (tmp_path / "daisy-venv").symlink_to(sys.prefix)
    env = os.environ | github(tmp_path, "push", {"before": before}, REF="refs/heads/main")
    env |= {"RUNNER_TEMP": str(tmp_path), "WORKFLOWS": ".", "DATA": ""}
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=clone, env=env, check=True, capture_output=True)
    assert f"against {before[:10]}" in (tmp_path / "summary.md").read_text()
    assert Path((tmp_path / "output").read_text().strip().removeprefix("site="), "index.html").exists()

    example = (ROOT / "docs/ci.md").read_text().split("```yaml\n")[1].split("```")[0]
    project.write(".github/workflows/bench.yml", example.replace("OWNER/daisy-runner@main", "./"))
    shutil.copy(ROOT / "action.yml", project.path)
    done = subprocess.run([needs.service("actionlint")], cwd=project.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_systemd_unit_passes_its_linter(tmp_path):
    unit = tmp_path / "daisy.service"
    unit.write_text((ROOT / "deploy/daisy.service").read_text().replace("/opt/daisy", sys.prefix))
    done = subprocess.run([needs.program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "daisy" in line]) == (0, [])
