"""Having Aidge export a model, and reading what it made."""

import json
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx

from runner.models.codegen.aidge_model import refuse_known_faults, respell, scale_input
from runner.models.codegen.export import AIDGE, Choices, Export, Port, Step
from runner.models.codegen.generator import number_nodes, run_generator
from runner.models.data.generated import Array
from runner.resources import resource_folder
from runner.results.model import Tensor

STEPS = 127
"""Its int8 networks take values from -1 to 1, times this."""
_ENV = {"PYTHONHASHSEED": "0", "MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"}


def export(
    model: onnx.ModelProto,
    ports: list[Tensor],
    choices: Choices,
    samples: Array,
    calibration: Array | None,
    folder: Path,
) -> tuple[Export, Array | None]:
    """`ports` are the input and the output. For int8, also its own simulation's outputs, in steps, for `samples`."""
    refuse_known_faults(model, is_int8=calibration is not None)
    names = number_nodes(model)
    respell(model)
    reach = 1.0 if calibration is None else float(np.abs(calibration).max()) or 1.0
    if calibration is not None:
        scale_input(model, reach)
        np.save(folder / "calibration.npy", calibration / reach)
    np.save(folder / "samples.npy", samples / reach)
    onnx.save(model, folder / "model.onnx")
    asked = {"libs": choices.libs, "heuristic": choices.heuristic, "layout": choices.layout}
    template = str(resource_folder("templates") / "firmware/forward.jinja")
    (folder / "asked.json").write_text(json.dumps(asked | {"template": template, "int8": calibration is not None}))
    run_generator([str(Path(__file__).with_name("aidge_process.py")), str(folder)], folder, names, _ENV)
    made = json.loads((folder / "made.json").read_bytes())
    _gather(folder / "code")
    first = Port(dtype="float32", shape=ports[0].shape, channels_last=made["input_is_last"])
    if calibration is not None:
        first.dtype, first.scale = "int8", reach / STEPS
    last = Port(dtype=made["output_type"], shape=ports[1].shape, channels_last=made["output_is_last"])
    steps = [Step(kernel, lib, [names[at] for at in nodes]) for kernel, lib, nodes in made["steps"]]
    found = Export(generator=AIDGE, version=metadata.version("aidge-core"), inputs=[first], outputs=[last], steps=steps)
    return found, None if calibration is None else np.load(folder / "simulated.npy").reshape(-1, *last.shape)


def _gather(code: Path) -> None:
    """Into one source file, which compiles several times as fast."""
    parts = sorted((code / "dnn/src").rglob("*.cpp"))
    (code / "model.cpp").write_text("".join(f'#include "{part.relative_to(code)}"\n' for part in parts))
