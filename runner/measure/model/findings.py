"""The few things about a model that are worth fixing first, each with the measured time at stake."""

from runner.measure.roofline import roofline_seconds
from runner.results.benchmark import Benchmark, Finding, FindingKind
from runner.results.model import CPU, DEQUANTIZING, QUANTIZING, Layer

REAL_SHARE = 0.03
HEAVY_SHARE = 0.02
FAR_BELOW = 1 / 3
# The profiler counts whole microseconds and adds a few of its own to each kernel.
RESOLVED_SECONDS = 10e-6
MAX_FINDINGS = 4

_CONVERSIONS: dict[FindingKind, tuple[str, ...]] = {
    "layout": ("Reorder", "ReorderInput", "ReorderOutput", "Transpose", "TRANSPOSE"),
    "cast": ("Cast", "CAST"),
    "quantise": (*QUANTIZING, *DEQUANTIZING),
    "copy": ("MemcpyFromHost", "MemcpyToHost"),
}


def find(result: Benchmark, *, on_cpu: bool) -> list[Finding]:
    layers, total = [layer for layer in result.layers if layer.seconds is not None], result.whole_seconds
    stakes: dict[FindingKind, dict[str, float]] = {
        kind: {layer.id: layer.time for layer in layers if layer.op in ops} for kind, ops in _CONVERSIONS.items()
    }
    if not on_cpu:
        stakes["fallback"] = {x.id: x.time for x in layers if x.provider == CPU and x.origin != "inserted"}
    if result.utilisation and (peak := result.utilisation.peak) and peak.bytes_per_second:
        gaps = ((layer, roofline_seconds(layer, peak)) for layer in _heavy(layers, total))
        stakes["below_roofline"] = {x.id: x.time - floor for x, floor in gaps if floor < FAR_BELOW * x.time}
    stakes["too_short"] = {layer.id: layer.time for layer in layers if _is_too_short(layer)}
    findings = [
        Finding(kind=kind, seconds=sum(stake.values()), layers=sorted(stake, key=lambda name: -stake[name]))
        for kind, stake in stakes.items()
        if stake and (kind == "fallback" or sum(stake.values()) >= REAL_SHARE * total)
    ]
    return sorted(findings, key=lambda finding: -finding.seconds)[:MAX_FINDINGS]


def _heavy(layers: list[Layer], total: float) -> list[Layer]:
    """Return the slow layers that do MACs. The peak is for multiply-adds, so other operations never reach it."""
    judged = (layer for layer in layers if layer.macs and layer.bound and not _is_too_short(layer))
    return [layer for layer in judged if layer.time >= HEAVY_SHARE * total]


def _is_too_short(layer: Layer) -> bool:
    return layer.time < RESOLVED_SECONDS * layer.calls
