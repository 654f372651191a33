import shutil

import numpy as np
import onnx
import pytest

from tests.support import graphs
from tests.support.needs import ROOT


def test_run_takes_the_working_tree_or_a_ref_whatever_the_triggers(daisy, project):
    project.workflow({"show": "cat file; git rev-parse HEAD"}, on="{push: {branches: [never]}}")
    project.write("file", "committed\n")
    sha = project.commit()
    project.write("file", "edited\n")
    tree, ref = daisy.job(project), daisy.job(project, "--ref", "main")
    assert f"edited\n{sha}" in daisy.log(tree["run"])
    assert f"committed\n{sha}" in daisy.log(ref["run"])
    assert (sha in tree["report"], sha in ref["report"]) == (False, True)
    assert "not a commit" in daisy("run", project.path, "--ref", "nope", status=2).stderr


def test_a_broken_workflow_is_bad_input_and_the_others_still_run(daisy, project):
    assert "daisy init" in daisy("run", project.path, status=2).stderr
    project.workflow()
    project.write(".daisy/a.yml", "steps: [\n")
    assert ".daisy/a.yml:2: not valid YAML" in daisy("run", project.path, status=2).stderr
    assert [run["status"] for run in daisy.json("runs", "list")["runs"]] == ["ok", "failed"]
    files = daisy.json("check", cwd=project.path, status=2)["files"]
    assert [(file["path"], file["valid"]) for file in files] == [(".daisy/a.yml", False), (".daisy/bench.yml", True)]
    assert files[0]["problems"][0]["severity"] == "error"
    assert files[1]["workflow"]["benchmarks"][0]["command"] == "true"


def test_init_writes_a_workflow_for_the_models_it_finds(daisy, project):
    for name in ("a/net.onnx", "b: é/net.onnx", "null.onnx"):
        onnx.save(graphs.small_cnn(), project.write(name, ""))
    daisy("init", cwd=project.path / "a")
    [file] = daisy.json("check", cwd=project.path)["files"]
    assert file["problems"] == []
    assert [spec["model"] for spec in file["workflow"]["benchmarks"]] == ["a/net.onnx", "b: é/net.onnx", "null.onnx"]
    assert "exists already" in daisy("init", cwd=project.path, status=2).stderr


def test_inits_workflow_runs_in_a_plain_folder_without_models(daisy, project):
    shutil.rmtree(project.path / ".git")
    daisy("init", project.path)
    assert daisy.job(project)["status"] == "ok"


@pytest.mark.slow
@pytest.mark.usefixtures("known_peak")
def test_the_projects_own_workflow_runs(daisy, project):
    for name in ("runner", "schemas", "templates", ".daisy"):
        shutil.copytree(ROOT / name, project.path / name, ignore=shutil.ignore_patterns("__pycache__"))
    file = project.path / ".daisy/benchmark.yml"
    file.write_text(
        "\n".join(
            line.partition("measurements: ")[0] + "measurements: 1" * ("measurements: " in line)
            for line in file.read_text().splitlines()
        )
    )
    assert {benchmark["status"] for benchmark in daisy.job(project)["benchmarks"]} == {"ok"}


@pytest.mark.usefixtures("known_peak")
def test_run_takes_every_ignored_file_that_a_benchmark_names_and_no_other(daisy, project):
    model = graphs.model("g (float[1,4] x) => (float[1,4] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype="f4"), "w"))
    onnx.save(model, project.path / "float.onnx")
    onnx.save(model, project.path / "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    for name in ("x.npy", "calibration/a.npy"):
        np.save(project.write(name, ""), np.eye(4, dtype="f4"))
    for name, text in {"y.txt": "0\n1\n2\n3\n", "calibration/.keep": "", "m.onnx.bak": "", "key.txt": ""}.items():
        project.write(name, text)
    project.write(".gitignore", "*.npy\n*.txt\n*.data\n*.bak\nfloat.onnx\n")
    keys = {"model": "m.onnx", "reference": "float.onnx", "inputs": "x.npy", "labels": "$DAISY_WORKSPACE/y.txt"}
    project.workflow({"net": keys | {"quantize": {"calibration": "calibration"}}}, build="test ! -e key.txt")
    job = daisy.job(project)
    assert job["benchmarks"][0]["accuracy"]["top1"] == 1
    taken = [note.split()[0] for note in job["notes"] if "is ignored by git" in note]
    assert taken == ["calibration", "float.onnx", "m.onnx.data", "x.npy", "y.txt"]
