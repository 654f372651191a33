"""An ONNX model's way into the workspace: fetched, prepared, perhaps quantized or compiled, and sent back."""

import contextlib
from pathlib import Path, PurePosixPath
from types import NoneType

from runner import __version__
from runner.measure import quantization
from runner.measure.compiling import COMPILERS, Calibration
from runner.measure.hosted_model import HostedModel
from runner.models.exchange import MODEL_FILE, QUANTIZED_FILE
from runner.results.benchmark import Benchmark
from runner.results.correctness import Quantization
from runner.results.model import StoredFile
from runner.workflow.spec import Quantize


class OnnxModel(HostedModel):
    analysis = "runner.models.analysis:Analysis"

    def prepare(self, result: Benchmark) -> None:
        spec, side_files = self.spec, self.read(result)
        files = {MODEL_FILE: self.folder / MODEL_FILE, **{name: self.folder / "side" / name for name in side_files}}
        if spec.providers and spec.providers[0] in COMPILERS:
            files = {MODEL_FILE: self.compile(COMPILERS[spec.providers[0]], result)}
        elif spec.quantize:
            files = {MODEL_FILE: self.quantize(spec.quantize, result)}
        self.send(files)

    def quantize(self, asked: Quantize, result: Benchmark) -> Path:
        spec, folder = self.spec, self.folder / "quantized"
        how, symmetric = quantization.for_partition(asked, self.side.workspace.hardware, spec.providers)
        data = self.calibration(how, result) if how.type == "int8" else Calibration(None, {}, 0, "")
        options = quantization.as_text(how, symmetric, data.digest)

        def make() -> None:
            self.side.progress(f"{spec.name}: quantizing")
            arguments = {"calibration": data.path, "files": data.files, "folder": str(folder)}
            self.analyst.call("quantize", NoneType, how=how, symmetric=symmetric, **arguments)

        tools = __version__, *map(_version, ("onnx", "onnxruntime"))
        key = [file.sha256 for file in self._files], options, spec.shapes, tools
        files = self.side.made.get(key, folder, make, keep=self.side.trusted)
        made = {file.path: file for file in files}[QUANTIZED_FILE]
        self.analyst.call("measure_instead", NoneType, folder=str(folder))
        name = f"{PurePosixPath(self.path).stem}.{how.type}.onnx"
        result.quantization = Quantization(options=options, file=StoredFile(name, made.sha256, made.size))
        return folder / QUANTIZED_FILE


def _version(package: str) -> str:
    """A build for an accelerator has another name."""
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return ""
