"""The settings in config.yml."""

from runner.errors import InputError, unknown
from runner.results.record import Record

LOCAL = "local"


class Partition(Record, kw_only=True):
    name: str
    kind: str = "local"
    cpus: list[int] | None = None
    python: str | None = None
    sandbox: bool | None = None
    """None: where bubblewrap works."""
    mounts: list[str] = []
    env: dict[str, str] = {}
    peak_tops: float | None = None


class Settings(Record, kw_only=True):
    partitions: dict[str, Partition] = {}
    warnings: list[str] = []

    def partitions_for(self, wanted: list[str]) -> list[str]:
        """The partitions that get a job when a workflow asks for `wanted`."""
        if not self.partitions:
            return [LOCAL]
        return wanted or [LOCAL if LOCAL in self.partitions else next(iter(self.partitions))]

    def partition(self, name: str) -> Partition:
        known = self.partitions or {LOCAL: Partition(name=LOCAL)}
        if name not in known:
            raise InputError(f"{unknown('partition', name, known)} Partitions are set in config.yml.")
        return known[name]
