"""What git makes of a clone's credentials elsewhere. Nothing here opens a connection."""

import os
import subprocess

import msgspec
import pytest

from runner.store.access import Access

HOST, OTHER = "https://forge.invalid", "https://forge.invalid.other.invalid"
HEADER = "Authorization: Basic c2VjcmV0"


@pytest.fixture
def elsewhere(project, tmp_path):
    """Runs git outside the clone, with the variables that a checkout gets."""
    project.git("remote", "set-url", "origin", f"{HOST}/team/models.git")

    def git(*arguments, stdin=""):
        env = os.environ | Access(clone=str(project.path)).variables() | {"GIT_TERMINAL_PROMPT": "0"}
        done = subprocess.run(["git", *arguments], cwd=tmp_path, env=env, input=stdin, capture_output=True, text=True)
        return done.stdout.strip()

    return git


@pytest.mark.parametrize(
    "setting",
    [
        ("remote.origin.url", "https://ci:se%40cret@forge.invalid/team/models.git"),
        ("url.https://ci:se%40cret@forge.invalid.insteadOf", HOST),
        ("credential.helper", "!f() { echo username=ci; echo password=se@cret; }; f"),
    ],
    ids=["url", "rewrite", "helper"],
)
def test_a_login_goes_only_to_its_host(project, elsewhere, setting):
    project.git("config", *setting)
    assert "password=se@cret" in elsewhere("credential", "fill", stdin=f"url={HOST}/team/library.git\n")
    assert elsewhere("credential", "fill", stdin=f"url={OTHER}/team/library.git\n") == ""
    assert elsewhere("ls-remote", "--get-url", f"{OTHER}/a.git") == f"{OTHER}/a.git"
    assert b"cret" not in msgspec.json.encode(Access(clone=str(project.path)))


def test_the_users_own_helper_cannot_store_the_login(project, elsewhere, tmp_path):
    project.git("config", "--global", "credential.helper", f"store --file {tmp_path / 'stored'}")
    project.git("remote", "set-url", "origin", "https://ci:secret@forge.invalid/team/models.git")
    for url in (HOST, OTHER):
        elsewhere("credential", "approve", stdin=f"url={url}\nusername=ci\npassword=secret\n")
    assert (tmp_path / "stored").read_text().split() == [OTHER.replace("://", "://ci:secret@")]


def test_a_header_that_names_no_host_goes_only_to_origins(project, elsewhere):
    project.git("config", "http.extraheader", HEADER)
    found = [elsewhere("config", "--get-urlmatch", "http.extraheader", f"{url}/a.git") for url in (HOST, OTHER)]
    assert found == [HEADER, ""]


def test_a_global_header_is_not_sent_twice(project, elsewhere):
    project.git("config", "--global", f"http.{HOST}/.extraheader", HEADER)
    assert elsewhere("config", "--get-all", f"http.{HOST}/.extraheader") == HEADER


def test_an_ssh_address_is_fetched_with_the_token_unless_the_clone_has_a_key(project, elsewhere):
    by_ssh = "git@forge.invalid:team/library.git"
    assert elsewhere("ls-remote", "--get-url", by_ssh) == by_ssh
    project.git("config", f"http.{HOST}/.extraheader", HEADER)
    assert elsewhere("ls-remote", "--get-url", by_ssh) == f"{HOST}/team/library.git"
    project.git("config", "core.sshCommand", "ssh -i /keys/deploy")
    assert elsewhere("ls-remote", "--get-url", by_ssh) == by_ssh
    assert elsewhere("config", "core.sshCommand") == "ssh -i /keys/deploy"
