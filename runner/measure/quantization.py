"""The options that a model is quantized with."""

from msgspec.structs import replace

from runner.results.model import CPU
from runner.results.run import Hardware
from runner.workflow.spec import QUANTIZE_TYPES, Quantize


def is_x86(hardware: Hardware) -> bool:
    return hardware.architecture.lower() in ("x86_64", "amd64", "i686")


def can_saturate(hardware: Hardware) -> bool:
    """Without VNNI, x86 adds two products of uint8 and int8 in 16 bits, which two large ones overflow."""
    return is_x86(hardware) and not any("vnni" in name or name == "amx_int8" for name in hardware.features)


def for_partition(how: Quantize, hardware: Hardware, providers: list[str]) -> tuple[Quantize, bool]:
    """With nothing left open, and whether activations are symmetric, as accelerators need.

    On x86, ONNX Runtime fuses into integer kernels around uint8 activations; on Arm, int8 ones are the faster.
    """
    on_cpu = providers[:1] in ([], [CPU])
    reduce_range = on_cpu and can_saturate(hardware) if how.reduce_range is None else how.reduce_range
    activations = how.activations or ("uint8" if on_cpu and is_x86(hardware) else "int8")
    return replace(how, reduce_range=reduce_range, activations=activations), not on_cpu and activations == "int8"


def as_text(how: Quantize, symmetric: bool, calibration: str) -> dict[str, str]:
    values = {name: getattr(how, name) for name in ("type", *QUANTIZE_TYPES[how.type])}
    if how.type == "int8":
        values |= {"calibration": calibration, "symmetric": symmetric}
    values["exclude"] = ", ".join(how.exclude) or "none"
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in values.items()}


def left_to(tool: str, how: Quantize) -> list[str]:
    """A note, if options are given that a tool which does its own quantizing has no use for."""
    if replace(how, calibration=None, samples=0) == Quantize(samples=0):
        return []
    return [f'Of "quantize", only "calibration" and "samples" are acted on: {tool} quantizes.']
