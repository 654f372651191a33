"""A model of any format while it is on the runner: fetched with its inputs and labels, and read by the analyst."""

import hashlib
import posixpath
import tempfile
from pathlib import Path
from types import NoneType

import msgspec

from runner.errors import InputError
from runner.files import remove_tree
from runner.measure.analysis_process import start_analyst
from runner.measure.compiler import Compiler
from runner.measure.compiling import Calibration, Compiled
from runner.measure.model_files import ModelFiles
from runner.measure.quantization import left_to
from runner.measure.side import Side
from runner.models.exchange import CHECKED_FILE, CLASS_FOLDERS, INPUTS_FILE, MODEL_FILE, Prepared
from runner.results.benchmark import Benchmark
from runner.results.correctness import Quantization
from runner.results.model import StoredFile
from runner.results.record import to_json
from runner.workflow.spec import BenchmarkSpec, Quantize


class HostedModel:
    analysis: str
    """The analyst's class."""

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        self.path, self.spec, self.side = path, spec, side
        self.folder = Path(tempfile.mkdtemp(prefix="model-", dir=side.folder))
        self.remote = f"{side.workspace.scratch}/{self.folder.name}"
        self.file, self.inputs = f"{self.remote}/model/{MODEL_FILE}", f"{self.remote}/model/{INPUTS_FILE}"
        self.checked = f"{self.remote}/model/{CHECKED_FILE}"
        self.analyst = start_analyst(
            self.analysis,
            self.folder,
            side.deadline,
            path,
            hidden=side.hidden,
            trusted=side.trusted,
            gives_way=side.is_remote,
        )
        self.options = spec.options
        self.origin: dict[str, object] = {}
        self.feed: list[str] = []
        self.compiled: Compiled | None = None
        self._fetcher = ModelFiles(side, spec.cwd)
        work = side.heads_work
        self._samples = ModelFiles(work.side, work.cwd) if work else self._fetcher

    def read(self, result: Benchmark) -> list[str]:
        """Returns the names of its side files."""
        spec, side_files = self.spec, self._read(result)
        if spec.reference:
            self._fetcher.revision = None
            self._fetcher.fetch(spec.reference, copy := self.folder / "reference/model.onnx")
            self.analyst.call("take_reference", NoneType, file=str(copy), shown_as=spec.reference)
        if spec.labels and spec.inputs:
            self._take_labels(spec.labels, spec.inputs.path)
        return side_files

    def send(self, files: dict[str, Path]) -> None:
        """Those and its inputs, into the workspace."""
        for name, file in (files | {name: self.folder / name for name in (INPUTS_FILE, CHECKED_FILE)}).items():
            self.side.workspace.put(file, f"{self.remote}/model/{name}")

    def compile(self, compiler: Compiler, result: Benchmark) -> Path:
        """The provider does its own quantizing, on the same calibration data."""
        how = self.spec.quantize or Quantize()
        result.notes += left_to("the provider", how)
        data, file = self.calibration(how, result), self.folder / "for-compiler"
        self.analyst.call("write_for_compiler", NoneType, file=str(file))
        self.compiled = Compiled(compiler, self.spec, self.side, self.analyst, self.folder, self.remote)
        self.options = self.compiled.make(file, data, self.file)
        result.quantization = Quantization(options={"calibration": data.digest, "samples": str(how.samples)})
        return file

    def own_file(self, name: str, below: str = "") -> Path:
        """The file that the analysis process names, which must be in its folder."""
        path = Path(name)
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise InputError(f'{self.path} names the file "{name}", outside its folder. Export it again.')
        return self.folder / below / path

    def close(self) -> None:
        self.analyst.close()
        remove_tree(self.folder)
        self.side.leftovers.append(self.remote)

    def _read(self, result: Benchmark) -> list[str]:
        spec, fetcher, source = self.spec, self._fetcher, self.folder / "source"
        self._files = [fetcher.fetch(self.path, source)]
        side_files = self.analyst.call("load", list[str], file=str(source), shown_as=self.path)
        source.unlink()
        for name in side_files:
            copy = self.own_file(name, "side")
            try:
                self._files.append(fetcher.fetch(posixpath.join(posixpath.dirname(self.path), name), copy))
            except InputError as error:
                raise InputError(f"{self.path} keeps its weights in another file: {error}") from None
        revision, labelled = fetcher.revision, spec.labels is not None
        folder, heads = self.folder / "inputs", self.side.heads_work and self.side.heads_work.result.model
        inputs = self._samples.fetch_inputs(spec.inputs.path, folder, spec, result.notes) if spec.inputs else {}
        prepared = self.analyst.call(
            "prepare",
            Prepared,
            folder=str(self.folder),
            shapes=spec.shapes,
            inputs=spec.inputs,
            input_files={copy: file.path for copy, file in inputs.items()},
            labelled=labelled,
            heads=heads.inputs if heads else None,
        )
        self.origin = {"files": self._files, "input_files": list(inputs.values()), "revision": revision}
        if labelled and spec.classes:
            self.origin["classes_file"] = self._samples.fetch(spec.classes, self.folder / "classes")
        result.model, self.feed = msgspec.structs.replace(prepared.model, **self.origin), prepared.feed
        result.notes += prepared.notes
        return side_files

    def _take_labels(self, path: str, inputs: str) -> None:
        copy = None if path == CLASS_FOLDERS or self._samples.is_folder(path) else self.folder / "labels"
        if copy:
            self._samples.fetch(path, copy)
        elif path != CLASS_FOLDERS and posixpath.normpath(path) != posixpath.normpath(inputs):
            raise InputError(
                f'labels: {path} is a folder, but not that of the inputs. Give a file, or "{CLASS_FOLDERS}".'
            )
        classes, names = self.spec.classes, self.folder / "classes"
        self.analyst.call(
            "take_labels", NoneType, path=path, copy=copy and str(copy), classes=classes, classes_copy=str(names)
        )

    def calibration(self, how: Quantize, result: Benchmark) -> Calibration:
        inputs = self.spec.inputs
        path = how.calibration or (inputs.path if inputs else None)
        fetcher = self._fetcher if how.calibration else self._samples
        fetched: dict[str, StoredFile] = {}
        if path:
            # With several inputs and no labels, each folder may hold one sample, with a file for each input.
            nested = bool(self.spec.labels and not how.calibration) or (
                result.model is not None and len(result.model.inputs) == 1
            )
            notes, folder = result.notes if how.calibration else [], self.folder / "calibration"
            fetched = fetcher.fetch_inputs(path, folder, self.spec, notes, spread=how.samples, nested=nested)
        else:
            result.notes.append(
                'It was calibrated on generated inputs, which is good for timing only. Give "inputs" or "calibration".'
            )
        recipe = inputs and msgspec.structs.replace(inputs, path="")
        content = [file.sha256 for file in fetched.values()], recipe, self.spec.shapes
        digest = hashlib.sha256(to_json(content)).hexdigest()[:16] if path else "generated"
        return Calibration(path, {copy: file.path for copy, file in fetched.items()}, how.samples, digest)
