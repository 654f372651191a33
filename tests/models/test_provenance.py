import pytest
from onnx import helper

from runner.forges.registry import files_url, locate
from runner.measure.model.source_files import add_sources
from runner.models.module_names import module_in_path
from runner.report import markdown, wording
from runner.results.comparison import Comparison, LayerChange
from runner.results.model import SourceLine
from runner.results.run import Base, Commit, Event, JobResult, Repository, RunInfo
from tests.support import graphs, records

TORCH = 'File "/env/lib/python3.11/site-packages/torch/nn/modules/conv.py", line 5, in forward\n  x'
TIMM = 'File "/env/lib/python3.11/site-packages/timm/models/resnet.py", line 7, in forward\n  x\n'
OWN = 'File "/home/ana/project/models/net.py", line {}, in forward\n  x\n'


def node_of(folder, scopes="", classes="", trace="", weight="w", name="node_Conv_1"):
    model = graphs.model("g (float[1,4,4,4] x) => (float[1,4,4,4] y) { y = Conv(x, w) }", w=(4, 4, 1, 1))
    [node] = model.graph.node
    node.name, model.graph.initializer[0].name, node.input[1] = name, weight, weight
    told = {"name_scopes": scopes, "class_hierarchy": classes, "stack_trace": trace}
    helper.set_metadata_props(node, {f"pkg.torch.onnx.{key}": value for key, value in told.items() if value})
    found = graphs.prepare(model, folder)[1].model
    add_sources(found, [], folder)
    return found.nodes[0]


@pytest.mark.parametrize(
    ("keys", "module"),
    [
        ({"scopes": "['', 'a', 'a.conv', 'conv2d']"}, "a.conv"),
        ({"scopes": "['', 'a.bn', 'norm']", "classes": "['M', 'BatchNorm2d', 'op']", "weight": "a.c.weight"}, "a.c"),
        ({"scopes": "['', 'head', 'conv2d']", "classes": "['M', 'Conv2d', 'op']", "weight": "tied.weight"}, "head"),
        ({"scopes": "['', 'conv2d']"}, None),
        ({"scopes": "{[1]: 2}"}, None),
        ({"scopes": "['', 'two\\nlines', 'conv2d']"}, "two lines"),
        ({"scopes": "__import__('os')", "weight": "stem.weight_quantized"}, "stem"),
        ({"name": "/layer2/layer2.0/conv1/Conv", "weight": "onnx::Conv_7"}, "layer2.0.conv1"),
        ({}, None),
    ],
)
def test_a_module_comes_from_metadata_a_weight_or_a_name(tmp_path, keys, module):
    assert node_of(tmp_path, **keys).module == module


@pytest.mark.parametrize(
    ("name", "module"),
    [("/Conv", None), ("fire2/squeeze", "fire2/squeeze"), ("model/dense/BiasAdd:0", "model/dense"), ("a/Conv_2", "a")],
)
def test_a_path_loses_its_operator(name, module):
    assert module_in_path(name, "Conv") == module


def test_the_source_is_the_users_innermost_frame_and_relative_only_inside_the_repository(tmp_path):
    trace = OWN.format(9) + OWN.format(3) + TIMM + TORCH
    assert node_of(tmp_path, trace=trace).source == SourceLine("/home/ana/project/models/net.py", 3)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net.py").symlink_to(__file__)
    assert not node_of(tmp_path, trace=trace).source.is_in_repository
    (tmp_path / "models/net.py").unlink()
    (tmp_path / "models/net.py").write_text("def forward(self, x):\n  y = self.conv(x)\n  y = self.bn(y)\n")
    assert node_of(tmp_path, trace=trace).source == SourceLine("models/net.py", 3)
    assert node_of(tmp_path, "['', 'bn', 'op']", trace=trace, weight="conv.weight").source.line == 2
    assert str(node_of(tmp_path, trace=TIMM + TORCH).source) == "models/resnet.py:7"
    assert node_of(tmp_path, trace=TORCH).source is None
    assert not node_of(tmp_path, trace=OWN.format(70)).source.is_in_repository  # A namesake has no such line.


@pytest.mark.parametrize(
    ("url", "forge", "expected"),
    [
        ("git@github.com:team/net.git", None, "https://github.com/team/net/blob"),
        ("https://github.com/team/net", "github", "https://github.com/team/net/blob"),
        ("https://git.example/a/b/net.git", "gitlab", "https://git.example/a/b/net/-/blob"),
        ("https://example.org/gitea/team/net.git", "gitea", "https://example.org/gitea/team/net/src/commit"),
        ("https://git.example/team/net.git", None, None),
    ],
)
def test_each_forge_has_its_address_for_files(url, forge, expected):
    assert files_url(locate(Repository(name="p", url=url), forge), {}) == expected


def test_a_forge_whose_api_is_elsewhere_is_not_taken_for_the_public_one():
    repository = Repository(name="p", url="https://acme.example/o/n.git", api_url="https://api.acme.example")
    assert files_url(locate(repository, "github"), {}) == "https://acme.example/o/n/blob"


def test_a_ci_job_tells_the_address():
    env = {"GITLAB_CI": "true", "CI_PROJECT_URL": "https://gitlab.com/a/b"}
    assert files_url(None, env) == "https://gitlab.com/a/b/-/blob"
    assert files_url(None, env | {"CI_PROJECT_URL": "javascript:x"}) is None


def test_a_comment_names_the_module_and_links_each_line_at_its_own_commit():
    def change(kind, seconds, file):
        sides = {"base_seconds": None, "head_seconds": None, "base_layers": [], "head_layers": ["n"] * (seconds > 0)}
        named = {"module": "layer3.1.conv1", "source": SourceLine(file, 88), "blamed": True}
        return LayerChange(id="n", nodes=["n"], op="Conv", change=kind, delta_seconds=seconds, **sides, **named)

    found = records.benchmark(records.layer("n", 1))
    found.layers[0].module = "layer3.1.conv1"
    found.comparison = Comparison(verdict="slower", ratio=1.5, interval=(1.4, 1.6), threshold=0.02, base_seconds=2)
    found.comparison.layers = [change("added", 1, "models/a (1).py"), change("removed", -0.01, "old.py")]
    run = RunInfo(id=1, event=Event(kind="push", repository="p", commit=Commit(sha="h")), workflow="w", created=0)
    job = JobResult(run=run, partition="p", status="ok", benchmarks=[found], files_url="https://f/blob")
    job.base = Base(commit=Commit(sha="b"), chosen_as="merge base")
    assert "the new layer layer3.1.conv1 (models/a (1).py:88) explains it" in wording.headline(found, "p")
    comment = markdown.comment([job], None)
    assert "(<https://f/blob/h/models/a%20%281%29.py#L88>)" in comment
    assert "(<https://f/blob/b/old.py#L88>)" in comment
    found.comparison.layers = [change("added", 0.5, "a.py")] * 2
    assert "the layers added in layer3.1 explain it, most of all layer3.1.conv1 (a.py:88)" in wording.headline(
        found, "p"
    )
    run.event.uncommitted = 1.0
    assert "https://f" not in markdown.comment([job], None)
