"""Secrets, caches, what forks get of them, and private repositories over SSH."""

import base64
import getpass

import pytest

from runner.masking import Mask
from tests.support.driving import Project

VALUE = "s3cret/value+1"
on_gitlab = pytest.mark.parametrize("forge", ["gitlab"], indirect=True)


def test_a_secret_is_masked_however_it_is_cut_or_encoded():
    mask = Mask([VALUE])
    output = f"a {VALUE} b s3cret%2Fvalue%2B1 c".encode()
    for cut in range(len(output)):
        first, held = mask.split(output[:cut])
        second, held = mask.split(held + output[cut:])
        assert first + second + mask.last(held) == b"a *** b *** c"
    for user in ("a", "ab", "abc"):
        assert "***" in mask.record(base64.b64encode(f"{user}:{VALUE}".encode()).decode())


def test_secrets_reach_steps_and_no_log_result_or_page(daisy, project, either_way):
    daisy("repo", "add", "p", project.remote)
    assert VALUE not in daisy("secrets", "set", "p", f"KEY={VALUE}", status=2).stderr
    assert "cannot be masked" in daisy("secrets", "set", "p", "KEY", stdin="short", status=2).stderr
    daisy("secrets", "set", "p", "KEY", stdin=f"{VALUE}\r\n")
    assert daisy.json("secrets", "list", "p") == {"secrets": ["KEY"]}
    project.workflow({"leak": 'echo "${#KEY} $KEY"; exit 1'})
    project.push()
    [run] = daisy.watch(status=1)
    assert f"{len(VALUE)} ***" in run["jobs"][0]["benchmarks"][0]["error"]
    holders = [file for file in daisy.home.rglob("*") if file.is_file() and VALUE.encode() in file.read_bytes()]
    assert [(file.name, file.stat().st_mode & 0o777) for file in holders] == [("p.json", 0o600)]


@pytest.mark.slow
@on_gitlab
def test_the_cache_lasts_and_a_fork_reads_it_but_cannot_write_it(daisy, project, forge):
    daisy.need_bubblewrap()
    flags = ("--forge", "gitlab", "--api-url", forge.api_url, "--project", "team/models", "--token-env", "FORGE_TOKEN")
    daisy("repo", "add", "p", project.remote, *flags)
    daisy("secrets", "set", "p", "KEY", stdin=VALUE)
    project.workflow(build='printf $DAISY_RUN >> $DAISY_CACHE/runs; echo "$(cat $DAISY_CACHE/runs) key=$KEY."')
    main = project.push()
    forge.open_pull(1, project.push(forge.ref(1)), fork=True)
    daisy.watch()
    daisy("runs", "approve", 2)
    daisy.watch()
    project.git("reset", "-q", "--hard", main)
    project.push(message="later")
    daisy.watch()
    assert [daisy.log(run).splitlines()[2] for run in (1, 2, 3)] == ["1 key=***.", "12 key=.", "13 key=***."]


def test_a_key_fetches_private_submodules_but_not_those_that_a_fork_adds(daisy, project, sshd, tmp_path):
    daisy.need_bubblewrap()
    daisy.env["GIT_SSH_COMMAND"] = f"ssh -F /dev/null -o 'UserKnownHostsFile=\"{sshd.known_hosts}\"'"
    url = f"ssh://{getpass.getuser()}@127.0.0.1:{sshd.port}{project.remote}"

    def add_submodule(name):
        library = Project(tmp_path / name)
        library.write("data", name)
        library.push()
        project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", f"../{name}.git", name)

    add_submodule("library")
    project.workflow({"read": "grep library library/data"})
    project.push()
    assert "Permission denied" in daisy("repo", "add", "p", url).stderr
    assert daisy("repo", "add", "p", url, "--ssh-key", "board/key").stderr == ""
    assert [run["status"] for run in daisy.watch()] == ["ok"]
    add_submodule("payroll")
    project.push("refs/pull/1/head")
    daisy("runs", "approve", daisy.watch()[0]["id"])
    assert "Could not fetch the submodules" in daisy.watch(status=1)[0]["jobs"][0]["error"]


@pytest.mark.parametrize("names", ["payroll", "nothing new"])
def test_a_fork_reaches_no_private_repository_through_a_submodules_own_submodule(daisy, project, sshd, tmp_path, names):
    daisy.need_bubblewrap()
    daisy.env["GIT_SSH_COMMAND"] = f"ssh -F /dev/null -o 'UserKnownHostsFile=\"{sshd.known_hosts}\"'"
    inner, payroll, library = (Project(tmp_path / name) for name in ("inner", "payroll", "library"))
    for each in (inner, payroll):
        each.write("data", each.path.name)
        each.push()
    add = ("-c", "protocol.file.allow=always", "submodule", "add", "-q")
    library.git(*add, "../inner.git", "inner")
    library.push()
    project.git(*add, "../library.git", "library")
    project.workflow({"read": "cat library/*/data"}, on="pull_request")
    project.push()
    daisy(
        "repo", "add", "p", f"ssh://{getpass.getuser()}@127.0.0.1:{sshd.port}{project.remote}", "--ssh-key", "board/key"
    )
    if names == "payroll":
        library.git(*add, "../payroll.git", "payroll")
    project.git("-C", "library", "fetch", "-q", str(library.remote), moved := library.push("proposed"))
    project.git("-C", "library", "checkout", "-q", moved)
    project.push("refs/pull/1/head")
    daisy("runs", "approve", daisy.watch()[0]["id"])
    [run] = daisy.watch(status=int(names == "payroll"))
    assert ("Could not fetch the submodules" in (run["jobs"][0]["error"] or "")) == (names == "payroll")
    assert ("inner" in daisy.log(run["id"]), "payroll" in daisy.log(run["id"])) == (names != "payroll", False)


def test_a_token_given_in_place_of_its_variable_is_neither_kept_nor_shown(daisy, project):
    token = "ghp_a1B2c3D4e5F6g7H8i9J0"
    assert token not in daisy("repo", "add", "p", project.remote, "--token-env", token, status=2).stderr
    assert daisy.json("repo", "list") == {"repositories": []}
