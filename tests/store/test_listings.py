import json
import shutil
from pathlib import Path

import pytest

from tests.support.pages import broken_links


@pytest.mark.slow
def test_a_result_does_not_grow_with_the_storage_and_the_listing_is_kept_once(daisy, project, tmp_path):
    (tmp_path / "set").mkdir()
    for number in range(5000):
        (tmp_path / f"set/{number:04}.jpg").touch()
    project.workflow()
    for _ in range(2):
        project.commit()
        job = daisy.job(project, "--data", "set")
    assert [file["path"] for file in job["data"]] == [f"{number:04}.jpg" for number in range(5000)]
    results = [*daisy.home.glob("results/?/0.json"), *daisy.home.glob("site/repositories/*/runs/*.json")]
    assert [file.stat().st_size < 10_000 for file in results] == [True] * 4
    assert {json.loads(file.read_bytes())["storage"] for file in results} == {job["storage"]}

    for name in ("site", "blobs", "locks"):
        shutil.rmtree(daisy.home / name, ignore_errors=True)
    (daisy.home / "daisy.db").unlink()
    daisy("site", "build")
    daisy("gc")
    for folder in ("results", "site"):
        [listing] = (file for file in daisy.home.glob(f"{folder}/listings/*") if file.suffix != ".js")
        assert (listing.stem, json.loads(listing.read_bytes())) == (job["storage"], job["data"])
    shown = daisy.json("runs", "show", job["run"])
    assert (shown["format"], shown["runs"][0]["jobs"][0]["data"]) == (1, job["data"])
    assert "0099.jpg" in Path(job["report"]).read_text()
    assert broken_links(daisy.home / "site") == []
    daisy("gc", "--days", 0)
    assert not list(daisy.home.glob("*/listings/*"))
