import onnx
import pytest

from tests.support import planting


@pytest.fixture
def models(tmp_path, known_peak):
    head = planting.chain(4, side=48)
    for _ in range(3):
        planting.enlarge_kernel(head, "conv2")
    onnx.save(planting.chain(4, side=48), tmp_path / "base.onnx")
    onnx.save(head, tmp_path / "head.onnx")


def test_a_slower_model_ends_with_status_1_and_names_its_layer(daisy, models):
    result = daisy.json("compare", "base.onnx", "head.onnx", status=1)
    comparison = result["comparison"]
    assert (result["status"], comparison["verdict"]) == ("ok", "slower")
    assert 1 < comparison["interval"][0] < comparison["ratio"] < comparison["interval"][1]
    assert (comparison["layers"][0]["nodes"], comparison["layers"][0]["blamed"]) == (["conv2"], True)
    assert {"MACs", "Parameters", "Model's SHA-256"} <= {each["name"] for each in comparison["differences"]}


@pytest.mark.slow
def test_equal_models_are_really_measured(daisy, models):
    comparison = daisy.json("compare", "base.onnx", "base.onnx", "--threshold", 0.5)["comparison"]
    assert (comparison["verdict"], comparison["identical"]) == ("unchanged", False)
    assert len(comparison["rounds"]) >= 4


def test_commands_run_here_and_alternate_at_least_as_often_as_asked(daisy, tmp_path):
    brief = ("--measurements", 6, "--budget", 0.001, "--threshold", "9000%")
    done = daisy("compare", "--command", "printf A >> order", "printf B >> order", *brief)
    assert (tmp_path / "order").read_text() == "ABBA" * 3
    assert "slower" not in done.stdout
    assert "faster" in daisy("compare", "--command", "sleep 0.1", "sleep 0.01").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing.onnx", "head.onnx"], 2, "Base: missing.onnx does not exist"),
        (["base.onnx", "missing.onnx"], 2, "missing.onnx does not exist"),
        (["--command", "exit 3", "true"], 1, "Base: The command exited with status 3"),
        (["--command", "true", "true", "--threads", 2], 2, "are for models"),
        (["base.onnx", "head.onnx", "--threshold", "nan"], 2, "0.02 is 2%"),
    ],
)
def test_bad_sides_are_named(daisy, models, arguments, status, words):
    assert words in daisy("compare", *arguments, status=status).stderr
