"""What a measured benchmark must satisfy for its job to pass."""

from runner.results.benchmark import Benchmark
from runner.results.comparison import Gate
from runner.workflow.spec import OF_CORRECTNESS, UNITS, BenchmarkSpec


def check_gates(result: Benchmark, rules: BenchmarkSpec) -> None:
    if result.status != "ok":
        return
    if rules.gate and not result.emulated and (comparison := result.comparison):
        slower = comparison.verdict == "slower"
        result.gates.append(
            Gate(name="slowdown", value=comparison.ratio, unit="", max=1 + rules.threshold, tripped=slower)
        )
    values = _values(result, _has_reference(result, rules))
    for name, limit in rules.limits.items():
        value = values.get(name)
        # Otherwise a pull request could pass by removing its labels.
        is_missed = value is None and name in OF_CORRECTNESS
        if value is None and not is_missed:
            result.notes.append(f'"limits.{name}" was not checked: that could not be measured here.')
        too_low = value is not None and limit.min is not None and value < limit.min
        too_high = value is not None and limit.max is not None and value > limit.max
        gate = Gate(
            name=name,
            value=value,
            unit=UNITS[name],
            min=limit.min,
            max=limit.max,
            tripped=too_low or too_high or is_missed,
        )
        result.gates.append(gate)


def _has_reference(result: Benchmark, rules: BenchmarkSpec) -> bool:
    """An integer model agrees with itself; and a pull request cannot pass by no longer naming the float one."""
    kind = result.agreement.reference if result.agreement else None
    return kind in (("source", "given") if rules.reference else ("source", "given", "dequantised", "widened"))


def _values(result: Benchmark, has_reference: bool) -> dict[str, float | None]:
    model, placement, memory = result.model, result.placement, result.metrics.get("peak_memory")
    made = result.quantization.file if result.quantization else None
    return {
        "latency": result.latency.median if result.latency and not result.emulated else None,
        "memory": memory.median if memory else None,
        "macs": model.macs if model else None,
        "size": made.size if made else sum(file.size for file in model.files) if model else None,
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
