"""What the runner and its analysis process hand each other."""

from runner.results.benchmark import Placement
from runner.results.model import Layer, Model
from runner.results.record import Record

MODEL_FILE = "daisy-model.onnx"
INPUTS_FILE = "daisy-inputs.npz"
QUANTIZED_FILE, ORIGINS_FILE = "quantised.onnx", "origins.json"
SLICES_FILE = "daisy-slices.npz"
CLASS_FOLDERS = "folders"
CHECKED_FILE = "daisy-checked.npz"
"""The feeds whose outputs are checked, stacked; the timed one is first."""
HUB = "hf://"
ARRAY_SUFFIXES = (".npz", ".npy", ".pb")
_JPEG, _NETPBM = (".jpg", ".jpeg", ".jpe", ".jfif"), (".ppm", ".pgm", ".pbm", ".pnm")
IMAGE_SUFFIXES = (".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", *_JPEG, *_NETPBM)


class Download(Record):
    file: str
    revision: str


class Prepared(Record):
    model: Model
    notes: list[str]
    feed: list[str]
    """For each input, a hash of the values that it is timed and checked on."""


class Classifier(Record):
    """Where a model gives its classes."""

    output: str
    batch: int
    are_scores: bool
    """If not, it gives the class itself."""


class Tensors(Record):
    """Of an optimised graph."""

    feed: int
    """Of the checked ones, that with the worst outputs."""
    wanted: list[str]
    more_outputs: list[str]
    """Those of them that are not its outputs yet."""


class Explanation(Record):
    model: Model
    layers: list[Layer]
    placement: Placement | None
    notes: list[str]


class Reply(Record):
    result: object = None
    error: str | None = None
    bad_input: bool = False


class Yardstick(Record):
    """A model of which one inference does `amount` of "ops", "int8_ops" or "bytes"."""

    file: str
    """Its name in the folder."""
    measures: str
    amount: int


class VelaEstimate(Record):
    version: str
    hertz: float
    cycles: int
    flash: int
    ram: int
    layers: list[Layer]
