"""What a TFLite model should compute."""

import functools

import numpy as np

from runner.errors import DaisyError, one_line
from runner.models.data.dataset import Feed
from runner.models.tflite.flatbuffer import Flatbuffer
from runner.probe.protocol import RefusalError
from runner.probe.tflite import REFERENCE, LiteRt
from runner.results.correctness import ReferenceKind


class TfliteReference:
    """Computes a model's outputs with LiteRT's reference kernels, on this machine."""

    def __init__(self, flat: Flatbuffer, measured: Flatbuffer) -> None:
        self._flat, self._measured = flat, measured
        is_integer = any(flat.quantization(at) for at in flat.producers)
        self.kind: ReferenceKind = "integer" if is_integer else "source" if flat is measured else "given"

    def outputs(self, feed: Feed) -> Feed:
        """Return the outputs for a feed. The feed's integers are in the measured model's scale."""
        if len(feed) != len(self._flat.inputs):
            raise DaisyError(f"it takes {len(self._flat.inputs)} inputs, and the model {len(feed)}.")
        values = list(feed.values())
        for at, tensor in enumerate(self._measured.inputs):
            if values[at].dtype.kind != "f" and (found := self._measured.quantization(tensor)):
                values[at] = (values[at].astype(np.float32) - found[1]) * found[0]
        try:
            return self._engine.outputs(values)
        except (RefusalError, RuntimeError, ValueError) as error:
            raise DaisyError(f"it failed on the runner's CPU ({one_line(str(error), 300)}).") from None

    @functools.cached_property
    def _engine(self) -> LiteRt:
        return LiteRt(self._flat.content, REFERENCE)
