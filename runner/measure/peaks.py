"""What a partition can do at best: configured, or measured once and kept."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from runner.config.settings import Partition
from runner.files import write_file
from runner.results.benchmark import Benchmark, Peak
from runner.results.model import CPU
from runner.results.record import to_json
from runner.results.run import Hardware

# A layer this much faster than the peak shows that the machine was busy while the peak was measured.
OUTRUN = 1.05
LONG_ENOUGH_SECONDS = 200e-6


@dataclass(frozen=True)
class Peaks:
    folder: Path
    partition: Partition
    hardware: Hardware
    trusted: bool
    """Whether what this job measures may be kept for others. A fork's steps could have forged it."""

    def for_benchmark(self, result: Benchmark, calibrate: Callable[[], Peak | None]) -> Peak | None:
        measured = self._measured(result, calibrate)
        if self.partition.peak_tops is None:
            return measured
        ops = self.partition.peak_tops * 1e12
        bandwidth = measured.bytes_per_second if measured else None
        return Peak(source="configured", ops_per_second=ops, int8_ops_per_second=ops, bytes_per_second=bandwidth)

    def _measured(self, result: Benchmark, calibrate: Callable[[], Peak | None]) -> Peak | None:
        identity = (self.partition.name, self.hardware, result.threads, result.providers or [CPU], result.versions)
        file = self.folder / f"{hashlib.sha256(to_json(identity)).hexdigest()[:24]}.json"
        kept = None
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            kept = msgspec.json.decode(file.read_bytes(), type=Peak)
        peak = kept or calibrate()
        if peak and _is_outrun(peak, result) and (again := calibrate()):
            peak = _higher(peak, again)
        if peak and peak != kept and self.trusted:
            write_file(file, to_json(peak))
        return peak


def _higher(one: Peak, other: Peak) -> Peak:
    return Peak(
        source=one.source,
        ops_per_second=max(one.ops_per_second, other.ops_per_second),
        int8_ops_per_second=max(one.int8_ops_per_second, other.int8_ops_per_second),
        bytes_per_second=max(one.bytes_per_second or 0, other.bytes_per_second or 0) or None,
    )


def _is_outrun(peak: Peak, result: Benchmark) -> bool:
    return any(
        2 * layer.macs / layer.time > OUTRUN * peak.ops_for(layer)
        for layer in result.layers
        if layer.macs and layer.time > LONG_ENOUGH_SECONDS
    )
