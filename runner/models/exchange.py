"""What the runner and its analysis process hand each other."""

from runner.results.benchmark import Placement
from runner.results.model import Layer, Model
from runner.results.record import Record

MODEL_FILE = "daisy-model.onnx"
INPUTS_FILE = "daisy-inputs.npz"
HUB = "hf://"
ARRAY_SUFFIXES = (".npz", ".npy", ".pb")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")


class Download(Record):
    file: str
    revision: str


class Prepared(Record):
    model: Model
    notes: list[str]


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
    measures: str
    amount: int
