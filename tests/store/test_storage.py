import hashlib
import sqlite3

import pytest

from runner.config.home import Home
from runner.errors import DaisyError, InputError
from runner.store.store import Store


@pytest.fixture
def store(tmp_path):
    (tmp_path / "set/deep").mkdir(parents=True)
    for name in ("a.bin", "set/é b", "set/deep/c"):
        (tmp_path / name).write_text("same")
    with Store(Home(tmp_path / "home")) as opened:
        yield opened


def paths(storage, below=""):
    return [file.path for file in storage.files(below)]


def test_files_and_folders_are_stored_once_and_per_repository(store, tmp_path):
    storage = store.storage("r")
    storage.put(tmp_path / "set")
    for destination in (None, "/data/set2.bin", "new/", "set/deep", "/data"):
        storage.put(tmp_path / "a.bin", destination)
    assert paths(storage) == ["a.bin", "new/a.bin", "set/deep/a.bin", "set/deep/c", "set/é b", "set2.bin"]
    assert [blob.name for blob in store.home.blobs.glob("*/*")] == [hashlib.sha256(b"same").hexdigest()]
    assert paths(store.storage("other")) == []
    storage.remove("set")
    assert paths(storage) == ["a.bin", "new/a.bin", "set2.bin"]


@pytest.mark.parametrize("destination", ["../x", "/etc/x", "a/../../x", "a.bin/x"])
def test_a_bad_destination_changes_nothing(store, tmp_path, destination):
    storage = store.storage("r")
    storage.put(tmp_path / "a.bin")
    with pytest.raises(InputError):
        storage.put(tmp_path / "set", destination)
    assert paths(storage) == ["a.bin"]


def test_get_does_not_overwrite_other_content(store, tmp_path):
    storage = store.storage("r")
    storage.put(tmp_path / "set")
    storage.get("set", tmp_path / "copy")
    assert (tmp_path / "copy/deep/c").read_text() == "same"
    (tmp_path / "a.bin").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        storage.get("set/deep/c", tmp_path / "a.bin")
    assert (tmp_path / "a.bin").read_text() == "mine"


def test_the_commands(daisy, project, tmp_path):
    daisy("repo", "add", "models", project.remote)
    (tmp_path / "m.onnx").write_text("one")
    assert 'did you mean "models"' in daisy("storage", "put", "model", "m.onnx", status=2).stderr
    daisy("storage", "put", "models", "m.onnx", "n.onnx")
    assert "/data/n.onnx" in daisy("storage", "ls", "models").stdout
    daisy("storage", "get", "models", "/data/n.onnx")
    assert (tmp_path / "n.onnx").read_text() == "one"
    daisy("storage", "rm", "models", "n.onnx")
    assert "not in the storage" in daisy("storage", "rm", "models", "n.onnx", status=2).stderr


def test_a_newer_database_is_refused(store):
    connection = sqlite3.connect(store.home.database)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(DaisyError, match="Upgrade daisy-runner"):
        Store(store.home)
