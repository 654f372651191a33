"""The sentences that pages and the terminal share."""

from runner.report import units
from runner.results.benchmark import Benchmark
from runner.results.record import Status
from runner.results.run import Event, RunInfo

STATUS: dict[Status, str] = {
    "waiting": "waiting for approval",
    "queued": "queued",
    "running": "running",
    "ok": "ok",
    "failed": "failed",
    "timeout": "timed out",
    "cancelled": "cancelled",
    "skipped": "skipped",
}
REMOVED = {
    "constant": "Folded into constants",
    "no-op": "Removed: they change nothing, or cancel out",
    "duplicate": "Computed once, by an equal node",
    "unused": "Not needed for any output",
}


def event_title(event: Event) -> str:
    if event.kind == "pull_request":
        return f"pull request #{event.pull_request}"
    if event.kind == "push":
        return f"tag {event.ref_name}" if event.ref.startswith("refs/tags/") else f"push to {event.ref_name}"
    return f"{event.kind} run" + (f" of {event.ref_name}" if event.ref else "")


def commit_title(event: Event) -> str:
    subject = event.commit.message.partition("\n")[0] or "(no message)"
    if event.uncommitted:
        return f"Uncommitted changes on “{subject}”" if event.commit.sha else "Uncommitted files"
    return subject


def run_title(info: RunInfo) -> str:
    return f"run {info.id} ({info.event.repository}, {event_title(info.event)}, {info.workflow})"


def headline(benchmark: Benchmark, partition: str) -> str:
    """What follows the benchmark's name: "takes 11.2 ms on tansy; its slowest layer is conv10 (21.3%)"."""
    if benchmark.status == "skipped":
        return f"did not run on {partition}."
    if benchmark.latency is None or benchmark.status != "ok":
        return f"{'was ' if benchmark.status == 'cancelled' else ''}{STATUS[benchmark.status]} on {partition}."
    sentence = f"takes {units.seconds(benchmark.latency.median)} on {partition}"
    if total := layer_seconds(benchmark):
        slowest = max(benchmark.layers, key=lambda layer: layer.seconds)
        share = units.percent(slowest.seconds / total)
        sentence += f"; its slowest layer is {slowest.id} ({slowest.op}), with {share} of the time"
    return f"{sentence}."


def layer_seconds(benchmark: Benchmark) -> float:
    return sum(layer.seconds for layer in benchmark.layers)


def accounted(benchmark: Benchmark) -> str:
    """How much of the latency the layers explain."""
    if benchmark.latency is None or not benchmark.layers:
        return ""
    total = layer_seconds(benchmark)
    share = total / benchmark.latency.median
    why = ""
    if share > 1.1:
        why = " The profiler's own cost is in their times, and weighs most on short layers."
    elif share < 0.9:
        why = " The rest is the runtime's work between layers, or noise between the sessions."
    return f"The layers add up to {units.seconds(total)}, {units.percent(share)} of the latency.{why}"
