"""A TFLite model's way through the analysis process."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from runner.errors import InputError, one_line
from runner.models.analysing import Analysing
from runner.models.checking import Checking
from runner.models.exchange import (
    CHECKED_FILE,
    IMAGE_SUFFIXES,
    INPUTS_FILE,
    MODEL_FILE,
    SLICES_FILE,
    Explanation,
    Prepared,
    VelaEstimate,
)
from runner.models.feeding import write_feed
from runner.models.graph import Graph
from runner.models.input_files import read_inputs
from runner.models.samples import Intake
from runner.models.shapes import Declared, Given, choose_shapes
from runner.models.tflite import vela
from runner.models.tflite.flatbuffer import Flatbuffer
from runner.models.tflite.reference import Reference
from runner.models.tflite.work import describe
from runner.models.weights import digest, is_weight
from runner.probe.arrays import write_arrays
from runner.probe.protocol import RefusalError
from runner.probe.tflite_engines import BUILTIN, LiteRt
from runner.results.model import Tensor

MAX_CLIPPED = 0.05


class TfliteAnalysis(Analysing):
    def load(self, file: str, shown_as: str) -> list[str]:
        self.shown_as, self._flat = shown_as, Flatbuffer(Path(file), shown_as)
        return []

    def prepare(
        self, folder: str, shapes: Given, inputs: object, input_files: dict[str, str], labelled: bool, heads: object
    ) -> Prepared:
        flat = self._flat
        self._begin(folder, inputs, input_files, heads)
        with self._about_it():
            self._resize(shapes)
            self._intake = Intake(self._twinned(self._declared()), Graph(), {})
            self._feed, notes = self._timed_feed(labelled)
        write_feed(self._feed, self._place / INPUTS_FILE)
        (self._place / MODEL_FILE).write_bytes(flat.content)
        self._shapes = {flat.name(at): flat.typed(at) for at in flat.outputs}
        self._outputs = list(self._shapes)
        tensors = [Tensor(flat.name(at), *flat.typed(at)) for at in flat.inputs]
        self._model, self._layers, more = describe(flat, self.shown_as, tensors)
        self.checking = Checking(Reference(flat, flat), Graph(), self._place / CHECKED_FILE)
        if (clipped := self._clipped()) is not None:
            notes = [note for note in notes if "were not scaled" not in note]
            if clipped > MAX_CLIPPED:
                notes.append(f"{clipped:.0%} of the inputs' values are outside the range that the model can take.")
        return Prepared(self._model, notes + more, self._write_checked(self._feed))

    def explain(self) -> Explanation:
        """Without times."""
        return Explanation(self._model, self._layers, None, [])

    def take_reference(self, file: str, shown_as: str) -> None:
        self.checking.reference = Reference(Flatbuffer(Path(file), shown_as), self._flat)

    def write_slices(self) -> None:
        """Each operator as a model, called by its id, and its inputs as "ID NUMBER"."""
        flat, arrays, recorded = self._flat, {}, {}
        with contextlib.suppress(RefusalError, RuntimeError, ValueError):  # Then they get zeros.
            recorded = LiteRt(flat.content, BUILTIN, keep_tensors=True).tensors(list(self._feed.values()))
        for operator in flat.running:
            content, inputs = flat.sliced(operator)
            arrays[operator.id] = np.frombuffer(content, np.uint8)
            for number, at in enumerate(inputs):
                if at in recorded and recorded[at].dtype.kind in "biuf":
                    arrays[f"{operator.id} {number}"] = recorded[at]
        write_arrays(np, str(self._place / SLICES_FILE), arrays)

    def write_for_compiler(self, file: str) -> None:
        Path(file).write_bytes(self._flat.content)

    def weights(self) -> list[str]:
        flat = self._flat
        kept = (at for at in flat.constants if is_weight(flat.typed(at).dtype, flat.typed(at).elements))
        return [digest(flat.stored(at)) for at in kept]

    def producers(self) -> dict[str, str]:
        return {self._flat.name(at): operator.id for at, operator in self._flat.producers.items()}

    def estimate(self, options: dict[str, str]) -> VelaEstimate:
        with self._about_it():
            return vela.estimate(self._flat, self._layers, options, self._place)

    def _resize(self, shapes: Given) -> None:
        """A free dimension has the size that the file holds, unless `shapes` gives the input another."""
        flat, declared = self._flat, []
        for at in flat.inputs:
            stored, free = flat.typed(at).shape, flat.tensors[at].shapeSignature
            is_free = flat.name(at) in shapes and free is not None and len(free)
            dims: list[Any] = [int(size) if size >= 0 else "" for size in free] if is_free else stored
            declared.append(Declared(flat.name(at), 0, dims))
        wanted = list(choose_shapes(declared, shapes)[0].values())
        if wanted != [flat.typed(at).shape for at in flat.inputs]:
            try:
                flat.reshape(LiteRt(flat.content, BUILTIN).resized(wanted))
            except (RefusalError, RuntimeError, ValueError) as error:
                raise InputError(f'it cannot take those "shapes" ({one_line(str(error), 300)}).') from None

    def _declared(self) -> list[Declared]:
        """A quantized input takes its own integers as they are. Anything else is real values, which are quantized."""
        flat, recipe = self._flat, self._recipe
        types = {flat.name(at): flat.typed(at) for at in flat.inputs}
        for name, typed in types.items():
            if not typed.dtype.startswith(("float", "int", "uint", "bool")):
                raise InputError(f'input "{name}" is {typed.dtype}. Only numbers can be fed.')

        def declare(dtypes: dict[str, str]) -> list[Declared]:
            kinds = (onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtypes.get(n, t.dtype))) for n, t in types.items())
            return [Declared(name, kind, [*types[name].shape]) for name, kind in zip(types, kinds, strict=True)]

        quantized = {flat.name(at): found for at in flat.inputs if (found := flat.quantization(at))}
        if recipe is None or not quantized:
            return declare({})
        if not next(iter(self._files.values())).lower().endswith(IMAGE_SUFFIXES):
            given = read_inputs(self._files, declare({}), [])
            return declare({n: "float32" for n in quantized if n in given and given[n].dtype.name != types[n].dtype})
        if recipe.scale is None and not (recipe.mean or recipe.std):  # The pixels fill the input's range.
            name, (scale, zero) = next(iter(quantized.items()))
            ends = np.iinfo(types[name].dtype)
            step = scale * (int(ends.max) - int(ends.min)) / 255
            self._recipe = msgspec.structs.replace(recipe, scale=step, mean=[(zero - int(ends.min)) * scale])
        return declare(dict.fromkeys(quantized, "float32"))

    def _clipped(self) -> float | None:
        """The largest share of an input's real values that its integers cannot hold; None if none is quantized."""
        shares = []
        for at, values in zip(self._flat.inputs, self._feed.values(), strict=True):
            if values.dtype.kind == "f" and (found := self._flat.quantization(at)):
                steps, ends = values / found[0] + found[1], np.iinfo(self._flat.typed(at).dtype)
                shares.append(float(np.mean((steps < ends.min - 1) | (steps > ends.max + 1))))
        return max(shares, default=None)
