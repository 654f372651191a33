"""Damage is named, is never taken for good, and stops no other work."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from runner.config.credentials import has_tokens
from runner.config.home import Home
from runner.config.settings import Settings
from runner.errors import DamagedError
from runner.probe.host import checksums, file_cache
from runner.service.watch.polling import poll
from runner.store import pruning
from runner.store.artifacts import ArtifactCache
from runner.store.blobs import Blobs
from runner.store.integrity import find_damage
from runner.store.secrets import Secrets
from runner.store.store import Store
from runner.usecases.doctor import check_runner
from tests.support.watching import REQUIRED, Watching

GARBAGE = [b"\xff\x00{", '{"kind": 7}', 5]


def spoil(file):
    """One byte, with the size and the time of modification left as they were."""
    then, content = file.stat(), file.read_bytes()
    file.chmod(0o644)
    file.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    os.utime(file, ns=(then.st_atime_ns, then.st_mtime_ns))


def blob_with(daisy, content):
    return next(blob for blob in daisy.home.glob("blobs/??/*") if blob.read_bytes() == content)


def sql(daisy, statement, *values):
    with contextlib.closing(sqlite3.connect(daisy.home / "daisy.db")) as connection, connection:
        assert connection.execute(statement, values).rowcount


def put(daisy, name, content):
    (daisy.folder / "upload").write_bytes(content)
    daisy("storage", "put", "p", "upload", name)


@pytest.fixture
def watched(daisy, project):
    daisy("repo", "add", "p", project.remote)
    project.workflow()
    return project


@pytest.fixture
def used(daisy):
    shutil.copytree(Path(__file__).parent / "homes/1", daisy.home)


@pytest.mark.parametrize(("harm", "state"), [(spoil, "damaged"), (Path.unlink, "missing")])
@pytest.mark.parametrize("remote", [False, True])
def test_get_writes_no_damaged_file_and_storing_it_again_mends_it(daisy, watched, serve, harm, state, remote):
    put(daisy, "set/a", b"first")
    put(daisy, "set/b", b"second")
    harm(blob_with(daisy, b"first"))
    (out := daisy.folder / "out/set").mkdir(parents=True)
    (out / "a").write_text("mine")
    get = ("storage", "get", "p", "set", "out", "--force", *(["--server", serve().url] if remote else []))
    assert f"/data/set/a is {state}" in daisy(*get, status=1).stderr
    assert {file.name: file.read_text() for file in out.iterdir()} == {"a": "mine", "b": "second"}
    assert [f"p: /data/set/a is {state}" in text for text in find_damage(Home(daisy.home))] == [True]
    put(daisy, "other name", b"first")
    daisy(*get)
    assert ((out / "a").read_text(), find_damage(Home(daisy.home))) == ("first", [])


@pytest.mark.parametrize("harm", [spoil, Path.unlink])
def test_a_file_that_only_runs_refer_to_is_checked(daisy, used, harm):
    with Store(Home(daisy.home)) as store:
        seen = pruning.references(store, lambda _: True).stored
        store.database.query("DELETE FROM files")
        blob = store.blobs.path(min(seen))
    assert find_damage(Home(daisy.home)) == []
    harm(blob)
    assert [f"{blob}, an earlier version" in text for text in find_damage(Home(daisy.home))] == [True]


def test_a_made_model_may_be_cleared_but_not_damaged(daisy, used):
    blobs = Blobs(daisy.home / "blobs")
    spoil(blob := blobs.path(blobs.add(io.BytesIO(b"made"))[0]))
    assert [f"{blob} is damaged" in text for text in find_damage(Home(daisy.home))] == [True]
    blob.unlink()
    assert find_damage(Home(daisy.home)) == []


def test_secrets_are_checked(daisy):
    home = Home(daisy.home)
    Secrets(home.secrets, "p").set("TOKEN", "a long secret")
    assert find_damage(home) == []
    spoil(home.secrets / "p.json")
    assert find_damage(home) == [f"{home.secrets}/p.json is damaged. Remove it, and set the secrets again."]


def test_no_job_sees_a_damaged_file_on_either_side(daisy, watched):
    large = bytes(5_000_000)
    put(daisy, "large", large)
    watched.push()
    daisy.watch()
    spoil(blob_with(daisy, large))
    watched.push()
    assert daisy.watch(status=1)[0]["jobs"][0]["error"].startswith("/data/large is damaged")
    put(daisy, "large", b"another")
    watched.push()
    error = daisy.watch(status=1)[0]["jobs"][0]["error"]
    assert error.startswith("The base")
    assert "/data/large is damaged" in error
    watched.push()
    assert daisy.watch()[0]["status"] == "ok"


def test_a_large_file_is_read_once_a_day_unless_it_was_written_to(tmp_path, monkeypatch):
    content, reads, digest = bytes(checksums.MIN_REMEMBERED_BYTES), [], checksums.digest
    (file := tmp_path / "files" / hashlib.sha256(content).hexdigest()).parent.mkdir()
    file.write_bytes(content)
    monkeypatch.setattr(checksums, "digest", lambda path: reads.append(path) or digest(path))
    checks = checksums.Checks(tmp_path)
    assert all(checks.is_whole(file, touch=touch) for touch in (False, True, True, False))
    assert len(reads) == 1
    [record] = tmp_path.glob("checked/*")
    os.utime(record, (0, time.time() - checksums.RECHECK_SECONDS))
    assert (checks.is_whole(file), len(reads)) == (True, 2)
    time.sleep(0.02)  # The file system's clock has a coarse tick.
    spoil(file)
    assert file_cache.lacking(file.parent, {file.name: len(content)}, time.time()) == [file.name]


@pytest.mark.parametrize("harm", [spoil, Path.unlink])
def test_a_damaged_made_model_is_made_again(daisy, tmp_path, harm):
    made = []

    def get(name):
        def make():
            assert not list((tmp_path / name).iterdir())
            made.append(name)
            for part in "ab":
                (tmp_path / name / part).write_text(part)

        ArtifactCache(Home(daisy.home)).get("key", tmp_path / name, make)
        assert (tmp_path / name / "b").read_text() == "b"

    get("first")
    get("cached")
    harm(blob_with(daisy, b"b"))
    get("again")
    get("mended")
    assert made == ["first", "again"]


@pytest.mark.usefixtures("fake_runtime")
@pytest.mark.parametrize("garbage", GARBAGE)
def test_a_damaged_queue_entry_fails_its_own_run_only(daisy, watched, garbage):
    watched.push()
    daisy.watch()
    daisy("runs", "retry", 1)
    sql(daisy, "UPDATE runs SET event = ? WHERE id = 2", garbage)
    assert "the entry of run 2 is damaged" in daisy("runs", "list").stderr
    watched.push()
    failed, other = daisy.watch(status=1)
    assert (failed["id"], failed["status"], other["status"]) == (2, "failed", "ok")
    assert "entry of run 2 is damaged" in failed["jobs"][0]["error"]
    assert "Push again" in daisy("runs", "retry", 2, status=1).stderr


@pytest.mark.usefixtures("fake_runtime")
@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("UPDATE runs SET page = ? WHERE id = 2", "ok"),
        ("UPDATE runs SET repository = ? WHERE id = 2", "ok"),
        ("UPDATE runs SET created = ? WHERE id = 2", "ok"),
        ("UPDATE runs SET event = json_set(CAST(event AS TEXT), '$.repository', ?) WHERE id = 2", "failed"),
        ("UPDATE runs SET data = ? WHERE id = 2", "failed"),
        ("UPDATE jobs SET lease = ? WHERE run = 2", "ok"),
        ("UPDATE jobs SET status = ? WHERE run = 2", "failed"),
    ],
)
def test_no_damaged_column_of_a_queue_entry_stops_the_other_runs(daisy, watched, statement, status):
    watched.push()
    daisy.watch()
    watched.push()
    with Store(Home(daisy.home)) as store:
        poll(store, Settings, "p", lambda: False, lambda: False)
    sql(daisy, statement, "\ufffd\0{")
    watched.push("other")
    daisy.watch(status=int(status == "failed" and "status" not in statement))
    daisy("site", "build")
    with Store(Home(daisy.home)) as store:
        assert [run.status for run in store.runs.latest(9)] == ["ok", status, "ok"]
        assert store.results.read(2, 0).status == status
    if "event" not in statement:
        assert find_damage(Home(daisy.home)) == []


@pytest.mark.parametrize(
    ("table", "column", "words"),
    [
        ("runs", "event", "the entry of run 2"),
        ("jobs", "headlines", "a job of run 2"),
        ("jobs", "status", "a job of run 2"),
        ("points", "point", "the point of"),
        ("series", "about", "the history main-nap"),
        ("acceptances", "record", "the acceptance of nap"),
    ],
)
def test_a_damaged_row_of_the_index_is_named_and_made_again(daisy, used, table, column, words):
    def state():
        with Store(Home(daisy.home)) as store:
            series = store.history.series("project")
            points = [(point.sha, point.seconds) for each in series for point in store.history.latest(each, 9)]
            accepted = store.database.query("SELECT sha, gate FROM acceptances")
            runs = [(run.info, run.status, len(run.jobs[0].headlines)) for run in store.runs.latest(9)]
            return runs, points, accepted

    whole = state()
    only = {"runs": "id < 3", "jobs": "run < 3"}.get(table, "1")
    sql(daisy, f"UPDATE {table} SET {column} = ? WHERE {only}", GARBAGE[0])
    assert any(words in check.text and check.status == "failed" for check in check_runner(Home(daisy.home)))
    assert len(daisy.json("runs", "list")["runs"]) == 3
    daisy("site", "publish", "www")
    assert daisy.json("gc")["runs"] == []
    assert words in daisy("site", "build").stderr
    assert (state(), find_damage(Home(daisy.home))) == (whole, [])


def test_a_damaged_repository_is_taken_to_have_a_token(daisy, watched):
    with Store(Home(daisy.home)) as store:
        assert not has_tokens(store.home, Settings(), store.repositories.all())
        sql(daisy, "UPDATE repositories SET record = ?", GARBAGE[0])
        assert has_tokens(store.home, Settings(), store.repositories.all())


@pytest.mark.usefixtures("fake_runtime")
def test_a_damaged_repository_waits_until_it_is_added_again(daisy, watched):
    daisy("repo", "add", "other", watched.remote)
    watched.push()
    own = next(run["id"] for run in daisy.watch() if run["repository"] == "p")
    daisy("runs", "retry", own)
    sql(daisy, "UPDATE repositories SET record = ? WHERE name = 'p'", GARBAGE[0])
    watched.push()
    assert [(run["repository"], run["status"]) for run in daisy.watch(status=1)] == [("other", "ok")]
    assert "daisy repo add p URL" in daisy("repo", "list").stdout
    daisy("gc")
    daisy("repo", "add", "p", watched.remote)
    assert [(run["repository"], run["status"]) for run in daisy.watch()] == [("p", "ok")] * 2


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_polling_mends_pull_requests_schedules_and_messages(daisy, project, forge):
    with Watching(daisy.home, project, forge) as watching:
        watching.start(on="{push: {branches: [main]}, pull_request: {}, schedule: [{cron: '0 3 1 1 *'}]}")
        sha = watching.propose()
        watching.store.runs.finish(2, 0, watching.result("pull_request"))
        watching.store.changes.done(watching.store.changes.pending("forge"))
        sql(daisy, "UPDATE outbox SET message = ?, due = 0", GARBAGE[0])
        sql(daisy, "UPDATE schedules SET record = ?", GARBAGE[0])
        found = " ".join(find_damage(Home(daisy.home)))
        assert f'the message "status {sha}' in found
        assert "the schedule of .daisy/bench.yml in p" in found
        watching.poll()
        watching.deliver()
        assert forge.states(sha)[-1] == "success"
        assert [each.crons for each in watching.store.schedules.of("p")] == [["0 3 1 1 *"]]

        sql(daisy, "UPDATE pull_requests SET record = ?", GARBAGE[0])
        assert "pull request 1 of p" in find_damage(Home(daisy.home))[0]
        watching.poll()
        assert (watching.store.repositories.pull_request("p", 1).sha, find_damage(Home(daisy.home))) == (sha, [])


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_the_forge_is_told_that_a_damaged_entry_failed(daisy, project, forge):
    with Watching(daisy.home, project, forge) as watching:
        watching.start(on="pull_request")
        sha = watching.propose()
    sql(daisy, "UPDATE runs SET event = ?", GARBAGE[0])
    daisy.watch(status=1)
    assert forge.latest(sha)[REQUIRED] in ("failure", "error")


@pytest.mark.parametrize("size", [None, 0, 60, 4096, 5 * 4096, -100])
def test_a_lost_database_is_not_rebuilt_in_silence(daisy, used, size):
    database = daisy.home / "daisy.db"
    left = None if size is None else database.read_bytes()[:size]
    database.unlink() if left is None else database.write_bytes(left)
    for command in ("runs list", "watch --once", "gc"):
        error = daisy(*command.split(), status=1).stderr
        assert all(words in error for words in ("watched repositories", "backup", "daisy site build"))
    assert "watched repositories" in find_damage(Home(daisy.home))[0]
    assert (database.read_bytes() if database.exists() else None) == left
    if size:
        daisy("site", "build", status=1)
        database.unlink()
    assert "daisy repo add" in daisy("site", "build").stderr
    assert [run["id"] for run in daisy.json("runs", "list")["runs"]] == [2, 1]


def test_a_home_that_never_had_a_run_or_a_repository_gets_a_database_without_a_word(daisy):
    daisy.configure("")
    assert (find_damage(Home(daisy.home)), os.listdir(daisy.home)) == ([], ["config.yml"])
    (daisy.home / "daisy.db").touch()
    assert daisy("runs", "list").stderr == ""


@pytest.mark.usefixtures("fake_runtime")
def test_a_damaged_listing_is_named_and_never_taken_for_an_empty_storage(daisy, watched):
    put(daisy, "a", b"first")
    watched.push()
    daisy.watch()
    [listing] = daisy.home.glob("results/listings/*")
    spoil(listing)
    shown = daisy("runs", "show", 1, "--json")
    assert (json.loads(shown.stdout)["runs"][0]["jobs"][0]["data"], listing.name in shown.stderr) == (None, True)
    put(daisy, "a", b"second")
    assert "no stored content is removed" in daisy("gc").stderr
    assert blob_with(daisy, b"first")
    watched.push()
    assert listing.name in daisy.watch(status=1)[0]["jobs"][0]["error"]
    with Store(Home(daisy.home)) as store, pytest.raises(DamagedError):
        store.storage("p").seen_by(1)
    watched.push()
    assert daisy.watch()[0]["status"] == "ok"
