"""Setting work against time, and against the partition's peak."""

from runner.results.benchmark import Benchmark, Peak, Utilisation
from runner.results.model import CPU, Layer


def add_utilisation(result: Benchmark, peak: Peak | None) -> None:
    accelerated = any(layer.provider != CPU for layer in result.layers)
    for layer in result.layers:
        # Beside an accelerator, the peak is the accelerator's, and says nothing of the layers left on the CPU.
        _rate(layer, None if accelerated and layer.provider == CPU else peak)
    if not (result.model and result.model.macs and result.latency):
        return
    latency = result.latency.median
    share = sum(2 * (layer.macs or 0) / peak.ops_for(layer) for layer in result.layers) / latency if peak else None
    result.utilisation = Utilisation(ops_per_second=2 * result.model.macs / latency, share=share, peak=peak)


def least_seconds(layer: Layer, peak: Peak) -> float:
    """The roofline: the layer can be no faster than its arithmetic or its memory traffic allows."""
    moving = (layer.bytes or 0) / peak.bytes_per_second if peak.bytes_per_second else 0.0
    return max((layer.work or 0) / peak.ops_for(layer), moving)


def _rate(layer: Layer, peak: Peak | None) -> None:
    if layer.work and layer.seconds:
        layer.ops_per_second = layer.work / layer.seconds
        layer.utilisation = layer.ops_per_second / peak.ops_for(layer) if peak else None
    if peak and peak.bytes_per_second and layer.bytes and layer.work is not None:
        layer.bound = "memory" if least_seconds(layer, peak) > layer.work / peak.ops_for(layer) else "compute"
