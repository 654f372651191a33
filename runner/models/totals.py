"""A model's work and activations, from those of its layers."""

from runner.errors import listed
from runner.results.model import Layer, Model


def add_totals(model: Model, layers: list[Layer]) -> None:
    model.uncounted = sorted({layer.op for layer in layers if layer.macs is None})
    macs = sum(layer.macs or 0 for layer in layers)
    if macs or not model.uncounted:
        model.macs, model.operations = macs, sum(layer.operations or 0 for layer in layers)
    model.activation_bytes = max((layer.live_bytes for layer in layers if layer.live_bytes is not None), default=None)


def no_formula_note(ops: list[str]) -> str:
    return f"Not counted, for want of a formula: {listed(ops)}. Totals of work are lower bounds."
