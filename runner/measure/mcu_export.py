"""From an ONNX model to firmware: with Aidge or, where that cannot do it, with emx-onnx-cgen."""

import contextlib

import msgspec

from runner.config.boards import Description
from runner.errors import DaisyError, InputError
from runner.measure.firmware import Firmware, NotCompiledError, build
from runner.measure.onnx_model import OnnxModel
from runner.measure.quantization import left_to
from runner.models.firmware.exchange import AIDGE, Choices, Export
from runner.results.benchmark import Benchmark
from runner.results.correctness import Quantization


class McuModel(OnnxModel):
    analysis = "runner.models.firmware.analysis:FirmwareAnalysis"

    def export(self, choices: Choices, board: Description, result: Benchmark) -> tuple[Export, Firmware]:
        self.read(result)
        if (
            "cmsis" in choices.libs
            and result.model
            and any(len(x.fed_by) > 1 for x in result.model.nodes if x.op == "Add")
        ):
            raise InputError('options.libs: with "cmsis", Aidge turns a residual Add into zeros. Use "arm".')
        reasons = []
        for generator in choices.generators:
            self.side.progress(f"{result.name}: generating code with {generator}")
            try:
                export = self._with_aidge(choices, result) if generator == AIDGE else self._with_emx(result)
            except DaisyError as error:
                if type(error) is not DaisyError:
                    raise
                reasons.append(f"{generator} cannot export it: {str(error).rstrip('.')}.")
                continue
            try:
                firmware = self._build(export, board)
            except NotCompiledError as error:
                reasons.append(f"{generator} cannot export it: {error}.")
                continue
            result.notes = list(dict.fromkeys(result.notes))
            result.notes += [f"{reason} So {generator} did, whose plain C is usually slower." for reason in reasons]
            return export, firmware
        raise DaisyError(f"{self.path}: {' '.join(reasons)}")

    def _with_aidge(self, choices: Choices, result: Benchmark) -> Export:
        how, data = self.spec.quantize, None
        if how:
            data = self.calibration(how, result)
            result.quantization = Quantization(
                options={"type": "int8", "calibration": data.digest, "samples": str(how.samples)}
            )
        calibration = data and (data.path, data.files, data.samples)
        export = self.analyst.call("export_with_aidge", Export, choices=choices, calibration=calibration)
        result.notes += left_to("Aidge", how) if how else []
        result.options = {"libs": ", ".join(choices.libs), "heuristic": choices.heuristic, "layout": choices.layout}
        return export

    def _with_emx(self, result: Benchmark) -> Export:
        """Quantized alike whatever the machine that builds."""
        result.options = {}
        if how := self.spec.quantize:
            fixed = {"reduce_range": bool(how.reduce_range), "activations": how.activations or "int8"}
            if result.model and any(node.op == "MatMul" for node in result.model.nodes):
                fixed["per_channel"] = False  # It has no such QLinearMatMul.
            self.quantize(msgspec.structs.replace(how, **fixed), result)
        return self.analyst.call("export_with_emx", Export)

    def _build(self, export: Export, board: Description) -> Firmware:
        side, uses_cmsis = self.side, any(step.lib == "cmsis" for step in export.steps)
        side.progress(f"{self.spec.name}: compiling the firmware")
        with side.open_builder() if side.open_builder else contextlib.nullcontext(side) as builder:
            cmsis = builder.locate(self.options["cmsis_nn"], self.spec.cwd) if uses_cmsis else None
            return build(export, self.folder / "export/code", board, builder, cmsis)
