"""What state the machine was in during a benchmark."""

from runner.partitions.workspace import Conditions
from runner.results.benchmark import Benchmark

THROTTLED = (
    "The machine slowed itself down for heat or lack of power, so these times are not its usual ones. "
    "Check its cooling and its power supply."
)


def record_conditions(result: Benchmark, before: Conditions, after: Conditions) -> None:
    result.temperature = max(filter(None, (before.temperature, after.temperature)), default=None)
    counted = None if before.throttles is None or after.throttles is None else after.throttles > before.throttles
    signs = [sign for sign in (before.throttled, after.throttled, counted) if sign is not None]
    result.throttled = any(signs) if signs else None
    if result.throttled:
        result.notes.append(THROTTLED)
