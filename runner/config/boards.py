"""Descriptions of microcontroller boards."""

import shlex
from pathlib import Path
from typing import Any, Literal

import msgspec

from runner.config.settings import Partition
from runner.documents.problems import errors_in
from runner.documents.quantities import quantity
from runner.errors import InputError, unknown
from runner.resources import resource_folder
from runner.results.record import Record
from runner.results.run import Hardware


class Memory(Record):
    address: int
    size: int


class Uart(Record, kw_only=True):
    kind: str
    address: int = 0
    clock_mhz: float | None = None
    baud: int = 115200


class Counter(Record):
    address: int
    counts: Literal["cycles", "instructions"]


class Description(Record, kw_only=True):
    name: str
    core: str
    flags: str = ""
    flash: Memory
    ram: Memory
    clock_mhz: float
    watts: float | None = None
    caches: bool = False
    uart: Uart
    counter: Counter
    qemu: str | None = None
    pyocd: str | None = None
    setup: str = ""
    code: str = ""

    @property
    def is_emulated(self) -> bool:
        return self.counter.counts == "instructions"

    @property
    def hardware(self) -> Hardware:
        cpu = f"{self.core.title()} on {self.name}" + ", emulated" * self.is_emulated
        return Hardware(cpu=cpu, architecture="arm", cores=1, memory=self.ram.size, system="bare metal")


def board_of(partition: Partition) -> Description:
    from runner.documents.checking import check_document
    from runner.documents.reading import read_document

    shipped = {file.stem: file for file in (resource_folder("templates") / "firmware/boards").iterdir()}
    name = partition.board or ""
    file = shipped.get(name.lower()) or Path(name).expanduser()
    if not file.is_file():
        what = unknown("board", name, shipped)
        raise InputError(f"config.yml: partitions.{partition.name}: {what} Or give the full path of a description.")
    document = read_document(file.read_bytes())
    if document.valid:
        check_document(document, "board")
    keys: dict[str, Any] = document.value if document.valid else {}
    with document.checking():
        for key, section in keys.items():
            if isinstance(section, dict) and "address" in section:
                section["address"] = int(section["address"], 16)
            if key in ("flash", "ram"):
                section["size"] = int(quantity(document, (key, "size"), section["size"], "B") or 0)
        try:
            shlex.split(keys.get("flags", ""))
        except ValueError as error:
            document.report(("flags",), f"{error}. Write them as for a shell.")
    if errors := errors_in(document.problems, str(file)):
        raise InputError(errors)
    board = msgspec.convert(keys | {"name": file.stem}, Description)
    if bool(board.qemu) != board.is_emulated:
        raise InputError(f'{file}: a counter counts instructions in QEMU, and cycles without. Change it, or "qemu".')
    return board
