"""Small models that run as close to the hardware's limits as ONNX Runtime gets."""

from pathlib import Path

import onnx.parser

from runner.runtimes.onnxruntime.protocol import PeakModel

_HEADER = '<ir_version: 7, opset_import: ["": 13]>\n'
_ROWS, _WIDTH = 1024, 512
_CHANNELS, _SIDE = 128, 48
# Three arrays of 64 MB: more than the caches of most processors, and little enough for a small board.
_ELEMENTS = 16_000_000


def _weights(shape: str, value: str) -> str:
    return f"s = Constant<value_ints=[{shape}]>()\n w = ConstantOfShape<value={value}>(s)\n"


_MODELS = (
    (
        "ops",
        2 * _ROWS * _WIDTH**2,
        f"g (float[{_ROWS},{_WIDTH}] x) => (float[{_ROWS},{_WIDTH}] y) {{\n"
        f"{_weights(f'{_WIDTH},{_WIDTH}', 'float[1] {0.5}')} y = MatMul(x, w) }}",
    ),
    (
        "ops",
        2 * 9 * _CHANNELS**2 * sum((_SIDE - 2 * step) ** 2 for step in (1, 2)),
        f"g (float[1,{_CHANNELS},{_SIDE},{_SIDE}] x) => (float[1,{_CHANNELS},{_SIDE - 4},{_SIDE - 4}] y) {{\n"
        f"{_weights(f'{_CHANNELS},{_CHANNELS},3,3', 'float[1] {0.5}')} a = Conv(x, w)\n y = Conv(a, w) }}",
    ),
    (
        "int8_ops",
        2 * _ROWS * _WIDTH**2,
        f"g (uint8[{_ROWS},{_WIDTH}] x) => (int32[{_ROWS},{_WIDTH}] y) {{\n"
        f"{_weights(f'{_WIDTH},{_WIDTH}', 'int8[1] {1}')} y = MatMulInteger(x, w) }}",
    ),
    (
        "bytes",
        3 * 4 * _ELEMENTS,
        f"g (float[{_ELEMENTS}] a, float[{_ELEMENTS}] b) => (float[{_ELEMENTS}] y) {{ y = Add(a, b) }}",
    ),
)


def write_peak_models(folder: Path) -> list[PeakModel]:
    folder.mkdir(parents=True, exist_ok=True)
    peak_models = []
    for index, (measures, amount, text) in enumerate(_MODELS):
        file = folder / f"peak-{index}.onnx"
        file.write_bytes(onnx.parser.parse_model(_HEADER + text).SerializeToString())
        peak_models.append(PeakModel(file.name, measures, amount))
    return peak_models
