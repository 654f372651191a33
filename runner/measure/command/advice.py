"""Warnings about a command's times, each with its remedy."""

import statistics

from runner.workflow.spec import BenchmarkSpec

SHORTEST_RUN, SHORTEST_STRETCH = 0.005, 0.002
"""Starting a program takes about half a millisecond, and waking to a word on a FIFO about a tenth; both vary."""
FAR_SLOWER = 1.5


def advice(spec: BenchmarkSpec, figures: list[float], stretches: int) -> list[str]:
    found, usual = [], statistics.median(figures)
    if spec.mode == "automatic" and usual < SHORTEST_RUN:
        found.append(
            f"The command takes under {1000 * SHORTEST_RUN:g} ms, so much of its time is that of starting a process. "
            'Give it more work, or let it time itself with "mode: manual".'
        )
    if spec.mode == "control" and usual < SHORTEST_STRETCH * stretches:
        found.append(
            f"Its stretches last under {1000 * SHORTEST_STRETCH:g} ms each, so the handshakes are a part of the time. "
            'Enable once around the whole loop, or let it time itself with "mode: manual".'
        )
    first, *rest = figures
    if rest and first > max(FAR_SLOWER * max(rest), max(rest) + SHORTEST_RUN) and max(rest) > 0:
        remedy = 'Raise "warmup".' if spec.warmup else 'Set "warmup: 1" to leave it out.'
        found.append(
            f"The first run took {first / max(rest):.1f} times as long as the slowest of the others; "
            f"it probably filled a cache. {remedy}"
        )
    return found
