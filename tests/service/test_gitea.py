"""The whole story against a real Gitea, told by webhooks alone."""

import functools

import onnx
import pytest

from tests.support import gitea as real
from tests.support import planting
from tests.support.driving import Project, wait_until
from tests.support.serving import SECRET

REPO, CONTEXT = "/repos/team/models", "daisy/bench (local)"


@pytest.fixture
def gitea():
    with real.running() as server:
        yield server


def wait_for_status(gitea, sha, state):
    def found():
        statuses = gitea.api("GET", f"{REPO}/commits/{sha}/status")["statuses"] or []
        return next((each for each in statuses if (each["context"], each["status"]) == (CONTEXT, state)), None)

    return wait_until(found, 150)


def watch_and_serve(daisy, serve, gitea):
    daisy.env["FORGE_TOKEN"] = gitea.token
    flags = ("--forge", "gitea", "--token-env", "FORGE_TOKEN", "--secret-env", "HOOK_SECRET")
    assert daisy("repo", "add", "p", f"{gitea.url}/team/models.git", *flags).stderr == ""
    service = serve()
    hook = {"url": f"{service.url}/hooks/p", "content_type": "form", "secret": SECRET}
    gitea.api("POST", f"{REPO}/hooks", type="gitea", active=True, events=["push", "pull_request"], config=hook)
    return service


def test_a_removed_benchmark_fails_and_the_label_clears_it_until_it_is_taken_off(daisy, project, serve, gitea):
    gitea.api("POST", "/user/repos", name="models", private=True, default_branch="main")
    label = gitea.api("POST", f"{REPO}/labels", name="Daisy-Accept", color="#00aa00")["id"]
    project.git("remote", "set-url", "origin", gitea.push_url("team/models"))
    service = watch_and_serve(daisy, serve, gitea)
    on = "{push: {branches: [main]}, pull_request: }"
    project.workflow({"work": "true", "other": "sleep 0.01"}, on=on)
    wait_for_status(gitea, project.push(), "success")

    project.workflow({"other": "sleep 0.01"}, on=on)
    sha = project.push("topic")
    gitea.api("POST", f"{REPO}/pulls", head="topic", base="main", title="One benchmark less")
    assert wait_for_status(gitea, sha, "failure")["description"] == "work is no longer measured on local."
    [comment] = wait_until(lambda: gitea.api("GET", f"{REPO}/issues/1/comments"))
    assert comment["body"].startswith("**`work` is no longer measured")
    gitea.api("POST", f"{REPO}/issues/1/labels", labels=[label])
    accepted = wait_for_status(gitea, sha, "success")
    assert accepted["description"].startswith("Accepted")
    wait_until(lambda: "label" in service.http.get(accepted["target_url"]).text.partition("Accepted by")[2][:40])
    gitea.api("DELETE", f"{REPO}/issues/1/labels/{label}")
    wait_for_status(gitea, sha, "failure")
    service.wait_for("ok", "failed")


def test_pushes_pull_requests_and_forks_of_a_private_repository(daisy, project, serve, gitea, tmp_path):
    daisy.need_bubblewrap()
    status = functools.partial(wait_for_status, gitea)

    def only_comment(number, words):
        path = f"{REPO}/issues/{number}/comments"
        wait_until(lambda: any(words in comment["body"] for comment in gitea.api("GET", path)), 150)
        [comment] = gitea.api("GET", path)
        return comment

    library = Project(tmp_path / "library")
    for name, clone in (("library", library), ("models", project)):
        gitea.api("POST", "/user/repos", name=name, private=True, default_branch="main")
        clone.git("remote", "set-url", "origin", gitea.push_url(f"team/{name}"))
    library.write("data.txt", "private")
    library.push()
    project.git("submodule", "add", "-q", gitea.push_url("team/library"), "lib")
    project.git("config", "-f", ".gitmodules", "submodule.lib.url", "../library.git")
    service = watch_and_serve(daisy, serve, gitea)
    daisy("secrets", "set", "p", "LICENCE", stdin="licence-key-1234\n")

    build = 'grep private lib/data.txt; echo "key=[$LICENCE]"; env; cat .git/config .git/modules/lib/config'
    project.workflow(
        {"net": {"model": "net.onnx", "threshold": 0.3}}, on="{push: {branches: [main]}, pull_request: }", build=build
    )
    onnx.save(planting.chain(3, side=48), project.path / "net.onnx")
    main = project.push()
    assert "<b>conv1</b>" in service.http.get(status(main, "success")["target_url"]).text
    assert "key=[***]" in daisy.log(1)

    slow = planting.chain(3, side=48)
    for _ in range(3):
        planting.enlarge_kernel(slow, "conv1")
    onnx.save(slow, project.path / "net.onnx")
    slower = project.push("topic")
    gitea.api("POST", f"{REPO}/pulls", head="topic", base="main", title="A larger kernel")
    assert "conv1" in status(slower, "failure")["description"]
    first = only_comment(1, "slower")
    assert "`conv1` explains" in first["body"].splitlines()[0]

    onnx.save(planting.chain(3, side=48), project.path / "net.onnx")
    status(project.push("topic"), "success")
    assert only_comment(1, "No benchmark is slower")["id"] == first["id"]

    gitea.api("PUT", f"{REPO}/collaborators/visitor", permission="read")
    gitea.api("POST", f"{REPO}/forks", user="visitor", name="models")
    project.git("remote", "set-url", "origin", gitea.push_url("visitor/models", "visitor"))
    theirs = project.push("theirs")
    gitea.api("POST", f"{REPO}/pulls", user="visitor", head="visitor:theirs", base="main", title="From a fork")
    assert "daisy runs approve 4" in status(theirs, "pending")["description"]
    service.wait_for("ok", "failed", "ok", "waiting")
    daisy("runs", "approve", 4)
    status(theirs, "success")
    assert "key=[]" in daisy.log(4)

    service.stop()
    assert gitea.token not in service.output
    for file in (file for file in daisy.home.rglob("*") if file.is_file()):
        assert gitea.token.encode() not in file.read_bytes(), file
        assert file.parent.name == "secrets" or b"licence-key-1234" not in file.read_bytes(), file
