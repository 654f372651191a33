"""The kinds of partition."""

from collections.abc import Callable

from runner.errors import InputError, unknown
from runner.partitions.local import LocalWorkspace
from runner.partitions.workspace import Workspace, WorkspaceRequest

KINDS: dict[str, Callable[[WorkspaceRequest], Workspace]] = {
    "local": LocalWorkspace,
}


def open_workspace(request: WorkspaceRequest) -> Workspace:
    partition = request.partition
    if partition.kind not in KINDS:
        raise InputError(f"config.yml: partitions.{partition.name}: {unknown('kind', partition.kind, KINDS)}")
    return KINDS[partition.kind](request)
