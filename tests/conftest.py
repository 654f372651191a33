import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest

from tests.support.driving import Daisy, Project


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    """Each test has its own home, machine lock and git identity, and none of the user's git settings."""
    monkeypatch.setenv("DAISY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DAISY_MACHINE_LOCK", str(tmp_path / "machine.lock"))
    (tmp_path / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def daisy(tmp_path):
    return Daisy(tmp_path)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(params=["sandboxed", "plain"])
def either_way(request, daisy):
    """Runs a test with bubblewrap and without. Its value says whether steps are isolated."""
    if request.param == "plain":
        daisy.break_bubblewrap()
    else:
        daisy.need_bubblewrap()
    return request.param == "sandboxed"
