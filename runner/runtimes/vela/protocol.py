"""The call that Vela adds to the analysis process."""

from typing import ClassVar, Protocol

from runner.models.protocol import TfliteCalls
from runner.results.model import Layer
from runner.results.record import Record


class Estimate(Record):
    version: str
    hertz: float
    cycles: int
    flash: int
    ram: int
    layers: list[Layer]


class VelaCalls(TfliteCalls, Protocol):
    served_by: ClassVar[str] = "runner.runtimes.vela.analysis:VelaAnalysis"

    def estimate(self, options: dict[str, str]) -> Estimate: ...
