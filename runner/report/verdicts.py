"""Comparisons, gates and creep in words, for pages and the terminal."""

from collections.abc import Callable

from runner.errors import without_output
from runner.report import correctness, metrics, units
from runner.results.benchmark import Benchmark
from runner.results.comparison import Change, Comparison, Creep, Difference, Gate, LayerChange, MetricChange

CHANGES: dict[Change, str] = {
    "added": "added",
    "removed": "removed",
    "reshaped": "reshaped",
    "fused": "fused differently",
    "changed": "changed",
    "same": "built the same",
}
_LAYER: dict[Change, str] = {
    "added": "the new layer {}",
    "removed": "the removal of {}",
    "reshaped": "the reshaped layer {}",
    "fused": "the different fusion of {}",
    "changed": "the changed layer {}",
    "same": "the layer {}",
}
_LIMITS = {"latency": "Latency", "memory": "Peak memory", "macs": "MACs", "size": "Size", "offloaded": "Offloaded"}
_LIMITS |= {"sqnr": "SQNR", "accuracy": "Top-1 accuracy", "accuracy_drop": "The drop in accuracy"}
_FORMS = {"sqnr": correctness.decibels, "accuracy": correctness.top, "accuracy_drop": correctness.points}
EXPLAINS_IT = 0.7


def amount(ratio: float | None) -> str:
    """Such as "3.1% slower"; always the change in time, as a share of the base's."""
    return f"{units.signed(ratio).lstrip('+−')} {'faster' if ratio and ratio < 1 else 'slower'}"


def interval(comparison: Comparison | MetricChange) -> str:
    return " to ".join(map(units.signed, comparison.interval)) if comparison.interval else "no interval"


def takes(benchmark: Benchmark) -> str:
    time, counts = units.seconds(benchmark.latency.median if benchmark.latency else None), benchmark.counts
    if counts is None or counts.unit not in benchmark.metrics:
        return f"takes {time}"
    count = f"{units.si(benchmark.metrics[counts.unit].median)} {counts.unit}"
    forms = {"board": f"{time} ({count})", "emulator": f"{count} (an estimated {time})"}
    return f"takes {forms.get(counts.source, f'an estimated {count} of an {counts.target} ({time})')}"


def _counted_by(benchmark: Benchmark) -> str | None:
    counts = benchmark.counts
    return None if counts is None else "by Vela's estimate" if counts.source == "compiler" else f"in {counts.unit}"


def sentence(benchmark: Benchmark, partition: str, quote: Callable[[str], str] = str) -> str:
    """What follows the benchmark's name: "is 3.1% slower on tansy (...); the new layer conv_extra explains it"."""
    comparison, partition = benchmark.comparison, quote(partition)
    if comparison is None or benchmark.latency is None:
        return f"has no verdict on {partition}."
    time, margin = takes(benchmark), _counted_by(benchmark) or interval(comparison)
    if comparison.identical:
        return f"is unchanged on {partition} and {time}: its files, inputs, options and runtime are those of the base."
    if comparison.verdict == "unchanged":
        return f"is unchanged on {partition} ({margin}) and {time}."
    if comparison.verdict == "inconclusive":
        figures = f"{units.signed(comparison.ratio)}, {interval(comparison)}"
        return f"{time} on {partition}; the comparison is inconclusive ({figures})."
    why = f"; {explanation(comparison, quote)}" if benchmark.layers else ""
    if grown := metrics.grown(benchmark)[: comparison.verdict == "slower"]:
        why = f"; the function {quote(grown[0].name)} grew most"
    return f"is {amount(comparison.ratio)} on {partition} ({margin}){why}."


def explanation(comparison: Comparison, quote: Callable[[str], str] = str) -> str:
    blamed = [change for change in comparison.layers if change.blamed]
    whole = ((comparison.ratio or 1) - 1) * (comparison.base_seconds or 0)
    if not blamed or not whole:
        return "no single layer explains it"
    first = blamed[0]
    fed = [change for change in blamed if change.follows == first.id]
    share = sum(change.delta_seconds for change in (first, *fed)) / whole
    name = _LAYER[first.change].format(quote(first.id))
    if fed:
        name += f", with the {units.count(len(fed), 'layer')} after it,".replace("the 1 layer", "the layer")
    others = len(blamed) - len(fed) - 1
    # The ratio is only known to lie in its interval, so a sole cause need only explain the nearer end.
    least = min(abs(end - 1) for end in comparison.interval or (0,)) * (comparison.base_seconds or 0)
    if share >= EXPLAINS_IT or (not others and share >= 0.5 and share * abs(whole) >= EXPLAINS_IT * least):
        return f"{name} explains it"
    more = f", and {units.count(others, 'other layer')} changed too" if others else ""
    return f"{name} explains {max(share, 0.01):.0%} of it{more}"


def details(change: LayerChange) -> str:
    parts = [f"{each.name} {value(each, each.base)} → {value(each, each.head)}" for each in change.differences[:4]]
    if change.base_layers and change.head_layers and change.base_layers != change.head_layers:
        parts.append(f"was {', '.join(change.base_layers[:3])}")
    return "; ".join(parts)


def value(difference: Difference, side: str | float | None) -> str:
    """Figures that three digits would show as equal are given in full."""
    if not isinstance(side, int | float):
        return side or "none"
    both = {
        units.quantity(x, difference.unit) for x in (difference.base, difference.head) if isinstance(x, int | float)
    }
    alike = len(both) == 1 and None not in (difference.base, difference.head)
    return f"{side:,.0f} {difference.unit}".strip() if alike else units.quantity(side, difference.unit)


def remarks(benchmark: Benchmark) -> list[tuple[str, str]]:
    """What a reader must know beyond the verdict; each with its kind: failed, accepted or notice."""
    found = [
        ("failed" if gate.blocks else "accepted", _gate(gate, benchmark)) for gate in benchmark.gates if gate.tripped
    ]
    found += [("notice", text) for text in undecided(benchmark)]
    found += [("notice", text) for text in correctness.remarks(benchmark)]
    if not benchmark.has_times:
        found.append(("notice", "The accelerator was emulated, so the times are not the chip's."))
    found += [("notice", f"{metrics.change(benchmark, name)}.") for name in metrics.changed(benchmark)]
    if comparison := benchmark.comparison:
        if comparison.verdict == "slower" and not any(
            gate.name == "slowdown" or gate.tripped for gate in benchmark.gates
        ):
            found.append(("notice", "No gate applies, so the slowdown does not fail the check."))
        if comparison.threshold >= 1 and comparison.verdict == "unchanged":
            found.append(("notice", f"The threshold is {comparison.threshold:.0%}. It is a share: 0.03 is 3%."))
        if comparison.reason:
            found.append(("notice", comparison.reason))
        if any(difference.name.startswith("/data/") for difference in comparison.differences):
            found.append(("notice", "The stored data changed since the base was measured."))
    if benchmark.creep:
        found.append(("notice", creep(benchmark.creep)))
    return found


def undecided(benchmark: Benchmark) -> list[str]:
    """Of the gates on metrics that passed for want of a verdict."""
    changes, found = benchmark.comparison.metrics if benchmark.comparison else {}, []
    for gate in (gate for gate in benchmark.gates if gate.metric and not gate.tripped):
        name, change = metrics.title(gate.metric or ""), changes.get(gate.metric or "")
        if change is None and gate.value is None:
            found.append(f"The gate on {name} was not checked: the two sides did not both measure it alike.")
        elif change and change.verdict == "inconclusive":
            found.append(f"The gate on {name} passes, but its comparison is inconclusive.")
    return found


def creep(found: Creep) -> str:
    return (
        f"Creep: {amount(found.ratio)} over the {found.commits} measured commits since {found.since[:10]}, "
        "with no step among them."
    )


def _gate(gate: Gate, benchmark: Benchmark) -> str:
    titles = _LIMITS if benchmark.model or gate.name not in benchmark.metrics else {}

    def shown(figure: float | None) -> str:
        if gate.name in _FORMS and benchmark.model and figure is not None:
            return _FORMS[gate.name](figure)
        return units.quantity(figure, gate.unit)

    if benchmark.counts and gate.value is None and (gate.metric or gate.name) in ("slowdown", "latency", "cycles"):
        what = f"has a limit on {gate.name}, and work" if gate.is_limit else "has more work than the base"
        text = f"It {what} that stays on the CPU, which the estimate leaves out."
    elif gate.name == "slowdown":
        text = f"The slowdown is over the threshold of {100 * ((gate.max or 1) - 1):.3g}%."
    elif gate.metric and gate.metric in benchmark.metrics and gate.metric not in benchmark.lost:
        text = f"{metrics.title(gate.metric)} has a gate, and is worse than in the base."
    elif gate.value is None:
        name = titles.get(gate.name, metrics.title(gate.metric or gate.name))
        text = f"{name} has a {'gate' if gate.metric else 'limit'}, and could not be measured."
        needs = "a float reference" if gate.name == "sqnr" else "labels and a float reference"
        why = benchmark.unavailable.get(gate.metric or gate.name, "it was not reported, or not in that unit")
        text += (
            f" It needs {needs}."
            if gate.name in _FORMS and benchmark.model
            else f" That is because {without_output(why).rstrip('.')}."
        )
    else:
        low = gate.min is not None and (gate.value or 0) < gate.min
        bound = gate.min if low else gate.max
        figures = [shown(gate.value), shown(bound)]
        if figures[0] == figures[1]:
            figures = [f"{figure:,.12g} {gate.unit.replace('share', '')}".strip() for figure in (gate.value, bound)]
        name, side = titles.get(gate.name, metrics.title(gate.name)), "under" if low else "over"
        text = f"{name}: {figures[0]} is {side} the limit of {figures[1]}."
    if accepted := gate.accepted:
        return f"{text} Accepted by {accepted.by} for run {accepted.run}: “{accepted.reason}”"
    return f"{text} That fails the check."
