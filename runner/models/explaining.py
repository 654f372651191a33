"""From identified kernels to layers: their time, work, memory and placement."""

import statistics
from dataclasses import dataclass

from runner.errors import listed
from runner.models.costs import CallTensors, Costing, precision
from runner.models.exchange import Explanation
from runner.models.graph import Graph, Node
from runner.models.layers import TimedKernel
from runner.models.macs import FORMULAS
from runner.models.memory import live_bytes
from runner.models.static_shapes import Typed, Weights
from runner.models.totals import add_totals, no_formula_note
from runner.models.tracing import Trace
from runner.probe.onnx_gpu import CUDA, TENSORRT
from runner.results.benchmark import Placement
from runner.results.model import CPU, Layer, Model, SourceNode
from runner.stats.summary import quartiles

UNTRACED_NOTE_SHARE = 0.01
MAX_ATTRIBUTE_CHARACTERS = 120


@dataclass
class Pass:
    """One profiled session. The times of later ones are added to its kernels."""

    kernels: dict[str, TimedKernel]
    optimised: Graph
    trace: Trace


def source_nodes(source: Graph, shapes: dict[str, Typed]) -> list[SourceNode]:
    return [
        SourceNode(
            id=node.name,
            op=node.op,
            attributes=_attributes(node),
            fed_by=[source.producer[name].name for name in node.inputs if name in source.producer],
            weights=[shapes[name].shape for name in node.inputs if name in source.static and name in shapes],
        )
        for node in source.nodes
    ]


def explain(model: Model, source: Graph, shapes: dict[str, Typed], run: Pass) -> Explanation:
    graph = run.optimised if run.optimised.nodes else source
    costing, weights = Costing(graph, run.trace.stands_for, shapes), Weights(source, shapes)
    ids = {timed.kernel: layer_id for layer_id, timed in run.kernels.items()}
    layers, steps = [], []
    for layer_id, timed in run.kernels.items():
        layers.append(layer := _timed_layer(layer_id, timed))
        layer.parameters = weights.claim(timed.nodes) if timed.origin != "untraced" else None
        if kernel := timed.kernel:
            steps.append((kernel, tensors := costing.tensors(kernel, timed.times.calls[0])))
            _add_work(layer, timed, kernel, tensors, costing)
            feeders = (graph.producer.get(name) for name in kernel.inputs)
            layer.fed_by = list(dict.fromkeys(ids[feeder] for feeder in feeders if feeder and feeder in ids))
        elif timed.origin == "inserted":
            layer.macs = layer.operations = 0
    if layers and len(steps) == len(layers):
        for layer, live in zip(layers, live_bytes(steps, graph), strict=True):
            layer.live_bytes = live
    weights.claim(node for node in source.nodes if not source.static.issuperset(node.outputs))
    model.parameters, model.weight_bytes = weights.parameters, weights.bytes
    add_totals(model, layers)
    ran = {node for timed in run.kernels.values() for node in timed.nodes}
    idle = {node for kernel, nodes in run.trace.covers.items() if kernel.parent for node in nodes} - ran
    for entry, node in zip(model.nodes, source.nodes, strict=True):
        entry.removed = "not-taken" if node in idle else run.trace.removed.get(node)
    notes = [*_trace_notes(model, layers), *_precision_notes(layers, source, shapes)]
    return Explanation(model, layers, _placement(layers, source, run.trace), notes)


def _timed_layer(layer_id: str, timed: TimedKernel) -> Layer:
    times = timed.times
    median = statistics.median(times.seconds)
    return Layer(
        id=layer_id,
        op=times.op,
        nodes=[node.name for node in timed.nodes],
        origin=timed.origin,
        kernel=timed.name,
        provider=times.provider,
        input_shapes=[shape for _, shape in times.calls[0].inputs],
        output_shapes=[shape for _, shape in times.calls[0].outputs],
        seconds=median,
        spread=quartiles(times.seconds) or (median, median),
        samples=timed.rounds,
        calls=len(times.calls),
    )


def _add_work(layer: Layer, timed: TimedKernel, kernel: Node, tensors: CallTensors, costing: Costing) -> None:
    shapes = costing.as_in_source(kernel, timed.nodes, tensors)
    cost = costing.cost(kernel, timed.nodes, timed.times.calls)
    layer.input_shapes, layer.output_shapes = list(shapes.inputs.values()), list(shapes.outputs.values())
    layer.macs, layer.operations, layer.bytes = cost.macs, cost.operations, cost.bytes
    layer.precision = precision(kernel, tensors)


def _placement(layers: list[Layer], source: Graph, traced: Trace) -> Placement | None:
    """A provider that compiles does not say which nodes it took: it has those that the CPU did not run.

    So the count is unknown if the CPU's own are not all known.
    """
    if any(layer.origin == "untraced" and layer.provider == CPU for layer in layers):
        return None
    elsewhere = [layer for layer in layers if layer.provider != CPU]
    on_cpu = {node for layer in layers if layer.provider == CPU for node in layer.nodes}
    offloaded = {node for layer in elsewhere for node in layer.nodes} - on_cpu
    if any(layer.origin == "untraced" for layer in elsewhere):
        ran = (
            node for node in source.nodes if node not in traced.removed and not source.static.issuperset(node.outputs)
        )
        offloaded = {node.name for node in ran} - on_cpu
    return Placement(offloaded=len(offloaded), nodes=len(offloaded | on_cpu)) if layers else None


def _trace_notes(model: Model, layers: list[Layer]) -> list[str]:
    if not layers:
        return ["The runtime's profile has no kernels: the model does no work, or too much to record."]
    notes = []
    total = sum(layer.time for layer in layers)
    untraced = sum(layer.time for layer in layers if layer.origin == "untraced")
    if untraced > UNTRACED_NOTE_SHARE * total:
        notes.append(f"{untraced / total:.0%} of the layers' time could not be traced to nodes of the model.")
    if no_formula := sorted({layer.op for layer in layers if layer.macs is None and layer.origin != "untraced"}):
        notes.append(no_formula_note(no_formula))
    elif model.uncounted:
        notes.append("The work of untraced layers is not counted, so totals of work are lower bounds.")
    if model.activation_bytes is not None and any("Sequence" in x.op or x.op in ("Loop", "Scan") for x in layers):
        notes.append(
            "Live activations are a lower bound: sequences, and what a loop has gathered so far, are left out."
        )
    if devices := sorted({layer.provider for layer in layers} - {CPU}):
        if any(layer.origin == "untraced" and layer.provider == CPU for layer in layers):
            notes.append("How many nodes were offloaded is not known, since some layers on the CPU are untraced.")
        if blocking := [name for name in devices if name in (CUDA, TENSORRT)]:
            notes.append(
                f"Layer times on {listed(blocking)} were taken with each launch waiting for the GPU. They include "
                "that wait, so they can add up to more than the latency, which was measured without it."
            )
        if others := [name for name in devices if name not in blocking]:
            notes.append(
                f"Layer times on {listed(others)} are taken on the host. If it works asynchronously, as a GPU does, "
                "they are launch times."
            )
    return notes


def _precision_notes(layers: list[Layer], source: Graph, shapes: dict[str, Typed]) -> list[str]:
    def stored_as_half(layer: Layer) -> bool:
        nodes = (source.by_name[name] for name in layer.nodes)
        names = (name for node in nodes if node.op != "Cast" for name in (*node.inputs, *node.outputs))
        return any(name in shapes and shapes[name].dtype == "float16" for name in names)

    widened = [layer for layer in layers if layer.precision == "float32" and stored_as_half(layer)]
    if any(layer.op in FORMULAS for layer in widened) or len(widened) > len(layers) / 2:
        return [f"The model is stored fp16, run as fp32: {len(widened)} layers have no fp16 kernel on this hardware."]
    return []


def _attributes(node: Node) -> dict[str, str]:
    texts = {name: str(list(value) if isinstance(value, tuple) else value) for name, value in node.attributes.items()}
    return {name: text[:MAX_ATTRIBUTE_CHARACTERS] for name, text in texts.items() if not text.startswith("<")}
