"""In a folder of the user's, only what we wrote and what is unchanged is replaced."""

import os
import re
import time

import onnx
import pytest

from runner.errors import InputError
from runner.files import names_below, write_file
from runner.store import site_copies
from runner.store.site_copies import SiteFolder
from runner.usecases.demo import demo_home
from runner.usecases.output_folder import MARK, OutputFolder
from tests.support import graphs


def write(folder, files):
    for name, text in files.items():
        write_file(folder / name, text.encode())
    return folder


def read(folder):
    return {name: (folder / name).read_text() for name in names_below(folder) if not name.startswith(".daisy-")}


@pytest.fixture
def www(tmp_path):
    """A folder with a published site and a file of the user's."""
    SiteFolder(write(tmp_path / "www", {"a/mine": "mine"})).copy(write(tmp_path / "first", {"a/1": "1", "b/2": "2"}))
    return tmp_path / "www"


@pytest.fixture
def second(tmp_path):
    return write(tmp_path / "second", {"a/1": "new", "c/3": "3"})


def test_our_files_are_replaced_or_removed_and_the_users_stay(www, second):
    os.utime(www / "a/1", (0, 0))
    SiteFolder(www).copy(second)
    assert (read(www), (www / "b").exists()) == ({"a/1": "new", "a/mine": "mine", "c/3": "3"}, False)


@pytest.mark.parametrize(
    ("name", "words"), [("a/1", "was changed"), ("b/2", "was changed"), ("c/3", "was not"), ("c", "is not a folder")]
)
def test_a_file_that_would_be_lost_is_named_and_nothing_changes(www, second, name, words):
    before = read(write(www, {name: "the user's"}))
    with pytest.raises(InputError, match=f"www/{name} {words}"):
        SiteFolder(www).copy(second)
    assert read(www) == before


def test_a_copy_that_was_cut_off_can_be_followed_by_another(www, second, tmp_path, monkeypatch):
    def copy_and_fail(source, copy):
        write_file(copy, source.read_bytes())
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(site_copies, "copy_file", copy_and_fail)
        with pytest.raises(OSError):  # noqa: PT011
            SiteFolder(www).copy(second)
    SiteFolder(www).copy(tmp_path / "first")
    assert read(www) == {"a/1": "1", "a/mine": "mine", "b/2": "2"}


def test_a_mark_of_names_alone_is_still_read_but_leads_nowhere_else(www, second, tmp_path):
    write(www, {".daisy-site": "a/1\nb/2\n../first/a/1"})
    SiteFolder(www).copy(second)
    assert (sorted(read(www)), (tmp_path / "first/a/1").exists()) == (["a/1", "a/mine", "c/3"], True)


@pytest.mark.parametrize("name", ["index.html", "result.json", "result-1.csv", "assets/report.css", "assets"])
def test_an_output_folder_is_refused_before_measuring(daisy, tmp_path, name):
    out = write(tmp_path / "out", {name: "mine"})
    done = daisy("compare", "--command", "touch ran", "touch ran", "--output", "out", status=2)
    assert f"out/{name} " in done.stderr
    assert (names_below(out), read(out), (tmp_path / "ran").exists()) == ([name], {name: "mine"}, False)


def test_a_published_site_is_no_earlier_report(tmp_path):
    SiteFolder(tmp_path / "www").copy(write(tmp_path / "site", {"index.html": "the index"}))
    with pytest.raises(InputError, match=r"index\.html was not"):
        OutputFolder(tmp_path / "www")


@pytest.mark.slow
@pytest.mark.usefixtures("known_peak")
def test_a_report_leaves_nothing_of_the_last_one_but_a_model_that_it_measured(daisy, tmp_path):
    def own_files():
        return [name for name in names_below(out) if not name.startswith("assets/")]

    out, brief = write(tmp_path / "out", {"assets/logo.svg": "mine"}), ("--measurements", 1, "--output", "out")
    onnx.save(graphs.small_cnn(), tmp_path / "m.onnx")
    daisy("profile", "m.onnx", "--quantize", "int8", *brief)
    [model] = out.glob("models/*/*")
    before = {name: (out / name).read_bytes() for name in names_below(out)}
    daisy("profile", "typo.onnx", *brief, status=2)
    assert {name: (out / name).read_bytes() for name in names_below(out)} == before
    daisy("profile", model, *brief)
    assert (model.exists(), "result-1.csv" in own_files()) == (True, True)

    # As version 0.1.0 left it.
    for newer in (out / MARK, *out.glob("*.json.js")):
        newer.unlink()
    page = re.sub("daisy-runner [^<]*</footer>", "daisy-runner 0.1.0</footer>", (out / "index.html").read_text())
    times = (out / "index.html").stat()
    (out / "index.html").write_text(page)
    os.utime(out / "index.html", (time.time() + 60,) * 2)
    with pytest.raises(InputError, match=r"index\.html"):
        OutputFolder(out)
    os.utime(out / "index.html", (times.st_atime, (out / "result.json").stat().st_mtime))

    quick = ("--threshold", "300%", "--budget", 0.01, *brief)
    daisy("compare", "--command", "true", "true", *quick)
    assert set(own_files()) - {"result.txt"} == {MARK, "index.html", "result.json", "result.json.js"}
    assert (out / "assets/logo.svg").read_text() == "mine"

    edit = f"echo mine > {out}/index.html"
    done = daisy("compare", "--command", edit, edit, *quick, status=2)
    assert (out / "index.html").read_text() == "mine\n"
    assert os.path.exists(re.search(r"The report is at (\S+) instead", done.stderr)[1])


@pytest.mark.parametrize(
    ("name", "is_refused"),
    [("project/NOTES.md", True), ("home/config.yml", True), ("home/locks/site.lock", False), ("beside.txt", False)],
)
def test_a_demo_starts_again_unless_the_user_has_worked_in_it(tmp_path, name, is_refused):
    with demo_home(tmp_path):
        write(tmp_path, {"project/NOTES.md": "the demo's"})
    write(tmp_path, {name: "mine"})
    if is_refused:
        with pytest.raises(InputError, match=name), demo_home(tmp_path):
            pass
        assert (tmp_path / name).read_text() == "mine"
    else:
        with demo_home(tmp_path):
            assert not (tmp_path / "project").exists()


def test_init_and_get_do_not_replace_a_link_whose_target_is_away(daisy, project, tmp_path):
    daisy("repo", "add", "p", project.remote)
    daisy("storage", "put", "p", project.write("file", "stored"))
    (project.path / ".daisy").mkdir()
    links = (tmp_path / "file", project.path / ".daisy/benchmark-onnx.yml")
    for link in links:
        link.symlink_to("unmounted")
    daisy("storage", "get", "p", "file", status=2)
    daisy("init", project.path, status=2)
    assert all(link.is_symlink() for link in links)
