"""Which gates a job's benchmarks get, and whether each trips.

A check passes only if everything that the target gates was compared and held.
"""

from collections.abc import Mapping, Sequence

from runner.gates.changes import change_gates
from runner.gates.limits import limit_gates
from runner.gates.outputs import output_gates
from runner.results.benchmark import Benchmark
from runner.results.comparison import Gate
from runner.workflow.spec import BenchmarkSpec


def decide(benchmarks: Sequence[Benchmark], rules: Mapping[str, BenchmarkSpec]) -> None:
    """Give each benchmark its gates. One that failed needs none, since its status fails the job."""
    for result in benchmarks:
        result.gates = gates_of(result, rules[result.name])
    for result in benchmarks:
        if result.unpaired and result.unpaired.kind == "not_asked":
            _excuse_the_float_variant(result, benchmarks)


def gates_of(result: Benchmark, rules: BenchmarkSpec) -> list[Gate]:
    why = result.unpaired.kind if result.unpaired else None
    if why in ("removed", "unmergeable"):
        gate = Gate(name="no longer measured", kind="measured", value=None, unit="", tripped=True)
        if why == "unmergeable":
            gate = Gate(name="slowdown", kind="slowdown", value=None, unit="", tripped=True, doubt="uncompared")
        return [gate] if rules.is_gated else []
    if result.status != "ok":
        return []
    outputs = [] if why == "same_commit" else output_gates(result, rules)  # They were judged when it was new.
    return [*change_gates(result, rules), *outputs, *limit_gates(result, rules)]


def _excuse_the_float_variant(result: Benchmark, benchmarks: Sequence[Benchmark]) -> None:
    """Waive the `accuracy_drop` that a float variant inherits. With no base, it is only the others' reference."""
    siblings = (each for each in benchmarks if result.variant_of and each.variant_of == result.variant_of)
    if any(gate.name == "accuracy_drop" and gate.value is not None for each in siblings for gate in each.gates):
        for gate in result.gates:
            gate.tripped &= (gate.name, gate.doubt) != ("accuracy_drop", "uncompared")
