"""A board on a serial port of the runner's machine."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from runner.config.boards import Description
from runner.config.settings import Partition
from runner.deadline import POLL_SECONDS, Deadline
from runner.errors import DaisyError, InputError, UnreachableError, listed
from runner.partitions.running import how_it_ended, quoted

FLASH_SECONDS, APPEAR_SECONDS = 180, 5
_DEBUG_PROBES = (0x0483, 0x0D28, 0x1366, 0x1FC9, 0x2E8A)
"""The USB vendors of ST-Link, DAPLink, J-Link, MCU-Link and Raspberry Pi's probe."""
_PASSED_ON = re.compile(r"PATH|HOME|USER|LOGNAME|TMPDIR|LANG|LC_\w+|(DY)?LD_LIBRARY_PATH|(PYTHON|PYOCD_|XDG_)\w+")


class SerialBoard:
    patience = 0.0

    def __init__(self, partition: Partition, board: Description, firmware: Path, deadline: Deadline) -> None:
        import serial
        from serial.tools import list_ports

        _flash(partition, board, firmware, deadline)
        until = time.monotonic() + APPEAR_SECONDS
        while True:  # A port may be gone for a moment after a reset.
            try:
                name = partition.serial if partition.serial not in (None, "auto") else None
                self._name = name or find_port(list_ports.comports(), partition.debug_probe)
                waits = {"timeout": POLL_SECONDS, "write_timeout": partition.link_timeout}
                self._port = serial.Serial(self._name, board.uart.baud, exclusive=True, **waits)
                return
            except (OSError, UnreachableError) as error:
                if time.monotonic() > until:
                    raise UnreachableError(f"The serial port of {partition.name} cannot be opened: {error}") from None
                time.sleep(POLL_SECONDS)

    def send(self, line: bytes) -> None:
        try:
            for at in range(0, len(line), 1024):
                self._port.write(line[at : at + 1024])
        except OSError as error:
            raise self._lost(error) from None

    def receive(self) -> bytes:
        try:
            return bytes(self._port.read(max(1, self._port.in_waiting)))
        except OSError as error:
            raise self._lost(error) from None

    def close(self) -> None:
        self._port.close()

    def _lost(self, error: OSError) -> DaisyError:
        return UnreachableError(f"The serial port {self._name} stopped working ({error}). Check its cable.")


def find_port(ports: Iterable[Any], debug_probe: str | None) -> str:
    """Find the board's serial port. Only a debug probe's port is chosen, so no other device is written to."""
    found = sorted(
        x.device for x in ports if (x.serial_number == debug_probe if debug_probe else x.vid in _DEBUG_PROBES)
    )
    if len(found) > 1:
        raise InputError(f'Several boards are plugged in: {listed(found)}. Give the partition its "serial" port.')
    if not found:
        raise UnreachableError('no debug probe with a serial port is plugged in. Check the cable, or set "serial".')
    return str(found[0])


def _flash_environment(partition: Partition) -> dict[str, str]:
    """Return the flash tool's variables. It reads untrusted firmware, so it gets only the usual and the named ones."""
    named = re.findall(r"\$\{?(\w+)", partition.flash or "")
    env = {name: value for name, value in os.environ.items() if name in named or _PASSED_ON.fullmatch(name)}
    return env | {name: os.path.expandvars(value) for name, value in partition.env.items()}


def _flash(partition: Partition, board: Description, firmware: Path, deadline: Deadline) -> None:
    if partition.flash:
        argv = ["/bin/sh", "-ec", partition.flash]
    elif board.pyocd:
        probe = ["--uid", partition.debug_probe] if partition.debug_probe else []
        argv = [sys.executable, "-Pm", "pyocd", "load", "--no-wait", "--target", board.pyocd, *probe, str(firmware)]
    else:
        raise InputError(f'Partition {partition.name} needs a "flash" command: its board names no target of pyOCD.')
    deadline = deadline.within(FLASH_SECONDS, f"Flashing {partition.name} took over {FLASH_SECONDS} s.")
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as empty:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        env = _flash_environment(partition) | {"FIRMWARE": str(firmware)}
        with subprocess.Popen(argv, cwd=empty, env=env, start_new_session=True, **streams) as process:
            try:
                while process.poll() is None:
                    deadline.check()
                    time.sleep(POLL_SECONDS)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            log.seek(max(0, log.tell() - 4000))
            output = quoted(log.read().decode(errors="replace"))
            raise UnreachableError(f"Flashing {partition.name} {how_it_ended(process.returncode)}.{output}")
