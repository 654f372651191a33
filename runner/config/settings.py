"""The settings in config.yml."""

import msgspec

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


class Web(Record, kw_only=True):
    url: str | None = None
    """Where people reach the site."""
    public: bool | None = None
    """Whether reading it needs no token. None: only on loopback."""
    max_upload_gb: float = 20


class Publishing(Record, kw_only=True):
    to: str
    """A folder or, with `branch`, a watched repository's name or a remote's URL."""
    branch: str | None = None
    logs: bool = False
    models: bool = False
    only: list[str] = []


class Retention(Record, kw_only=True):
    days: float = 90
    history_days: float | None = None


class Settings(Record, kw_only=True):
    partitions: dict[str, Partition] = {}
    site: Web = msgspec.field(default_factory=Web)
    publish: Publishing | None = None
    notify_url: str | None = None
    """As written: it is a secret, so it may be a reference to a variable."""
    retention: Retention = msgspec.field(default_factory=Retention)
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
