"""Comparisons, gates and creep in words, for pages and the terminal."""

from collections.abc import Callable

from runner.blame.matching import blocks_of
from runner.report import correctness, gates, metrics, units
from runner.results.benchmark import Benchmark
from runner.results.comparison import Change, Comparison, Creep, Difference, LayerChange, MetricChange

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
_UNLIKE = {"inputs": ", each side on its own inputs", "command": ", with another command or env", None: ""}
_OTHER_BASE = {
    "broken": "It fails on the base, so it was compared with {}, the newest commit of the target on which it works.",
    "added": "The target has it in a newer form than this branch, so their merge was compared with the target, {}.",
}
EXPLAINS_IT = 0.7


def amount(ratio: float | None) -> str:
    """Format a ratio as "3.1% slower". The figure is always the change in time, as a share of the base's time."""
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
    """Return the words after a benchmark's name: "is 3.1% slower on tansy (...); the new layer conv9 explains it"."""
    comparison, partition = benchmark.comparison, quote(partition)
    if comparison is None or benchmark.latency is None:
        return f"has no verdict on {partition}."
    unlike = _UNLIKE[comparison.unlike]
    time, margin = takes(benchmark), _counted_by(benchmark) or interval(comparison)
    if comparison.identical:
        return f"is unchanged on {partition} and {time}: its files, inputs, options and runtime are those of the base."
    if comparison.verdict == "unchanged":
        return f"is unchanged on {partition} ({margin}{unlike}) and {time}."
    if comparison.verdict == "inconclusive":
        figures = f"{units.signed(comparison.ratio)}, {interval(comparison)}"
        return f"{time} on {partition}; the comparison is inconclusive ({figures}{unlike})."
    why = f"; {_explanation(benchmark, comparison, quote)}" if benchmark.layers else ""
    if grown := metrics.grown(benchmark)[: comparison.verdict == "slower"]:
        why = f"; the function {quote(grown[0].name)} grew most"
    return f"is {amount(comparison.ratio)} on {partition} ({margin}{unlike}){why}."


def _explanation(benchmark: Benchmark, comparison: Comparison, quote: Callable[[str], str]) -> str:
    blamed = [change for change in comparison.layers if change.blamed]
    whole = ((comparison.ratio or 1) - 1) * (comparison.base_seconds or 0)
    if not blamed or not whole:
        return "no single layer explains it"
    title, first = next((title, change) for title, change in benchmark.titled_changes if change.blamed)
    fed = [change for change in blamed if change.follows == first.id]
    share = sum(change.delta_seconds for change in (first, *fed)) / whole
    where = quote(title) + (f" ({quote(str(first.source))})" if first.source else "")
    name = _LAYER[first.change].format(where)
    if fed:
        name += f", with the {'layer' if len(fed) == 1 else units.count(len(fed), 'layer')} after it,"
    others = len(blamed) - len(fed) - 1
    # The ratio is only known to lie in its interval, so a sole cause need only explain the nearer end.
    min_change = min(abs(end - 1) for end in comparison.interval or (0,)) * (comparison.base_seconds or 0)
    if share >= EXPLAINS_IT or (not others and share >= 0.5 and share * abs(whole) >= EXPLAINS_IT * min_change):
        return f"{name} explains it"
    for block in reversed(blocks_of(first.module) if first.change in ("added", "removed") else []):
        parts = (x for x in blamed if x.change == first.change and block in blocks_of(x.module))
        if sum(part.delta_seconds for part in parts) / whole >= EXPLAINS_IT:
            return f"the layers {first.change} in {quote(block)} explain it, most of all {where}"
    more = f", and {units.count(others, 'other layer')} changed too" if others else ""
    return f"{name} explains {max(share, 0.01):.0%} of it{more}"


def details(change: LayerChange) -> str:
    parts = [f"{each.name} {value(each, each.base)} → {value(each, each.head)}" for each in change.differences[:4]]
    if change.base_layers and change.head_layers and change.base_layers != change.head_layers:
        parts.append(f"was {', '.join(change.base_layers[:3])}")
    return "; ".join(parts)


def value(difference: Difference, side: str | float | None) -> str:
    """Format one side of a difference. If three digits would make both sides look equal, give it in full."""
    if not isinstance(side, int | float):
        return side or "none"
    both = {
        units.quantity(x, difference.unit) for x in (difference.base, difference.head) if isinstance(x, int | float)
    }
    alike = len(both) == 1 and None not in (difference.base, difference.head)
    return f"{side:,.0f} {difference.unit}".strip() if alike else units.quantity(side, difference.unit)


def remarks(benchmark: Benchmark) -> list[tuple[str, str]]:
    """Return what a reader must know beyond the verdict, each with its kind: failed, accepted or notice."""
    found = gates.remarks(benchmark)
    if gates.failure(benchmark, "") and benchmark.verdict in ("slower", "faster"):
        found.append(("notice", f"It {sentence(benchmark, 'this partition')}"))
    found += [("notice", f"It {caveat}.") for caveat in gates.caveats(benchmark)]
    found += [("notice", text) for text in correctness.remarks(benchmark)]
    if not benchmark.has_times:
        found.append(("notice", "The accelerator was emulated, so the times are not the chip's."))
    found += [("notice", f"{metrics.change(benchmark, name)}.") for name in metrics.changed(benchmark)]
    if comparison := benchmark.comparison:
        if comparison.verdict == "slower" and not any(
            gate.name == "slowdown" or gate.tripped for gate in benchmark.gates
        ):
            found.append(("notice", "No gate applies, so the slowdown does not fail the check."))
        if other := comparison.other_base:
            found.append(("notice", _OTHER_BASE[other.why].format(other.sha[:10])))
        if comparison.reason:
            found.append(("notice", comparison.reason))
        if any(difference.name.startswith("/data/") for difference in comparison.differences):
            found.append(("notice", "The stored data changed since the base was measured."))
    if benchmark.creep:
        found.append(("notice", creep(benchmark.creep)))
    return found


def creep(found: Creep) -> str:
    return (
        f"Creep: {amount(found.ratio)} over the {found.commits} measured commits since {found.since[:10]}, "
        "with no step among them."
    )
