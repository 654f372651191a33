"""`kind: local`: this machine, inside bubblewrap where that works."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.errors import DaisyError, InputError
from runner.files import copy_file, names_below
from runner.partitions import sandbox
from runner.partitions.paths import host_path
from runner.partitions.process import LocalProcess, check_cpus
from runner.partitions.step_python import interpreter_folders, make_step_python, own_folders
from runner.partitions.workspace import CACHE, CHECKOUT, DATA, DataFile, Process, WorkspaceRequest
from runner.probe.machine import describe
from runner.results.run import Hardware

SCRATCH = "/daisy"
# Large stored files are mounted one by one instead of copied. Hard links would be cheaper still, but onnx
# refuses external data that has more than one.
MOUNT_FROM_BYTES = 4_000_000
MOST_MOUNTS = 200


class LocalWorkspace:
    env: Mapping[str, str]

    def __init__(self, request: WorkspaceRequest) -> None:
        partition = request.partition
        if partition.cpus:
            check_cpus(partition.cpus, partition.name)
        self._cpus = partition.cpus
        self._processes: list[LocalProcess] = []
        self.hardware = Hardware(**describe(), cpus=partition.cpus)

        obstacle = 'the partition has "sandbox: false"' if partition.sandbox is False else sandbox.why_unavailable()
        if obstacle and partition.sandbox:
            raise DaisyError(f"Partition {partition.name} needs a sandbox, but {obstacle}. {sandbox.INSTALL}.")
        self.isolates = obstacle is None and not request.as_the_user
        self.notes = [f"The steps were not isolated from this machine: {obstacle}."] if obstacle else []

        scratch, data = request.folder / "scratch", request.folder / "data"
        for folder in (scratch / "home", scratch / "tmp", data):
            folder.mkdir(parents=True)
        places = (request.checkout, data, scratch)
        names = (CHECKOUT, DATA, SCRATCH) if self.isolates else [str(place) for place in places]
        self.checkout, self.data, self.scratch = names
        self.cache = CACHE if self.isolates else str(request.cache)
        mounted = self._fill_data(data, request.data)
        self._roots = dict(zip(names, places, strict=True)) | mounted

        if partition.python is None:
            make_step_python(scratch / "python")
        named = partition.python and (shutil.which(partition.python) or partition.python)
        self.python = named or f"{self.scratch}/python/bin/python"
        self._shared = [*partition.mounts, *(interpreter_folders(named) if named else own_folders())]
        env = dict(os.environ) if request.as_the_user else self._clean_env()
        self.env = env | {name: os.path.expandvars(value) for name, value in partition.env.items()}
        writable = {CHECKOUT: request.checkout, CACHE: request.cache, SCRATCH: scratch, "/tmp": scratch / "tmp"}
        self._sandbox = sandbox.command_line(self._shared, writable, {DATA: data} | mounted, request.hidden)

    def spawn(self, argv: Sequence[str], *, env: Mapping[str, str], cwd: str) -> Process:
        folder = host_path(cwd, self._roots)
        if not folder.is_dir():
            name = os.path.relpath(cwd, self.checkout)
            raise InputError(f'cwd: there is no folder "{name}" in the checkout. Commit it, or make it in "build".')
        if any("\0" in name + value for name, value in env.items()):
            raise InputError("env: a variable holds a NUL character. Remove it.")
        if self.isolates:
            # The variables are set inside: on bubblewrap itself, a workflow's LD_PRELOAD would run on the host.
            # They are read from a file, since every user of the machine can see a command line.
            with tempfile.TemporaryFile(buffering=0) as file:
                file.write(b"".join(os.fsencode(f"--setenv\0{name}\0{value}\0") for name, value in env.items()))
                file.seek(0)
                inside = ["--args", str(file.fileno()), "--chdir", cwd, "--", *argv]
                process = LocalProcess([*self._sandbox, *inside], {}, "/", self._cpus, file.fileno())
        else:
            process = LocalProcess(argv, env, str(folder), self._cpus)
        self._processes = [*(other for other in self._processes if other.wait(0) is None), process]
        return process

    def put(self, source: Path, destination: str) -> None:
        copy_file(source, host_path(destination, self._roots))

    def get(self, source: str, destination: Path) -> None:
        found = host_path(source, self._roots)
        if not found.is_file():
            raise FileNotFoundError(source)
        copy_file(found, destination)

    def files(self, folder: str) -> list[str] | None:
        return names_below(host_path(folder, self._roots))

    def close(self) -> None:
        for process in self._processes:
            process.end()

    def _fill_data(self, folder: Path, files: Mapping[str, DataFile]) -> dict[str, Path]:
        """Copy the stored files into `folder`; those to be mounted over a placeholder are returned."""
        sizes = {name: f.on_host.stat().st_size for name, f in files.items() if self.isolates and not f.executable}
        largest = sorted(sizes, key=lambda name: -sizes[name])[:MOST_MOUNTS]
        mounted = {name for name in largest if sizes[name] >= MOUNT_FROM_BYTES}
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch(0o755 if file.executable else 0o644)
            if name not in mounted:
                shutil.copyfile(file.on_host, folder / name)
        return {f"{DATA}/{name}": files[name].on_host.resolve() for name in mounted}

    def _clean_env(self) -> dict[str, str]:
        own_bin = f"{sys.prefix}/bin" if sys.prefix != sys.base_prefix else None
        folders = [
            folder
            for folder in os.get_exec_path()
            if os.path.isabs(folder)
            and folder != own_bin
            and (not self.isolates or sandbox.is_visible(folder, self._shared))
        ]
        first = [os.path.dirname(self.python)] if os.path.isabs(self.python) else []
        return {
            "PATH": os.pathsep.join(dict.fromkeys([*first, *folders, "/usr/bin", "/bin"])),
            "HOME": f"{self.scratch}/home",
            "TMPDIR": "/tmp" if self.isolates else f"{self.scratch}/tmp",
            "LANG": "C.UTF-8",
        }
