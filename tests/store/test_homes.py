"""homes/N was written by the version that began format N. Every later one must open it whole; never rewrite it."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from runner.config.home import Home
from runner.store.integrity import find_damage
from runner.store.store import Store
from tests.support.needs import ROOT
from tests.support.pages import broken_links

HOMES = sorted((Path(__file__).parent / "homes").iterdir())


@pytest.fixture(params=HOMES, ids=lambda home: home.name)
def stored(request, daisy):
    shutil.copytree(request.param, daisy.home)
    return request.param


def holds(found, stored):
    """Fields may have been added since."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def check_whole(daisy, stored):
    """Every home begins with the same three runs."""
    runs = daisy.json("runs", "list")["runs"][-3:]
    assert [(run["event"], run["status"]) for run in runs] == [("pull_request", "waiting"), *[("push", "ok")] * 2]
    [file] = daisy.json("storage", "ls", "project")["files"]
    for result in stored.glob("results/*/0.json"):
        [job] = daisy.json("runs", "show", result.parent.name)["runs"][0]["jobs"]
        assert holds(job["benchmarks"], json.loads(result.read_bytes())["benchmarks"])
        assert job["data"] == [file]
    assert "napping" in daisy.log(1)
    assert [each["name"] for each in daisy.json("repo", "list")["repositories"]] == ["project"]
    assert daisy.json("secrets", "list", "project")["secrets"] == ["EXAMPLE"]
    daisy("storage", "get", "project", "m.onnx")
    assert hashlib.sha256((daisy.folder / "m.onnx").read_bytes()).hexdigest() == file["sha256"]
    assert "It needs the rest" in Path(runs[1]["report"]).read_text()
    [history] = daisy.home.glob(f"site/repositories/project/history/main-nap-{'?' * 12}.html")
    assert all(run["commit"] in history.read_text() for run in runs[1:])
    assert find_damage(Home(daisy.home)) == []
    assert broken_links(daisy.home / "site") == []
    assert re.search(r'href="[^"]+int8.onnx"', Path(runs[2]["report"]).read_text())


def test_an_old_home_opens_whole(daisy, stored):
    daisy("site", "build")
    check_whole(daisy, stored)
    daisy("gc")
    check_whole(daisy, stored)
    with Store(Home(daisy.home)) as store:
        assert store.storage("project").seen_by(2) == store.storage("project").files()


def test_a_stored_pull_request_keeps_what_it_renamed_removed_and_added(daisy):
    shutil.copytree(Path(__file__).parent / "homes/2", daisy.home)
    daisy("site", "build")
    [run] = daisy.json("runs", "show", 4)["runs"]
    found = {each["name"]: each for each in run["jobs"][0]["benchmarks"]}
    assert (run["event"], run["status"]) == ("pull_request", "failed")
    assert (found["net"]["formerly"]["name"], found["hello"]["unpaired"]["kind"]) == ("cnn", "new")
    assert [(gate["kind"], gate["tripped"]) for gate in found["npu"]["gates"]] == [("measured", True)]
    assert "no longer measured" in Path(run["report"]).read_text()


def test_backup_and_restore_work_as_the_manual_says(daisy, stored, tmp_path):
    text = (ROOT / "docs/guides/backup.md").read_text()
    back_up, restore = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", back_up], cwd=tmp_path, env=env, check=True)
    shutil.rmtree(daisy.home)
    subprocess.run(["bash", "-ec", restore], cwd=tmp_path, env=env, check=True)
    check_whole(daisy, stored)


def test_a_newer_home_is_refused_untouched(daisy, stored):
    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (daisy.home, *daisy.home.rglob("*"))}

    connection = sqlite3.connect(daisy.home / "daisy.db")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    before = state()
    for command in ("runs list", "watch --once", "serve --port 0", "gc", "site build", "profile m.onnx", "doctor"):
        assert "Upgrade daisy-runner" in daisy(*command.split(), status=1).stderr
    assert state() == before


def test_an_index_that_could_not_be_finished_is_made_again(daisy, stored):
    (daisy.home / "daisy.db").unlink()
    newer = daisy.home / "results/2/0.json"
    newer.write_text('{"format": 99}')
    assert "Upgrade daisy-runner" in daisy("site", "build", status=1).stderr
    shutil.copyfile(stored / "results/2/0.json", newer)
    assert "daisy.db is empty" in daisy("runs", "list", status=1).stderr
    daisy("site", "build")
    ended = sorted((int(result.parent.name) for result in stored.glob("results/*/0.json")), reverse=True)
    assert [run["id"] for run in daisy.json("runs", "list")["runs"]] == ended
