"""`mode: manual`: reading the measurements that a program wrote."""

import csv
import math
import statistics
from collections import defaultdict
from typing import TextIO

from runner.documents.quantities import scale_of
from runner.errors import DaisyError, one_line
from runner.probe.replies import Reading
from runner.workflow.metrics import units_of, usual_name
from runner.workflow.spec import LATENCY

MARKER = "#### DAISYTUNER Marker ####"
SOURCE = "reported by the program"
MAX_LINES, MAX_NAMES, MAX_LINE_LENGTH = 200_000, 100, 1000
_DURATION = "duration_time"
_WHERE = "$DAISY_CI_RUNTIME_OUTPUT"
_MAX_SECONDS = 1e9


def read_reported(file: TextIO) -> tuple[list[float], dict[str, Reading]]:
    """Return each measurement's seconds, and the median of each other metric. A measurement may lack some."""
    entries: list[tuple[int, str, float]] = []
    units: dict[str, str] = {}
    markers = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), start=1):
        if number > MAX_LINES or len(units) > MAX_NAMES:
            raise DaisyError(f"{_WHERE} has over {MAX_LINES:,} lines or {MAX_NAMES} names. Write fewer.")
        text = line.strip()
        markers += text == MARKER
        if not text or text.startswith("#") or text.replace(" ", "").lower() == "name,unit,value":
            continue
        try:
            name, unit, value = _entry(text)
            if units.setdefault(name, unit) != unit:
                raise ValueError(f'{name} was in "{units[name]}" before. Keep to one unit')
        except (ValueError, csv.Error) as error:
            raise DaisyError(f'{_WHERE}:{number}: "{one_line(text, 80)}": {error}.') from None
        entries.append((markers, name, value))
    if not entries:
        raise DaisyError(
            f'The command wrote no measurement. With "mode: manual" it must append lines such as '
            f'"{_DURATION},ms,12.5" to the file {_WHERE}, and end each measurement with "{MARKER}".'
        )
    values = _by_name(entries, markers > 0)
    if (seconds := values.pop(_DURATION, [])) and not statistics.median(seconds):
        raise DaisyError(f"{_WHERE}: {_DURATION} is 0. Use a finer clock or unit, or give it more work.")
    return seconds, {name: Reading(units[name], statistics.median(each), SOURCE) for name, each in values.items()}


def _by_name(entries: list[tuple[int, str, float]], is_marked: bool) -> dict[str, list[float]]:
    """Group the values by metric. The times within one measurement are added up, and so are its energies."""
    values: dict[str, dict[int, float]] = defaultdict(dict)
    for line, (measurement, name, value) in enumerate(entries):
        at = measurement if is_marked and name in (_DURATION, "energy") else line
        values[name][at] = values[name].get(at, 0) + value
    return {name: list(each.values()) for name, each in values.items()}


def _entry(text: str) -> tuple[str, str, float]:
    fields = [field.strip() for field in next(csv.reader([text]))]
    if len(fields) != 3 or not fields[0]:
        raise ValueError("a line must be name,unit,value, with a point for decimals")
    name, unit = usual_name(one_line(fields[0], 100)), one_line(fields[1], 30)
    try:
        value = float(fields[2])
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("the value must be a finite number")
    if fields[0] == _DURATION:
        scale = scale_of(unit, "s")
        if scale is None or not 0 <= value * scale <= _MAX_SECONDS:
            raise ValueError("it must be a time, in s, ms, us or ns")
        return _DURATION, "s", value * scale
    if usual := units_of(["energy"], model=False).get(name):  # It takes the place of ours, limits and all.
        if not (scale := scale_of(unit, usual)):
            raise ValueError(f"{name} must be in a unit such as {usual}. Or give it another name")
        return name, usual, value * scale
    return fields[0] if name == LATENCY else name, unit, value
