"""The whole story against a real Gitea, told by webhooks alone."""

import onnx
import pytest

from tests.support import gitea as real
from tests.support import planting
from tests.support.driving import Project, wait_until
from tests.support.serving import SECRET

CONTEXT = "daisy/bench (local)"


@pytest.fixture
def gitea():
    with real.running() as server:
        yield server


def test_pushes_pull_requests_and_forks_of_a_private_repository(daisy, project, serve, gitea, tmp_path):
    daisy.need_bubblewrap()
    repo = "/repos/team/models"

    def status(sha, state):
        def found():
            statuses = gitea.api("GET", f"{repo}/commits/{sha}/status")["statuses"] or []
            return next((each for each in statuses if (each["context"], each["status"]) == (CONTEXT, state)), None)

        return wait_until(found, 150)

    def only_comment(number, words):
        path = f"{repo}/issues/{number}/comments"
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
    daisy.env["FORGE_TOKEN"] = gitea.token
    flags = ("--forge", "gitea", "--token-env", "FORGE_TOKEN", "--secret-env", "HOOK_SECRET")
    assert daisy("repo", "add", "p", f"{gitea.url}/team/models.git", *flags).stderr == ""
    daisy("secrets", "set", "p", "LICENCE", stdin="licence-key-1234\n")
    service = serve()
    hook = {"url": f"{service.url}/hooks/p", "content_type": "form", "secret": SECRET}
    gitea.api("POST", f"{repo}/hooks", type="gitea", active=True, events=["push", "pull_request"], config=hook)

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
    gitea.api("POST", f"{repo}/pulls", head="topic", base="main", title="A larger kernel")
    assert "conv1" in status(slower, "failure")["description"]
    first = only_comment(1, "slower")
    assert "`conv1` explains" in first["body"].splitlines()[0]

    onnx.save(planting.chain(3, side=48), project.path / "net.onnx")
    status(project.push("topic"), "success")
    assert only_comment(1, "No benchmark is slower")["id"] == first["id"]

    gitea.api("PUT", f"{repo}/collaborators/visitor", permission="read")
    gitea.api("POST", f"{repo}/forks", user="visitor", name="models")
    project.git("remote", "set-url", "origin", gitea.push_url("visitor/models", "visitor"))
    theirs = project.push("theirs")
    gitea.api("POST", f"{repo}/pulls", user="visitor", head="visitor:theirs", base="main", title="From a fork")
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
