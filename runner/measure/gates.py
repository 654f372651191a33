"""What a measured benchmark must satisfy for its job to pass."""

from runner.results.benchmark import Benchmark
from runner.results.comparison import Gate
from runner.workflow.limits import UNITS
from runner.workflow.spec import BenchmarkSpec


def check_gates(result: Benchmark, rules: BenchmarkSpec) -> None:
    if result.status != "ok":
        return
    if rules.gate and (comparison := result.comparison):
        slower = comparison.verdict == "slower"
        result.gates.append(
            Gate(name="slowdown", value=comparison.ratio, unit="", max=1 + rules.threshold, tripped=slower)
        )
    values = _values(result)
    for name, limit in rules.limits.items():
        value = values.get(name)
        if value is None:
            result.notes.append(f'"limits.{name}" was not checked: that could not be measured here.')
        too_low = value is not None and limit.min is not None and value < limit.min
        too_high = value is not None and limit.max is not None and value > limit.max
        gate = Gate(name=name, value=value, unit=UNITS[name], min=limit.min, max=limit.max, tripped=too_low or too_high)
        result.gates.append(gate)


def _values(result: Benchmark) -> dict[str, float | None]:
    model, placement, memory = result.model, result.placement, result.metrics.get("peak_memory")
    return {
        "latency": result.latency.median if result.latency else None,
        "memory": memory.median if memory else None,
        "macs": model.macs if model else None,
        "size": sum(file.size for file in model.files) if model else None,
        "offloaded": placement.offloaded / placement.nodes if placement and placement.nodes else None,
    }
