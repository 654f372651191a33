import csv
import io
import json

from runner.report.downloads import layers_csv, trace_json
from runner.report.side_by_side import INSERTED, side_by_side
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
