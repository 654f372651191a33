"""Publishing to a folder or a branch, and `daisy gc`."""

import re
import shutil
import subprocess

import onnx
import pytest

from runner.addresses import is_same_remote
from runner.config.home import Home
from runner.results.run import Repository
from runner.service.runs.clones import repository_name
from runner.service.site.deploy import _access
from runner.store.store import Store
from tests.support import graphs
from tests.support.driving import Project
from tests.support.pages import broken_links


def content_of(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.fixture
def watched(daisy, project):
    daisy("repo", "add", "p", project.remote)
    return project


@pytest.mark.usefixtures("known_peak")
def test_a_folder_gets_logs_and_models_only_when_asked_and_keeps_its_own_files(daisy, watched, tmp_path):
    onnx.save(graphs.small_cnn(), tmp_path / "m.onnx")
    daisy("storage", "put", "p", "m.onnx")
    watched.workflow({"net": {"model": "/data/m.onnx"}, "fails": "printf 'priv%s' ate-output; exit 1"})
    watched.push()
    daisy.watch(status=1)
    www, model = tmp_path / "www", (tmp_path / "m.onnx").read_bytes()
    www.mkdir()
    (www / "index.html").write_text("mine")
    assert "would be lost" in daisy("site", "publish", "www", status=2).stderr
    (www / "index.html").rename(www / "mine.txt")
    for flags in (("--logs", "--models"), ()):
        daisy("site", "publish", "www", *flags)
        assert [each in content_of(www) for each in (b"private-output", model)] == [bool(flags)] * 2
        assert (broken_links(www), (www / "mine.txt").read_text()) == ([], "mine")


@pytest.mark.usefixtures("fake_runtime")
def test_a_branch_is_published_after_each_run_and_stays_one_commit(daisy, watched):
    def remote(*arguments):
        return watched.git("-C", str(watched.remote), *arguments)

    daisy.configure("publish: {to: p, branch: pages}")
    watched.workflow()
    for _ in range(2):
        sha = watched.push()
        assert len(daisy.watch()) == 1
        assert remote("rev-list", "--count", "pages") == "1"
        assert "badge ok" in remote("show", f"pages:repositories/p/commits/{sha}.html")
    assert "would be lost" in daisy("site", "publish", "p", "--branch", "main", status=2).stderr
    assert "name a branch" in daisy("site", "publish", "p", status=2).stderr
    unpushed = watched.commit("not for everybody")
    daisy("run", watched.path)
    assert unpushed not in remote("ls-tree", "-r", "pages")
    assert "for everybody" not in remote("show", "pages:index.html", "pages:repositories/p/index.html")
    watched.git("fetch", "-q", "origin", "pages")
    watched.git("checkout", "-q", "FETCH_HEAD")
    watched.write("CNAME", "example.com")
    watched.push("pages")
    daisy("site", "publish", "--logs")
    assert (remote("show", "pages:CNAME"), remote("rev-list", "--count", "pages")) == ("example.com", "1")
    watched.write("docs/manual.html", "somebody's work")
    theirs = watched.push("pages")
    assert "docs/manual.html" in daisy("site", "publish", status=2).stderr
    assert remote("rev-parse", "main", "pages").split() == [sha, theirs]
    watched.git("rm", "-rq", "docs")
    watched.write("index.html", "somebody's edit")
    watched.push("pages")
    assert "index.html was changed" in daisy("site", "publish", status=2).stderr


@pytest.fixture
def two(daisy, watched, tmp_path):
    """Beside p, the repository "hidden", which has measured a stored model. Gives that model."""
    hidden = Project(tmp_path / "hidden")
    daisy("repo", "add", "hidden", hidden.remote)
    onnx.save(graphs.small_cnn(), tmp_path / "m.onnx")
    daisy("storage", "put", "hidden", "m.onnx")
    hidden.workflow({"net": {"model": "/data/m.onnx"}})
    watched.workflow()
    for each in (hidden, watched):
        each.push()
    daisy.watch()
    return (tmp_path / "m.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.usefixtures("known_peak")
def test_of_several_repositories_only_the_named_ones_or_the_branchs_own_are_published(daisy, watched, two, tmp_path):
    def on_branch():
        clone = tmp_path / "clone"
        shutil.rmtree(clone, ignore_errors=True)
        watched.git("clone", "-q", "--branch", "pages", str(watched.remote), str(clone))
        assert watched.git("-C", str(clone), "rev-list", "--count", "HEAD") == "1"
        shutil.rmtree(clone / ".git")
        return repositories_in(clone)

    def repositories_in(site):
        names = sorted(folder.name for folder in site.glob("repositories/*"))
        traces = (b"repositories/hidden" in content_of(site), two in content_of(site), (site / "models").exists())
        assert (traces, broken_links(site)) == (("hidden" in names,) * 3, [])
        return names

    both, www = ("--only", "p", "--only", "hidden", "--models"), tmp_path / "www"
    watched.git("init", "-q", "--bare", str(tmp_path / "reports.git"))
    for place in (["www"], ["reports.git", "--branch", "pages"]):
        assert "--only NAME" in daisy("site", "publish", *place, status=2).stderr
    assert not www.exists()
    daisy("site", "publish", "www", *both)
    assert repositories_in(www) == ["hidden", "p"]
    daisy("site", "publish", "www", "--only", "p", "--models")
    assert repositories_in(www) == ["p"]

    assert "alone" in daisy("site", "publish", "p", "--branch", "pages", *both, status=2).stderr
    daisy("site", "publish", "reports.git", "--branch", "pages", *both)
    watched.git("-C", str(tmp_path / "reports.git"), "push", "-q", str(watched.remote), "pages")
    assert on_branch() == ["hidden", "p"]
    daisy.configure("publish: {to: www, only: [p, hidden]}")
    for spelling in (f"file://{watched.remote}/", "p"):
        daisy("site", "publish", spelling, "--branch", "pages", "--models")
        assert on_branch() == ["p"]
    daisy.configure("publish: {to: p, branch: pages, models: true}")
    sha = watched.push()
    daisy.watch()
    assert on_branch() == ["p"]
    assert (tmp_path / f"clone/repositories/p/commits/{sha}.html").exists()


@pytest.mark.parametrize(
    ("url", "same"),
    [
        ("git@example.com:team/app.git", True),
        ("ssh://git@example.com:2222/team/app", True),
        ("http://EXAMPLE.com:80/Team/App.git/", True),
        ("https://example.com/team/app-reports", False),
        ("https://example.org/team/app", False),
        ("team/app", False),
    ],
)
def test_a_remote_is_known_in_any_spelling(daisy, tmp_path, url, same):
    ours = "https://example.com/team/app"
    assert is_same_remote(ours, url) == same
    subprocess.run(["git", "init", "-q", clone := tmp_path / "clone"], check=True)
    subprocess.run(["git", "-C", clone, "remote", "add", "origin", url], check=True)
    with Store(Home(daisy.home)) as store:
        store.repositories.add(Repository(name="p", url=ours))
        assert repository_name(store, clone) == ("p" if same else "clone")
        if ":" in url:
            assert _access(store, url).url == url  # With no token, the user's own keys may be meant.
            store.repositories.add(Repository(name="p", url=ours, token_env="TOKEN"))
            access = _access(store, url)
            assert (access.url, access.token_env) == ((ours, "TOKEN") if same else (url, None))


@pytest.mark.parametrize(("keys", "words"), [("onyl: p", 'did you mean "only"'), ("only: pp", "unknown repository")])
def test_a_misspelt_choice_of_repositories_publishes_nothing(daisy, watched, tmp_path, keys, words):
    daisy.configure(f"publish: {{to: {tmp_path}/www, {keys}}}")
    assert words in daisy("site", "publish", "www", status=2).stderr
    assert not (tmp_path / "www").exists()


@pytest.mark.usefixtures("fake_runtime")
def test_gc_removes_only_what_is_old_and_not_referred_to(daisy, watched, tmp_path):
    def store(content):
        (tmp_path / "file").write_text(content)
        daisy("storage", "put", "p", "file")

    watched.workflow()
    for content, branch in (
        ("seen by main's past", "main"),
        ("seen by main's tip", "main"),
        ("seen by a topic", "topic"),
    ):
        store(content)
        watched.push(branch)
        daisy.watch()
    store("never seen")
    store("in the storage")
    watched.git("push", "-q", "origin", ":topic")
    daisy.watch()
    assert (daisy.json("gc")["runs"], b"never seen" in content_of(daisy.home / "blobs")) == ([], False)
    before = content_of(daisy.home / "results")
    assert daisy.json("gc", "--days", 0, "--dry-run")["runs"] == [3]
    assert content_of(daisy.home / "results") == before
    assert daisy.json("gc", "--days", 0)["runs"] == [3]
    daisy.configure("retention: {days: 0, history_days: 0}")
    assert daisy.json("gc")["runs"] == [1]
    left = content_of(daisy.home / "blobs")
    assert re.findall(rb"past|topic", left) == []
    assert b"main's tip" in left
    assert b"in the storage" in left
    assert broken_links(daisy.home / "site") == []
    assert len(list(daisy.home.glob("site/repositories/p/commits/*"))) == 1
    watched.push()
    assert [(run["id"], run["status"]) for run in daisy.watch()] == [(4, "ok")]
