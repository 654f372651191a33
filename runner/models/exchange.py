"""What the runner and its analysis process hand each other."""

from runner.results.model import Layer, Model
from runner.results.record import Record

MODEL_FILE = "daisy-model.onnx"
INPUTS_FILE = "daisy-inputs.npz"


class Prepared(Record):
    model: Model
    notes: list[str]


class Explanation(Record):
    model: Model
    layers: list[Layer]
    notes: list[str]


class Reply(Record):
    result: object = None
    error: str | None = None
    bad_input: bool = False
