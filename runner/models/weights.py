"""Hashes of a model's weights, by which a retrained model is told from one whose graph was only rebuilt."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from runner.models.graph import SMALL_CONSTANT
from runner.models.loading import all_tensors


def is_weight(dtype: str, elements: int) -> bool:
    """A single number is a part of the graph, like an attribute; so are shapes, axes and masks."""
    if dtype in ("bool", "int64", "string", "object"):
        return False
    return elements > (SMALL_CONSTANT if dtype == "int32" else 1)


def digest(values: Any) -> str:
    return hashlib.sha256(values).hexdigest()


def onnx_weights(file: Path, side_folder: Path) -> list[str]:
    """External data is read one tensor at a time."""
    digests = []
    for stored in all_tensors(onnx.load(file, load_external_data=False)):
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(stored.data_type)) if stored.data_type else None
        if dtype is not None and is_weight(dtype.name, math.prod(stored.dims)):
            tensor = onnx.TensorProto()
            tensor.CopyFrom(stored)
            digests.append(digest(onnx.numpy_helper.to_array(tensor, str(side_folder)).tobytes()))
    return digests
