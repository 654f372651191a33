"""Reading a module's name from the path-like name that an exporter gave to a node or a tensor."""

import re

_TENSORFLOW_OPS = re.compile(
    r"(Conv[23]D\w*|depthwise|convolution|(Batch)?MatMul\w*|BiasAdd|FusedBatchNorm\w*|ReadVariableOp|resource|Tensordot|"
    r"Relu6?|[Aa]dd(V2)?|[Mm]ul|(Avg|Max)Pool|Mean|Reshape|Softmax|Sigmoid|Pad|concat|kernel|Const)(_?\d+)?(:\d+)?"
)


def module_in_path(name: str, op: str) -> str | None:
    """Return the module in a name such as /layer2/layer2.0/conv1/Conv, model/conv2d/BiasAdd or fire2/squeeze."""
    if name.startswith("/"):  # PyTorch's older exporter. It repeats the name of a Sequential in those of its members.
        parts = name.strip("/").split("/")[:-1]
        kept = [part for part, after in zip(parts, [*parts[1:], ""], strict=False) if not after.startswith(f"{part}.")]
        return ".".join(kept) or None
    parts = name.split("/")
    if len(parts) < 2:
        return None
    while parts and (_TENSORFLOW_OPS.fullmatch(parts[-1]) or re.fullmatch(rf"{re.escape(op)}(_\d+)?", parts[-1])):
        parts.pop()
    return "/".join(parts) or None
