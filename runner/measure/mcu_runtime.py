"""Running an ONNX model as firmware, on a partition of `kind: mcu`."""

import contextlib
import statistics
from pathlib import Path

import msgspec

from runner.config.boards import board_of
from runner.errors import DaisyError, require_extra
from runner.measure import checks
from runner.measure.counted import Counted, CountingRuntime, set_count
from runner.measure.firmware import MIN_STACK, require_fit
from runner.measure.mcu_choices import choices_of
from runner.measure.mcu_export import McuModel
from runner.measure.mcu_layers import layers_of
from runner.measure.runtime import Outputs
from runner.measure.sampler import Reading
from runner.measure.side import Side
from runner.models.exchange import CHECKED_FILE, Explanation
from runner.models.firmware.exchange import AIDGE, EMX
from runner.partitions.boards.board import Board
from runner.partitions.boards.dialogue import LOOPS, Dialogue
from runner.partitions.boards.qemu import COARSE, FINE, Qemu
from runner.partitions.boards.serial_port import SerialBoard
from runner.results.benchmark import Benchmark, Counts
from runner.results.correctness import OutputChange
from runner.workflow.spec import BenchmarkSpec

RUNS_FOR_CYCLES = 5
"""After one that fills the caches."""
UNSTEADY = 0.005
MAX_CYCLES_A_MAC = 20
SMALL_LAYER = 2_000_000


class McuRuntime(CountingRuntime):
    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        require_extra("mcu", "aidge_core", "A microcontroller")
        self._side, self._choices, self._board = side, choices_of(spec), board_of(side.partition)
        self._model = McuModel(path, spec, side)
        self._dialogue: Dialogue | None = None
        self.outputs: Outputs | None = None

    def prepare(self, result: Benchmark) -> None:
        model, board, self._result = self._model, self._board, result
        self._export, self._firmware = export, firmware = model.export(self._choices, board, result)
        explanation = model.analyst.call("explain", Explanation)
        self._layers = layers_of(export, explanation.layers, explanation.model)
        result.model = msgspec.structs.replace(explanation.model, **model.origin)
        result.layers, result.layer_times = [layer for layer, _ in self._layers], "counted"
        result.versions = {export.generator: export.version, "arm-none-eabi-gcc": firmware.compiler}
        require_fit(board, firmware.flash, firmware.ram + MIN_STACK)

    def explain(self, result: Benchmark) -> None:
        board, result.emulated = self._board, self._board.is_emulated
        result.counts = counts = Counts(
            unit=board.counter.counts,
            source="emulator" if board.is_emulated else "board",
            hertz=1e6 * board.clock_mhz,
            target=board.name,
        )
        for layer, steps in self._layers:
            set_count(layer, sum(self._counts[step] for step in steps), counts)

    def check(self, result: Benchmark, *, in_full: bool) -> None:
        """Then the board is free for the other side."""
        if self.outputs:
            checks.check_outputs(self.outputs, in_full=in_full)
        if self._model.spec.labels:
            checks.add_accuracy(self._model, result, self._classes)
        self._hang_up()

    def set_against(self, base: Outputs | None) -> OutputChange | None:
        return checks.output_change(self.outputs, base) if base and self.outputs else None

    def close(self) -> None:
        self._hang_up()
        self._model.close()

    def _count(self) -> Counted:
        side, board, firmware = self._side, self._board, self._firmware
        side.progress(f"{self._result.name}: running on {board.name}")
        self._dialogue = Dialogue(self._open(), firmware.expected, side.partition.link_timeout, side.deadline)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._hang_up)
            self._dialogue.ping()
            feeds = self._encode(self._model.folder / CHECKED_FILE)
            runs = [self._dialogue.run(feed) for feed in feeds]
            timed = runs[:1] if board.is_emulated else [self._dialogue.run(feeds[0]) for _ in range(RUNS_FOR_CYCLES)]
            ready = self._dialogue.ping()
            if firmware.ram + ready.stack_bytes >= board.ram.size - 8:
                raise DaisyError(
                    f"It does not fit {board.name}: its stack needs more than the {ready.stack_bytes:,} bytes left."
                )
            self._validate([outputs for outputs, _ in runs])
            self._keep_counts([ticks for _, ticks in timed], ready.loop_ticks)
            on_failure.pop_all()
        return self._readings(firmware.ram + ready.stack_bytes)

    def _open(self) -> Board:
        side, partition, board, file = self._side, self._side.partition, self._board, self._firmware.file
        if partition.farm:
            from runner.partitions.boards.farm import FarmBoard  # httpx is slow to import.

            return FarmBoard(partition.farm, board.name, file, side.deadline)
        if partition.serial or partition.flash or not board.qemu:
            return SerialBoard(partition, board, file, side.deadline)
        side.workspace.put(file, there := f"{self._model.remote}/firmware.elf")
        is_small = all(max(layer.macs or 0, layer.operations or 0) < SMALL_LAYER for layer, _ in self._layers)
        return Qemu(board.qemu, FINE if is_small else COARSE, there, side.workspace, side.deadline)

    def _validate(self, replies: list[str]) -> None:
        """Some exports are wrong without any error."""
        file, generator = self._model.folder / "outputs.npz", self._export.generator
        if wrong := self._model.analyst.call("keep_outputs", object, replies=replies, file=str(file)):
            remedy = f' Try other "libs", or "runtime: {EMX}".' * (generator == AIDGE)
            raise DaisyError(f"The export by {generator} is wrong: on the board, {wrong}.{remedy}")
        self.outputs = Outputs(file, self._model, self._result)

    def _keep_counts(self, runs: list[list[int]], loop_ticks: int) -> None:
        """An emulator's timer is calibrated by a loop of known length."""
        totals, notes = sorted(map(sum, runs)), self._result.notes
        if not (loop_ticks and totals[0]):
            raise DaisyError(f'The counter of {self._board.name} does not run. Check "counter" in its description.')
        each = float(f"{2 * LOOPS / loop_ticks:.4g}") if self._board.is_emulated else 1
        self._counts = [round(each * statistics.median(ticks)) for ticks in zip(*runs, strict=True)]
        if totals[-1] > (1 + UNSTEADY) * totals[0]:
            notes.append(f"The cycles varied by {totals[-1] / totals[0] - 1:.1%}; a change as small as that is noise.")
        if any((layer.macs or 0) * MAX_CYCLES_A_MAC > each * 2**32 for layer, _ in self._layers):
            notes.append("A layer is so large that the board's 32-bit counter may have wrapped around in it.")

    def _readings(self, ram: int) -> Counted:
        board, count, flash = self._board, sum(self._counts), self._firmware.flash
        seconds, source = count / (1e6 * board.clock_mhz), "QEMU" if board.is_emulated else "the board's counter"
        readings = {
            board.counter.counts: Reading("", count, source, repeats=True),
            "flash": Reading("B", flash, f"the firmware; {flash / board.flash.size:.1%} of the board's", repeats=True),
            "ram": Reading("B", ram, f"with the stack; {ram / board.ram.size:.1%} of the board's", repeats=True),
        }
        if watts := self._side.partition.watts or board.watts:
            readings["energy"] = Reading(
                "J", watts * seconds, f"{watts:g} W for that time", estimated=True, repeats=True
            )
        return seconds, readings

    def _encode(self, feeds: Path) -> list[str]:
        return self._model.analyst.call("encode", list[str], file=str(feeds))

    def _classes(self, feeds: Path) -> list[list[int]]:
        replies = [self._dialogue.run(feed)[0] for feed in self._encode(feeds) if self._dialogue]
        return self._model.analyst.call("classes", list[list[int]], replies=replies)

    def _hang_up(self) -> None:
        if self._dialogue:
            self._dialogue.close()
        self._dialogue = None
