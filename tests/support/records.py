"""Results made by hand, for code that only reads results."""

from runner.results.benchmark import Benchmark, Latency, Metric
from runner.results.model import CPU, Layer, Model, SourceNode, StoredFile


def layer(names, seconds, op="Conv", **fields):
    """`names` are its source nodes, separated by spaces; in brackets, the id of an inserted layer."""
    nodes = [] if names.startswith("(") else names.split()
    defaults = {"provider": CPU, "calls": 1, "macs": 0, "operations": 0, "bytes": 0}
    origin = "source" if nodes else "inserted"
    shapes = {"input_shapes": [], "output_shapes": [], "spread": None if seconds is None else (seconds, seconds)}
    return Layer(
        id=names.split()[0],
        op=op,
        nodes=nodes,
        origin=origin,
        kernel="",
        seconds=seconds,
        **shapes | defaults | fields,
    )


def benchmark(*layers, name="b", **fields):
    total = sum(each.time for each in layers)
    nodes = [SourceNode(id=node, op=each.op) for each in layers for node in each.nodes]
    files = [StoredFile("m", "0" * 64, 1)]
    model = Model(path="m", files=files, opset=17, inputs=[], nodes=nodes, macs=sum(each.macs for each in layers))
    latency = Latency(median=total, samples=[total], spread=None, raw=[[total]])
    fields.setdefault("metrics", {key: Metric("s", total, [total]) for key in ("load_time", "first_inference")})
    return Benchmark(name=name, kind="model", status="ok", latency=latency, model=model, layers=list(layers), **fields)
