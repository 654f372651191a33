"""TFLite Micro in the probe, with its reference kernels on the partition's own CPU."""

import contextlib
import importlib
import os
import re
from typing import Any

from ...probe.arrays import read_arrays
from ...probe.compilers import capturing
from ...probe.protocol import RefusalError
from ...probe.tflite import Engine, TfliteSession, require_package, slice_inputs

MAX_ARENA_BYTES = 256_000_000


class Micro(Engine):
    def __init__(self, content: bytes) -> None:
        runtime = importlib.import_module("tflite_micro").runtime
        try:
            with capturing(2) as printed:
                self._interpreter = runtime.Interpreter.from_bytes(content, arena_size=MAX_ARENA_BYTES)
        except RuntimeError as error:
            raise RefusalError(_first_line(printed[0]) or str(error)) from None
        graph = runtime.schema_fb.Model.GetRootAsModel(content, 0).Subgraphs(0)
        self._names = [graph.Tensors(graph.Outputs(at)).Name() or b"" for at in range(graph.OutputsLength())]
        self.inputs = [self._interpreter.get_input_details(at) for at in range(graph.InputsLength())]

    def invoke(self) -> None:
        if self._interpreter.invoke():
            raise RuntimeError("a kernel failed")

    def arena(self) -> int | None:
        with capturing(2) as printed:
            self._interpreter.print_allocations()
        found = re.search(r"Arena allocation total (\d+) bytes", printed[0])
        return int(found[1]) if found else None

    def _reset(self) -> None:
        self._interpreter.reset()

    def _set(self, at: int, value: Any) -> None:
        self._interpreter.set_input(value, at)

    def _get(self) -> list[tuple[dict[str, Any], Any]]:
        details, get = self._interpreter.get_output_details, self._interpreter.get_output
        return [(details(at) | {"name": x.decode(errors="replace")}, get(at)) for at, x in enumerate(self._names)]


class MicroSession(TfliteSession):
    def unsupported(self, slices: str) -> dict[str, str]:
        """Return why each operator that it cannot run is refused. A kernel may abort, so each is tried in a child."""
        arrays, found = read_arrays(slices), {}
        self._import()
        for name in (name for name in arrays if " " not in name):
            reading, writing = os.pipe()
            if not (child := os.fork()):
                try:
                    os.write(writing, _why_not(arrays, name).encode()[:300])
                finally:
                    os._exit(0)
            os.close(writing)
            crashed = os.waitpid(child, 0)[1]
            reason = os.read(reading, 300).decode(errors="replace")
            if reason or crashed:
                found[name] = reason or "its kernel crashed"
            os.close(reading)
        return found

    def arena(self) -> int | None:
        return self._engine.arena() if isinstance(self._engine, Micro) else None

    def _import(self) -> dict[str, str]:
        return {"tflite-micro": require_package("tflite_micro", "TFLite Micro", "tflite-micro")}

    def _start(self, content: bytes, operator: str | None) -> Engine:
        return Micro(content)

    def _invoke(self, engine: Engine, values: list[Any]) -> float:
        engine.feed(values)  # It uses the inputs' memory again.
        return super()._invoke(engine, values)


def _why_not(arrays: dict[str, Any], name: str) -> str:
    try:
        engine = Micro(arrays[name].tobytes())
        engine.feed(slice_inputs(arrays, name, engine))
        with capturing(2) as printed, contextlib.suppress(RuntimeError):
            engine.invoke()
            return ""
    except (RefusalError, RuntimeError, ValueError) as error:
        return str(error)
    return printed[0].strip().partition("\n")[0] or "its kernel failed"


def _first_line(text: str) -> str:
    return re.sub(r"^\S+\.cc:\d+ ", "", text.strip().partition("\n")[0].strip())
