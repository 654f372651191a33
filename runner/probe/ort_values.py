"""Feeding our arrays to an ONNX Runtime session and reading its outputs, whatever their types.

A sequence is an array whose first axis counts its tensors, and a map is an array of (key, value) records.
"""

import ctypes
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import narrow
from .onnx_wire import ELEMENT_TYPES, one_node_model
from .protocol import RefusalError

_FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}


def types_of(entries: Iterable[Any]) -> dict[str, str]:
    """Return the types of a session's inputs or outputs, such as "seq(tensor(float))", with any "optional" left off."""
    return {entry.name: re.sub(r"^optional\((.*)\)$", r"\1", entry.type) for entry in entries}


def is_plain(kind: str) -> bool:
    """Return whether values of this type are numpy arrays to the runtime too."""
    return kind.startswith("tensor(") and not _narrow(kind)


def as_inputs(ort: Any, types: Mapping[str, str], feed: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a feed to what `session.run` takes."""
    return {name: _as_input(ort, name, types.get(name, ""), array) for name, array in feed.items()}


def inference(ort: Any, session: Any, feed: Mapping[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return a method of the session and its inputs, so that `method(None, inputs)` is one whole inference."""
    inputs = as_inputs(ort, types_of(session.get_inputs()), feed)
    if any(map(_narrow, types_of(session.get_outputs()).values())):
        return session.run_with_ort_values, _as_ort_values(ort, inputs)
    return session.run, inputs


def outputs(ort: Any, session: Any, feed: Mapping[str, Any], names: list[str] | None = None) -> dict[str, Any]:
    """Return the outputs with these `names`, or all."""
    inputs, types = as_inputs(ort, types_of(session.get_inputs()), feed), types_of(session.get_outputs())
    names = list(types) if names is None else names
    found: dict[str, Any] = {}
    # `run` cannot return a narrow tensor, and nothing else can return a sequence or a map.
    if usual := [name for name in names if not _narrow(types[name])]:
        found.update(zip(usual, session.run(usual, inputs), strict=True))
    if others := [name for name in names if name not in found]:
        values = session.run_with_ort_values(others, _as_ort_values(ort, inputs))
        found.update((name, _read(_narrow(types[name]), value)) for name, value in zip(others, values, strict=True))
    return {name: found[name] for name in names}


def _narrow(kind: str) -> str:
    """Return the element type of a narrow tensor, and otherwise ""."""
    element = kind.removeprefix("tensor(").removesuffix(")")
    return element if element in narrow.BITS else ""


def _as_input(ort: Any, name: str, kind: str, array: Any) -> Any:
    if kind.startswith("seq("):
        return [_as_input(ort, name, kind[4:-1], array[at, ...]) for at in range(len(array))]
    if kind.startswith("map("):
        return dict(array.tolist())
    if element := _narrow(kind):
        if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            message = f'input "{name}" is {element}, which ONNX Runtime {ort.__version__} cannot take from Python.'
            raise RefusalError(f"{message} Upgrade it on this partition, or export a float32 input.", bad_input=True)
        value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), ELEMENT_TYPES.index(element))
        content = narrow.pack(element, array)
        ctypes.memmove(value.data_ptr(), content, len(content))
        return value
    return array.astype(object if array.dtype.kind == "U" else _FLOATS.get(kind, array.dtype), copy=False)


def _as_ort_values(ort: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: _as_ort_value(ort, name, value) for name, value in inputs.items()}


def _as_ort_value(ort: Any, name: str, value: Any) -> Any:
    if isinstance(value, ort.OrtValue):
        return value
    if isinstance(value, dict):
        raise RefusalError(
            f'ONNX Runtime cannot return a type that numpy lacks while input "{name}" is a map. '
            "Export the model with a Cast to float32 before such outputs.",
            bad_input=True,
        )
    if not isinstance(value, list) and value.dtype != object:
        return ort.OrtValue.ortvalue_from_numpy(value.copy(order="C"))
    # Only a model can make an OrtValue of text or of a sequence.
    op, arrays = ("SequenceConstruct", value) if isinstance(value, list) else ("Identity", [value])
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(one_node_model(op, arrays), settings, providers=["CPUExecutionProvider"])
    [made] = session.run_with_ort_values(None, {})
    made.kept_alive = session
    return made


def _read(element: str, value: Any) -> Any:
    if not value.has_value():
        return None
    size = math.ceil(math.prod(value.shape()) * narrow.BITS[element] / 8)
    return narrow.unpack(element, ctypes.string_at(value.data_ptr(), size) if size else b"", value.shape())
