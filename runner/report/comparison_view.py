"""A comparison arranged for its page: the steps of the waterfall from base to head."""

from runner.report import families
from runner.results.benchmark import Benchmark

MOST_STEPS = 10
MOST_ROWS = 100


def waterfall(benchmark: Benchmark) -> dict[str, object] | None:
    """It ends at the base's latency times the ratio, so it agrees with the verdict. What the listed layers do not
    account for is a step of its own; no layer's time is rescaled."""
    comparison = benchmark.comparison
    if not (comparison and comparison.layers and comparison.ratio and comparison.base_seconds):
        return None
    order = {layer.id: number for number, layer in enumerate(benchmark.layers, start=1)}
    shown = comparison.layers[:MOST_STEPS]
    steps = [
        [change.id, families.of_op(change.op), change.delta_seconds, order[change.id] if change.head_layers else None]
        for change in shown
    ]
    rest = (comparison.ratio - 1) * comparison.base_seconds - sum(change.delta_seconds for change in shown)
    return {"base": comparison.base_seconds, "steps": [*steps, ["everything else", "other", rest, None]]}
