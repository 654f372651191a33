"""The machine's sensors of energy and power. `top` is where /sys is found."""

import contextlib
import glob
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .machine import read
from .nvml import energy_counters

Read = Callable[[], float | None]

# The rails that feed a whole Jetson module.
_WHOLE_BOARD = re.compile(r"VDD_IN|POM_5V_IN")
_WHOLE_MACHINE = ("power_meter", "ina219", "ina226", "ina260")
NO_SENSOR = (
    'there is no RAPL or hwmon sensor to read. Give the partition a "power_sensor", or its "watts" for an estimate'
)
CLOSED = 'only root may read RAPL. Make /sys/class/powercap/*/energy_uj readable, or give the partition its "watts"'


@dataclass(frozen=True)
class Channel:
    read: Read
    """A function that gives the joules so far or, if `is_power`, the watts."""
    is_power: bool = False
    wraps_at: float = 0.0


class Sensor:
    """Adds up the joules of some channels, from each `start` to its `stop`."""

    def __init__(self, source: str, channels: list[Channel], min_seconds: float = 0.25) -> None:
        """A reading over less than `min_seconds` shows the sensor's own updates more than the work."""
        self.source, self.min_seconds, self._channels = source, min_seconds, channels
        self.joules: float | None = 0.0
        # An energy counter is polled too, so that it never wraps around twice between readings.
        self._interval = 0.02 if any(channel.is_power for channel in channels) else 2.0

    def start(self) -> None:
        self._last, self._since = [channel.read() for channel in self._channels], time.perf_counter()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._stopped.wait(self._interval):
            self._step()
        self._step()

    def _step(self) -> None:
        now, values = time.perf_counter(), [channel.read() for channel in self._channels]
        for channel, before, after in zip(self._channels, self._last, values, strict=True):
            if before is None or after is None or self.joules is None:
                self.joules = None
            elif channel.is_power:
                self.joules += (before + after) / 2 * (now - self._since)
            elif after >= before or channel.wraps_at:
                self.joules += after - before + channel.wraps_at * (after < before)
            else:
                self.joules = None
        self._last, self._since = values, now


def main_sensor(named: str | None, top: str = "") -> Sensor | str:
    """Return the machine's energy sensor, or else the reason why there is none."""
    if named:
        channel = _of_hwmon(next(iter(sorted(glob.glob(named))), named))
        return Sensor(f"the sensor {named}", [channel]) if channel else f"the power_sensor {named} cannot be read"
    zones = glob.glob(f"{top}/sys/class/powercap/intel-rapl:*")
    packages = [zone for zone in sorted(zones) if read(f"{zone}/name").startswith("package")]
    channels = [
        Channel(_scaled(f"{zone}/energy_uj", 1e-6), wraps_at=_scaled(f"{zone}/max_energy_range_uj", 1e-6)() or 0)
        for zone in packages
    ]
    if channels and all(channel.read() is not None for channel in channels):
        return Sensor("RAPL, whole CPU packages", channels, min_seconds=0.01)
    found = [(name, channel) for name, path in _whole_supplies(top) if (channel := _of_hwmon(path))]
    if len(found) == 1:  # Several may overlap, or be parts.
        return Sensor(f"hwmon {found[0][0]}, whole board", [found[0][1]])
    return CLOSED if packages else NO_SENSOR


def gpu_sensor() -> Sensor | None:
    counters = energy_counters()
    return Sensor("NVML, whole devices", list(map(Channel, counters))) if counters else None


def _whole_supplies(top: str) -> list[tuple[str, str]]:
    found = []
    for folder in sorted(glob.glob(f"{top}/sys/class/hwmon/hwmon*")):
        if (name := read(f"{folder}/name").strip()) in _WHOLE_MACHINE:
            kind = "input" if os.path.exists(f"{folder}/power1_input") else "average"
            found.append((name, f"{folder}/power1_{kind}"))
        for label in glob.glob(f"{folder}/in*_label"):
            if rail := _WHOLE_BOARD.fullmatch(read(label).strip()):
                found.append((rail[0], f"{folder}/curr{os.path.basename(label)[2:-6]}_input"))
    return found


def _of_hwmon(path: str) -> Channel | None:
    """Open an hwmon file by its name: energyN is in µJ, powerN in µW, and currN in mA with inN in mV."""
    folder, name = os.path.split(path)
    channel = Channel(_scaled(path, 1e-6), is_power=not name.startswith("energy"))
    if name.startswith("curr"):
        amperes, volts = _scaled(path, 1e-3), _scaled(f"{folder}/in{name[4:]}", 1e-3)
        channel = Channel(lambda: None if (i := amperes()) is None or (v := volts()) is None else i * v, is_power=True)
    return None if channel.read() is None else channel


def _scaled(path: str, scale: float) -> Read:
    def value() -> float | None:
        with contextlib.suppress(ValueError):
            return int(read(path)) * scale
        return None

    return value
