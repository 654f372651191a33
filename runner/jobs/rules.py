"""Whose gates a benchmark must pass."""

import msgspec

from runner.errors import listed
from runner.jobs.spec import JobSpec
from runner.workflow.spec import BenchmarkSpec

_KEYS = {key: key for key in ("threshold", "gate", "limits", "higher_is_better", "budget", "measurements")}
_KEYS["gated"] = "gate"


def keep_timeouts(job: JobSpec) -> None:
    """A pull request gets no less time than its base: with too little, any slowdown would be inconclusive."""
    if job.gates != "base" or job.base is None:
        return
    ours, theirs = job.head.workflow, job.base.workflow
    before = ours.timeout, [spec.timeout for spec in ours.benchmarks]
    gated = {spec.name: spec.timeout for spec in theirs.benchmarks if spec.gate}
    for spec in ours.benchmarks:
        if spec.name in gated:
            ours.timeout, other = max(ours.timeout, theirs.timeout), gated[spec.name]
            spec.timeout = spec.timeout and other and max(spec.timeout, other)
    if before != (ours.timeout, [spec.timeout for spec in ours.benchmarks]):
        job.notes.append('A pull request gets as much time as its base: its own "timeout" will apply once merged.')


def rules_for(spec: BenchmarkSpec, job: JobSpec, notes: list[str]) -> BenchmarkSpec:
    """A pull request gets its base's gates, and no fewer rounds: too few would make any slowdown inconclusive."""
    if job.gates == "none":
        return msgspec.structs.replace(spec, gate=False, limits={})
    theirs = (
        next((other for other in job.base.workflow.benchmarks if other.name == spec.name), None) if job.base else None
    )
    if job.gates == "head" or theirs is None:
        return spec
    rules = msgspec.structs.replace(spec, threshold=theirs.threshold, gate=theirs.gate, limits=theirs.limits)
    rules.gated, rules.higher_is_better = theirs.gated, theirs.higher_is_better
    rules.reference = spec.reference or theirs.reference
    if theirs.gate:
        if (spec.budget or spec.default_budget) <= (theirs.budget or theirs.default_budget):
            rules.budget = theirs.budget
        if spec.is_exact and spec.measurements:
            rules.measurements = theirs.measurements and max(spec.measurements, theirs.measurements)
    if kept := {f'"{key}"': None for field, key in _KEYS.items() if getattr(rules, field) != getattr(spec, field)}:
        notes.append(f"A pull request is judged by its base's rules: its own {listed(kept)} will apply once merged.")
    return rules
