"""Gates on time and on named metrics: nothing may be worse than in the base."""

from runner.results.benchmark import Benchmark
from runner.results.comparison import Comparison, Gate, MetricChange
from runner.stats.verdict import MIN_ROUNDS, Judgement
from runner.workflow.spec import LATENCY, BenchmarkSpec

TOO_NOISY = 0.25
"""A result that looks worse, and cannot rule out a change of this size, has not been checked."""

Found = Judgement | Comparison | MetricChange


def lacks_its_base(result: Benchmark) -> bool:
    """Return whether a benchmark should have been compared with a base, and was not."""
    return result.unpaired is not None and result.unpaired.kind in ("base_failed", "unlike", "unmergeable")


def worst_case(found: Found) -> float | None:
    """Return the worse end of the interval, as a ratio in which more is worse."""
    return max(_badness(found, end) for end in found.interval) if found.interval else None


def is_suspect(found: Found, threshold: float, rounds: int = MIN_ROUNDS) -> bool:
    """Return whether a result is inconclusive, and either looks worse than the threshold or has too few rounds."""
    looks_worse = found.ratio is not None and _badness(found, found.ratio) > 1 + threshold
    return found.verdict == "inconclusive" and (looks_worse or rounds < MIN_ROUNDS)


def change_gates(result: Benchmark, rules: BenchmarkSpec) -> list[Gate]:
    names = rules.gated if rules.gate else []
    gates = (_on_time(result, rules) if name == LATENCY else _on_metric(result, name, rules) for name in names)
    return [gate for gate in gates if gate]


def _on_time(result: Benchmark, rules: BenchmarkSpec) -> Gate | None:
    gate = Gate(name="slowdown", kind="slowdown", value=None, unit="", max=1 + rules.threshold, tripped=False)
    if (comparison := result.comparison) is None:
        gate.doubt, gate.tripped = "uncompared", True
        return gate if lacks_its_base(result) else None
    if not result.has_times:
        return None
    gate.value = comparison.ratio
    if LATENCY in result.lost or (comparison.ratio is None and not result.counts):
        gate.doubt = "unmeasured"
    elif _is_too_noisy(comparison, rules.threshold):
        gate.doubt = "noisy"
    gate.tripped = comparison.verdict == "slower" or gate.doubt is not None
    return gate


def _on_metric(result: Benchmark, name: str, rules: BenchmarkSpec) -> Gate | None:
    max_ratio, comparison = 1 + rules.threshold, result.comparison
    gate = Gate(name=f"worse {name}", kind="metric", metric=name, value=None, unit="", max=max_ratio, tripped=True)
    if name not in result.metrics or name in result.lost:
        gate.doubt = "unmeasured"
    elif comparison is None:
        gate.doubt = "uncompared"
        return gate if lacks_its_base(result) else None
    elif comparison.identical:
        gate.value, gate.tripped = 1.0, False
    elif change := comparison.metrics.get(name):
        gate.value, gate.doubt = change.ratio, "noisy" if _is_too_noisy(change, rules.threshold) else None
        gate.min, gate.max = (1 / max_ratio, None) if change.higher_is_better else (None, max_ratio)
        gate.tripped = change.verdict == "worse" or gate.doubt is not None
    else:
        gate.doubt, gate.tripped = "uncompared", name not in comparison.new_metrics
    return gate


def _is_too_noisy(found: Found, threshold: float) -> bool:
    worst = worst_case(found)
    return is_suspect(found, threshold) and (worst is None or worst >= 1 + TOO_NOISY)


def _badness(found: Found, ratio: float) -> float:
    return 1 / ratio if isinstance(found, MetricChange) and found.higher_is_better else ratio
