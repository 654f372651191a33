"""A TFLite model on the runner."""

import msgspec

from runner.errors import InputError, require_extra
from runner.measure.hosted_model import HostedModel
from runner.measure.side import Side
from runner.models.exchange import Explanation
from runner.results.benchmark import Benchmark
from runner.workflow.spec import BenchmarkSpec


class TfliteModel(HostedModel):
    analysis = "runner.models.tflite.analysis:TfliteAnalysis"

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        require_extra("tflite", "ai_edge_litert", f"{path}: a TFLite model")
        super().__init__(path, spec, side)

    def prepare(self, result: Benchmark) -> None:
        """Its layers are in `result` from here on, whether or not it can run."""
        self.read(result)
        explanation = self.analyst.call("explain", Explanation)
        result.model, result.layers = msgspec.structs.replace(explanation.model, **self.origin), explanation.layers

    def refuse_quantizing(self) -> None:
        if self.spec.quantize:
            raise InputError('"quantize" is for ONNX models. Quantize a TFLite model as you convert it.')
