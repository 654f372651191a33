"""The element types that numpy lacks, such as bfloat16 and int4. Our arrays hold their values in a wider type."""

import functools
from typing import Any

# The bits of the exponent and of the mantissa, the exponent's bias, and the codes without a finite value.
_FLOATS: dict[str, tuple[int, int, int, dict[int, str]]] = {
    "float8e4m3fn": (4, 3, 7, {0x7F: "nan", 0xFF: "nan"}),
    "float8e4m3fnuz": (4, 3, 8, {0x80: "nan"}),
    "float8e5m2": (5, 2, 15, {s | c: "nan" for s in (0, 0x80) for c in (125, 126, 127)} | {0x7C: "inf", 0xFC: "-inf"}),
    "float8e5m2fnuz": (5, 2, 16, {0x80: "nan"}),
    "float4e2m1": (2, 1, 1, {}),
}
BITS = {"bfloat16": 16, "float8e8m0": 8, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2}
BITS |= {name: 1 + exponent + mantissa for name, (exponent, mantissa, _, _) in _FLOATS.items()}
"""The types by ONNX's names, with the size of an element."""


def wider_type(name: str) -> str:
    """Return the numpy type that holds a narrow type's values."""
    return "float32" if "float" in name else "uint8" if name.startswith("u") else "int8"


def integer_range(name: str) -> tuple[int, int]:
    """Return the lowest and highest value of a narrow integer type."""
    return int(_values(name).min()), int(_values(name).max())


def pack(name: str, values: Any) -> bytes:
    """Round each value to the nearest that the type has, and return the tensor's bytes."""
    import numpy

    table, bits = _values(name), BITS[name]
    values = numpy.ravel(values)
    finite = numpy.flatnonzero(numpy.isfinite(table))
    steps, first = numpy.unique(table[finite].astype(numpy.float64), return_index=True)
    middles = (steps[1:] + steps[:-1]) / 2
    below, above = (finite[first[middles.searchsorted(values, side)]] for side in ("left", "right"))
    codes = numpy.where(below % 2, above, below)  # A tie goes to the even code.
    for test in (numpy.isnan, numpy.isposinf, numpy.isneginf):
        if (special := numpy.flatnonzero(test(table))).size:
            codes[test(values)] = special[-1]
    if bits >= 8:
        return bytes(codes.astype(f"u{bits // 8}"))
    rows = numpy.pad(codes, (0, -codes.size % (8 // bits))).reshape(-1, 8 // bits)
    return bytes((rows << numpy.arange(0, 8, bits)).sum(axis=1).astype(numpy.uint8))


def unpack(name: str, content: bytes, shape: list[int]) -> Any:
    import numpy

    bits = BITS[name]
    codes: Any = numpy.frombuffer(content, numpy.uint16 if bits == 16 else numpy.uint8)
    if bits < 8:
        codes = (codes[:, None] >> numpy.arange(0, 8, bits, dtype=numpy.uint8)).ravel() & (2**bits - 1)
    return _values(name)[codes[: int(numpy.prod(shape))]].reshape(shape)


@functools.cache
def _values(name: str) -> Any:
    """Return the value of each code."""
    import numpy

    count = 2 ** BITS[name]
    codes = numpy.arange(count)
    if name == "bfloat16":
        values = (codes.astype(numpy.uint32) << 16).view(numpy.float32)
        return numpy.where(codes & 0x7FFF > 0x7F80, numpy.float32("nan"), values)  # None may be a signalling NaN.
    if name == "float8e8m0":
        values = numpy.where(codes == 0xFF, numpy.nan, 2.0 ** (codes - 127))
    elif name in _FLOATS:
        exponent_bits, mantissa_bits, bias, special = _FLOATS[name]
        exponent, mantissa = (codes >> mantissa_bits) % 2**exponent_bits, codes % 2**mantissa_bits
        values = (mantissa / 2**mantissa_bits + (exponent > 0)) * 2.0 ** (numpy.maximum(exponent, 1) - bias)
        values[count // 2 :] *= -1
        values[list(special)] = [float(value) for value in special.values()]
    else:
        values = codes if name.startswith("u") else numpy.where(codes < count // 2, codes, codes - count)
    return values.astype(wider_type(name))
