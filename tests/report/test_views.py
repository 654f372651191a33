import csv
import io
import json

from runner.report import bars, wording
from runner.report.downloads import layers_csv, trace_json
from runner.report.model_view import ModelView
from runner.report.side_by_side import INSERTED, side_by_side
from runner.results.benchmark import Benchmark
from runner.results.comparison import Comparison, LayerChange
from runner.results.run import JobResult
from tests.support.records import benchmark, layer


def test_columns_that_fuse_differently_are_aligned_by_source_node():
    sides = {
        "x86": [layer("conv relu", 5), layer("add", 1), layer("dq left", 3), layer("dq right", 2), layer("(r)", 0.5)],
        "arm": [layer("conv", 6), layer("relu add", 2), layer("left", 4), layer("right", 1), layer("extra", 0.25)],
    }
    jobs = [JobResult(partition=name, status="ok", benchmarks=[benchmark(*layers)]) for name, layers in sides.items()]
    [group] = side_by_side(jobs)
    assert [column.label for column in group.columns] == ["x86", "arm"]
    assert [(row.nodes or row.name, row.seconds) for row in group.rows] == [
        (["conv", "relu", "add"], [6, 8]),
        (["dq", "left"], [3, 4]),
        (["dq", "right"], [2, 1]),
        (INSERTED, [0.5, None]),
        (["extra"], [None, 0.25]),
    ]


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "@SUM(A1)", "-2", 'a,"é"']
    text = layers_csv(benchmark(*(layer(name, 0.5) for name in names))).decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["id"] for row in rows] == [row["nodes"] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-2", 'a,"é"']
    assert (rows[0]["seconds"], rows[0]["utilisation"]) == ("0.5", "")


def test_the_trace_lays_layers_end_to_end_in_microseconds():
    events = json.loads(trace_json(benchmark(layer("a", 1.5e-6), layer("b", 2e-3))))["traceEvents"]
    assert [(e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"] == [("a", 0, 1.5), ("b", 1.5, 2000)]


def test_a_variant_or_a_partition_that_failed_has_a_column():
    works = benchmark(layer("conv", 5), name="net/a", variant_of="net", threads=1)
    fails = Benchmark(name="net/b", variant_of="net", kind="model", status="failed", error="no such provider")
    fails.layers = [layer("conv", None)]
    jobs = [
        JobResult(partition="x86", status="failed", benchmarks=[works, fails]),
        JobResult(partition="arm", status="timeout", error="no answer"),
    ]
    [group] = side_by_side(jobs)
    assert group.chart_data()["columns"] == ["a on x86", "b on x86 (failed)", "arm (timed out)"]
    assert [column.benchmark.error for column in group.columns] == [None, "no such provider", "no answer"]
    assert ([row.seconds for row in group.rows], group.differences) == ([[5, None, None]], {})


def test_layers_that_share_a_module_are_told_apart_everywhere():
    result = benchmark(
        layer("a", 6, "Add", module="block"),
        layer("b", 5, "Softmax", module="block"),
        layer("c", 4, "Add", module="block"),
        layer("d", 3, "Gemm", module="block.up", parameters=9),
        layer("e", 2, "Relu", module="block.up"),
        layer("7", 1, "ADD"),
    )
    titles = ["block · Add 1", "block · Softmax", "block · Add 2", "block.up", "block.up · Relu", "ADD 7"]
    assert [bar.name for bar in bars.by_layer(result)] == [row.title for row in ModelView(result).rows] == titles
    assert [event["name"] for event in json.loads(trace_json(result))["traceEvents"][1:]] == titles
    [group] = side_by_side([JobResult(partition=name, status="ok", benchmarks=[result]) for name in "ab"])
    assert [row.name for row in group.rows] == titles
    assert "slowest layer is block · Add 1 (Add)" in wording.headline(result, "p")

    times = {"delta_seconds": 1, "base_seconds": None, "head_seconds": None, "nodes": [], "base_layers": []}
    changes = [
        LayerChange(id="c", op="Add", module="block", change="added", head_layers=["c"], blamed=True, **times),
        LayerChange(id="c", op="Conv", module="gone", change="removed", head_layers=[], **times),
    ]
    figures = {"ratio": 1.05, "interval": (1.04, 1.06), "threshold": 0.02, "base_seconds": 20}
    result.comparison = Comparison(verdict="slower", layers=changes, **figures)
    assert [bar.name for bar in bars.waterfall(result)[1:3]] == ["block · Add 2", "gone"]
    assert wording.headline(result, "p").endswith("the new layer block · Add 2 explains it.")


def test_rows_of_two_models_that_use_one_name_for_different_layers_say_whose_they_are():
    old = benchmark(layer("a", 2, module="blocks.1"), name="net/old", variant_of="net")
    layers = layer("b", 1, "Gemm", module="blocks.1"), layer("a", 2, module="blocks.2")
    new = benchmark(*layers, name="net/new", variant_of="net")
    [group] = side_by_side([JobResult(partition="p", status="ok", benchmarks=[old, new])])
    assert [(row.name, row.seconds) for row in group.rows] == [("blocks.1", [2, 2]), ("blocks.1 (in new)", [None, 1])]
    assert group.rows[0].remarks == ["", "blocks.2"]
