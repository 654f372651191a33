"""A benchmark's results along a branch."""

import hashlib
import math
import re

from runner.results.benchmark import Benchmark
from runner.results.comparison import Creep, Verdict
from runner.results.record import Record, to_json
from runner.results.run import Hardware, JobResult

_HEADS = "refs/heads/"


class Series(Record, kw_only=True):
    repository: str
    branch: str
    workflow: str
    partition: str
    benchmark: str

    @property
    def name(self) -> str:
        """Safe as a file name, and unique."""
        words = re.sub(r"[^a-z0-9]+", "-", f"{self.branch[:20]} {self.benchmark[:30]}".lower()).strip("-")
        key = (self.repository, self.branch, self.workflow, self.partition, self.benchmark)
        return f"{words}-{hashlib.sha256(to_json(key)).hexdigest()[:12]}".lstrip("-")


class Point(Record, kw_only=True):
    sha: str
    depth: int
    subject: str = ""
    seconds: float
    estimated: bool = False
    base_sha: str | None = None
    base_depth: int = 0
    verdict: Verdict | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    error: float | None = None
    """The standard error of the ratio's logarithm."""
    threshold: float | None = None
    setting: dict[str, str] = {}
    """Hardware, runtime, options and data; a change in any is marked."""
    layers: dict[str, float] = {}
    metrics: dict[str, tuple[float, str]] = {}
    """Each with its unit."""
    creep: Creep | None = None
    tripped: list[str] = []
    """The limits and metrics whose gates tripped."""


def series_of(job: JobResult, benchmark: Benchmark) -> Series | None:
    """Only a watched branch's runs and backfills count: somebody's own try may have had other data."""
    if job.run is None or benchmark.status != "ok" or benchmark.latency is None or benchmark.latency.median <= 0:
        return None
    event = job.run.event
    if not benchmark.has_times or not (
        event.ref.startswith(_HEADS) and (event.is_watched or event.purpose == "backfill")
    ):
        return None
    place = {"repository": event.repository, "branch": event.ref_name, "workflow": job.run.workflow}
    return Series(**place, partition=job.partition, benchmark=benchmark.name)


def entry_of(job: JobResult, benchmark: Benchmark) -> tuple[Series, Point] | None:
    series = series_of(job, benchmark)
    if series is None or job.run is None or benchmark.latency is None:
        return None
    commit = job.run.event.commit
    point = Point(
        sha=commit.sha,
        depth=commit.depth,
        subject=commit.message.partition("\n")[0][:100],
        seconds=benchmark.latency.median,
        estimated=benchmark.is_estimated,
        setting=_setting(job, benchmark),
        layers={layer.id: float(f"{layer.time:.3g}") for layer in benchmark.layers if layer.seconds is not None},
        metrics={name: (float(f"{each.median:.6g}"), each.unit) for name, each in benchmark.metrics.items()},
        creep=benchmark.creep,
        tripped=[gate.metric or gate.name for gate in benchmark.gates if gate.tripped and gate.name != "slowdown"],
    )
    if job.base and (comparison := benchmark.comparison):
        point.base_sha, point.base_depth = job.base.commit.sha, job.base.commit.depth
        point.verdict, point.ratio, point.interval = comparison.verdict, comparison.ratio, comparison.interval
        point.error, point.threshold = 0.0 if comparison.identical else comparison.standard_error, comparison.threshold
    return series, point


def _setting(job: JobResult, benchmark: Benchmark) -> dict[str, str]:
    """A model's data is the stored files that it read; a command may have read any."""
    hardware, model = job.hardware, benchmark.model
    read = {file.sha256 for file in (*model.files, *model.input_files)} if model else None
    data = sorted(file.sha256 for file in job.data if read is None or file.sha256 in read)
    software = hardware and (hardware.system, hardware.image, [gpu.driver for gpu in hardware.gpus])
    estimated = sorted(name for name, each in benchmark.metrics.items() if each.estimated and each.unit == "J")
    parts = {
        "hardware": hardware and _what_it_is(hardware),
        "runtime": (software, sorted(benchmark.versions.items()), benchmark.providers),
        "options": (benchmark.threads, benchmark.mode, sorted(benchmark.settings.items()), estimated),
        "data": (data, model and model.revision),
    }
    return {name: hashlib.sha256(to_json(part)).hexdigest()[:12] for name, part in parts.items()}


def _what_it_is(hardware: Hardware) -> object:
    """Memory counts as the size that was sold, such as 6 or 8 GiB: what a kernel keeps of it varies."""
    power = 2 ** math.ceil(math.log2(hardware.memory or 1))
    memory = power if (hardware.memory or 0) > 0.75 * power else 0.75 * power
    cpu = hardware.cpu, hardware.architecture, hardware.features, hardware.cores, hardware.cpus, hardware.governor
    return cpu, memory, [gpu.name for gpu in hardware.gpus]
