"""What a measured benchmark must satisfy for its job to pass."""

from runner.documents.quantities import scale_of
from runner.results.benchmark import Benchmark
from runner.results.comparison import Gate
from runner.workflow.metrics import ASKED_FOR, UNASKED
from runner.workflow.spec import LATENCY, OF_CORRECTNESS, UNITS, BenchmarkSpec, Limit


def check_gates(result: Benchmark, rules: BenchmarkSpec) -> None:
    if result.status != "ok":
        return
    if rules.gate:
        result.gates += filter(None, (_check_change(result, name, rules) for name in rules.gated))
    values = _values(result, _has_reference(result, rules))
    for name, limit in rules.limits.items():
        is_metric = name not in UNITS or (result.kind == "command" and name not in (LATENCY, "memory"))
        value, unit = _of_metric(result, name, limit) if is_metric else (values.get(name), UNITS[name])
        # Otherwise a pull request could pass by removing its labels, or by no longer reporting a metric.
        is_missed = value is None and (not _is_excused(result, name) if is_metric else name in OF_CORRECTNESS)
        if name in (LATENCY, "cycles") and any(layer.macs for layer in result.left_out):
            value, is_missed = None, True  # The count leaves out real work.
        if value is None and not is_missed:
            result.notes.append(f'"limits.{name}" was not checked: that could not be measured here.')
        too_low = value is not None and limit.min is not None and value < limit.min
        too_high = value is not None and limit.max is not None and value > limit.max
        tripped = too_low or too_high or is_missed
        result.gates.append(Gate(name=name, value=value, unit=unit, min=limit.min, max=limit.max, tripped=tripped))


def _check_change(result: Benchmark, name: str, rules: BenchmarkSpec) -> Gate | None:
    """A metric that the base has must not go missing, or a pull request could pass by no longer giving it."""
    most, comparison = 1 + rules.threshold, result.comparison
    if name == LATENCY:
        if not (comparison and result.has_times):
            return None
        tripped = comparison.verdict == "slower" or name in result.lost
        return Gate(name="slowdown", value=comparison.ratio, unit="", max=most, tripped=tripped)
    gate = Gate(name=f"worse {name}", metric=name, value=None, unit="", max=most, tripped=name in result.lost)
    if comparison is None:
        gate.tripped = name not in result.metrics and not _is_excused(result, name)
        return gate if gate.tripped else None
    if change := comparison.metrics.get(name):
        gate.value, gate.tripped = change.ratio, change.verdict == "worse"
        gate.min, gate.max = (1 / most, None) if change.higher_is_better else (None, most)
    elif comparison.identical and name in result.metrics:
        gate.value = 1.0
    return gate


def _is_excused(result: Benchmark, name: str) -> bool:
    """Whether, if that metric is missing, the partition is the reason."""
    if name in result.lost or (name == "cpu_time" and result.mode in ("control", "manual")):
        return False
    return name in UNASKED or (name in ASKED_FOR and name in result.unavailable)


def _of_metric(result: Benchmark, name: str, limit: Limit) -> tuple[float | None, str]:
    """In the limit's unit, if that has one. A custom metric in a unit of another kind has no value."""
    metric = result.metrics.get(name)
    if metric is None or not limit.unit or metric.unit == limit.unit:
        return (metric.median, metric.unit) if metric else (None, limit.unit or "")
    scale = scale_of(metric.unit, limit.unit)
    return scale and metric.median * scale, limit.unit


def _has_reference(result: Benchmark, rules: BenchmarkSpec) -> bool:
    """An integer model agrees with itself; and a pull request cannot pass by no longer naming the float one."""
    kind = result.agreement.reference if result.agreement else None
    return kind in (("source", "given") if rules.reference else ("source", "given", "dequantised", "widened"))


def _values(result: Benchmark, has_reference: bool) -> dict[str, float | None]:
    model, placement, flash = result.model, result.placement, result.metrics.get("flash")
    kinds = ("ram", "arena", "peak_memory") if model else ("peak_memory",)  # A program's own "ram" has any unit.
    memory = next((result.metrics[name] for name in kinds if name in result.metrics), None)
    made = result.quantization.file if result.quantization else None
    size = made.size if made else sum(file.size for file in model.files) if model else None
    return {
        "latency": result.latency.median if result.latency and result.has_times else None,
        "memory": memory.median if memory else None,
        "macs": model.macs if model else None,
        "size": flash.median if flash else size,
        "offloaded": placement.offloaded / placement.nodes if placement and placement.nodes else None,
        "sqnr": result.agreement.sqnr if result.agreement and has_reference else None,
        "accuracy": result.accuracy.top1 if result.accuracy else None,
        "accuracy_drop": _accuracy_drop(result, has_reference),
    }


def _accuracy_drop(result: Benchmark, has_reference: bool) -> float | None:
    """From the better of the reference and the base: a model that was replaced by a worse one agrees with itself."""
    if result.accuracy is None:
        return None
    outputs = result.comparison.outputs if result.comparison else None
    reference, base = result.accuracy.reference_top1 if has_reference else None, outputs.base_top1 if outputs else None
    others = [top1 for top1 in (reference, base) if top1 is not None]
    return round(max(others) - result.accuracy.top1, 12) if others else None
