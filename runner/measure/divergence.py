"""From each layer's error to the few that matter."""

from collections import defaultdict

from runner.results.benchmark import Benchmark
from runner.results.correctness import DIVERGED, ROUNDING, Divergence
from runner.results.model import Layer

Errors = dict[str, tuple[float, float]]
"""By layer: its SQNR, and its own."""

MOST = 5
CURED_BY = 3.0
"""In dB: the error's power halves."""
AS_BAD = 6.0
"""A layer within this of the worst would be the worst once that one is mended."""
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Cast")


def find_divergence(result: Benchmark, at_the_end: float, cured: Errors | None) -> Divergence:
    """`cured` are the errors with saturation ruled out."""
    own = {layer.id: layer.own_sqnr for layer in result.layers if layer.own_sqnr is not None}
    worst = sorted((name for name in own if own[name] < ROUNDING), key=lambda name: own[name])
    by_id = {layer.id: layer for layer in result.layers}
    nodes = [_working_node(by_id[name], by_id) for name in worst[:MOST] if own[name] < own[worst[0]] + AS_BAD]
    return Divergence(
        first=_first_to_diverge(result.layers) if at_the_end < DIVERGED + AS_BAD else None,
        layers=worst[:MOST],
        exclude=list(dict.fromkeys(filter(None, nodes))),
        saturated=[name for name in worst if cured and name in cured and cured[name][1] > own[name] + CURED_BY],
    )


def _first_to_diverge(layers: list[Layer]) -> str | None:
    """Not one whose error ends with it: a mean near zero has a low SQNR and harms nothing."""
    after: dict[str, list[float]] = defaultdict(list)
    for layer in reversed(layers):
        own = [] if layer.sqnr is None or layer.op in _CONVERSIONS else [layer.sqnr]
        for name in layer.fed_by:
            after[name] += own or sorted(after[layer.id])[:1]
    low = (layer for layer in layers if layer.sqnr is not None and layer.sqnr < DIVERGED)
    return next((layer.id for layer in low if min(after[layer.id], default=0) < DIVERGED + AS_BAD), None)


def _working_node(layer: Layer, layers: dict[str, Layer]) -> str | None:
    """A conversion's error is mended at the layer that feeds it."""
    if layer.op in _CONVERSIONS and layer.fed_by:
        layer = layers[layer.fed_by[0]]
    return layer.id if layer.id in layer.nodes and layer.op not in _CONVERSIONS else None
