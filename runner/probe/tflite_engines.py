"""LiteRT and TFLite Micro behind the same calls. Real values are quantized on the way in, and back on the way out."""

import contextlib
import importlib
import importlib.util
import re
import warnings
from typing import Any

from .compilers import capturing
from .protocol import RefusalError

XNNPACK, BUILTIN, REFERENCE = "xnnpack", "builtin", "reference"
KERNELS = {XNNPACK: "AUTO", BUILTIN: "BUILTIN_WITHOUT_DEFAULT_DELEGATES", REFERENCE: "BUILTIN_REF"}
MAX_ARENA_BYTES = 256_000_000
# A board's vendor builds its delegate against the first.
_PACKAGES = ("tflite_runtime", "ai_edge_litert")


def import_litert() -> tuple[Any, str]:
    """Its interpreter's module, and its version."""
    package = next(filter(importlib.util.find_spec, _PACKAGES), None)
    if package is None:
        raise RefusalError(_missing("LiteRT", "ai-edge-litert"))
    return importlib.import_module(f"{package}.interpreter"), _version(package)


def import_micro() -> tuple[Any, str]:
    if importlib.util.find_spec("tflite_micro") is None:
        raise RefusalError(_missing("TFLite Micro", "tflite-micro"))
    return importlib.import_module("tflite_micro").runtime, _version("tflite_micro")


class Engine:
    inputs: list[dict[str, Any]]
    versions: dict[str, str]

    def invoke(self) -> None:
        raise NotImplementedError

    def feed(self, values: list[Any]) -> None:
        """One that is None gets zeros."""
        import numpy

        for at, (entry, value) in enumerate(zip(self.inputs, values, strict=True)):
            value = numpy.zeros(entry["shape"], entry["dtype"]) if value is None else value
            if (found := _quantization(entry)) and value.dtype.kind == "f":
                ends = numpy.iinfo(entry["dtype"])
                value = numpy.clip(numpy.rint(value / found[0]) + found[1], ends.min, ends.max)
            self._set(at, numpy.array(value, entry["dtype"], order="C"))

    def outputs(self, values: list[Any]) -> dict[str, Any]:
        """Of one inference from a clean state."""
        self._reset()
        self.feed(values)
        self.invoke()
        found = {}
        for entry, value in self._get():
            scale = _quantization(entry)
            found[entry["name"]] = (value.astype("float32") - scale[1]) * scale[0] if scale else value
        return found

    def _reset(self) -> None:
        raise NotImplementedError

    def _set(self, at: int, value: Any) -> None:
        raise NotImplementedError

    def _get(self) -> list[tuple[dict[str, Any], Any]]:
        raise NotImplementedError


class LiteRt(Engine):
    def __init__(
        self,
        content: bytes,
        provider: str,
        options: dict[str, str] | None = None,
        threads: int = 1,
        *,
        keep_tensors: bool = False,
    ) -> None:
        """`provider` is one of KERNELS, or a delegate's library."""
        module, version = import_litert()
        self.versions = {"litert": version}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._interpreter = interpreter = module.Interpreter(
                    model_content=content,
                    num_threads=threads,
                    experimental_delegates=[] if provider in KERNELS else [_delegate(module, provider, options)],
                    experimental_op_resolver_type=module.OpResolverType[KERNELS.get(provider, KERNELS[BUILTIN])],
                    experimental_preserve_all_tensors=keep_tensors,
                )
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            reason = re.split(r"\s*See instructions|\n", str(error).strip())[0]
            raise RefusalError(f"LiteRT cannot run it here: {reason}") from None
        self.inputs, self.invoke = interpreter.get_input_details(), interpreter.invoke  # type: ignore[method-assign]

    def delegated(self) -> list[list[str]] | None:
        """The operators of each part that a delegate took; None if this build does not tell."""
        try:
            nodes = self._interpreter._get_ops_details()
        except (AttributeError, ValueError):
            return None
        producers = {tensor: node for node in nodes if node["op_name"] != "DELEGATE" for tensor in node["outputs"]}
        parts = []
        for part in (node for node in nodes if node["op_name"] == "DELEGATE"):
            seen, pending, taken = set(part["inputs"]), list(part["outputs"]), set()
            while pending:
                if (tensor := pending.pop()) not in seen and tensor in producers:
                    seen.add(tensor)
                    taken.add(producers[tensor]["index"])
                    pending += list(producers[tensor]["inputs"])
            parts.append([str(index) for index in sorted(taken)])
        return parts

    def tensors(self, values: list[Any]) -> dict[int, Any]:
        self.outputs(values)
        found = {}
        for entry in self._interpreter.get_tensor_details():
            with contextlib.suppress(ValueError):
                found[entry["index"]] = self._interpreter.get_tensor(entry["index"])
        return found

    def resized(self, shapes: list[list[int]]) -> dict[int, list[int]]:
        """Each tensor's shape, with those of the inputs."""
        for entry, shape in zip(self.inputs, shapes, strict=True):
            self._interpreter.resize_tensor_input(entry["index"], shape)
        self._interpreter.allocate_tensors()
        self.inputs = self._interpreter.get_input_details()
        self.outputs([None] * len(shapes))
        return {entry["index"]: entry["shape"].tolist() for entry in self._interpreter.get_tensor_details()}

    def _reset(self) -> None:
        self._interpreter.reset_all_variables()

    def _set(self, at: int, value: Any) -> None:
        self._interpreter.set_tensor(self.inputs[at]["index"], value)

    def _get(self) -> list[tuple[dict[str, Any], Any]]:
        return [(x, self._interpreter.get_tensor(x["index"])) for x in self._interpreter.get_output_details()]


class Micro(Engine):
    def __init__(self, content: bytes) -> None:
        runtime, version = import_micro()
        self.versions = {"tflite-micro": version}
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


def _delegate(module: Any, library: str, options: dict[str, str] | None) -> Any:
    try:
        return module.load_delegate(library, options or {})
    except (OSError, ValueError, AttributeError) as error:
        raise RefusalError(f'the delegate {library} cannot be loaded ({error}). It may need "mounts".') from None


def _quantization(entry: dict[str, Any]) -> tuple[float, int] | None:
    found = entry["quantization_parameters"]
    is_one = len(found["scales"]) == 1 and found["scales"][0] and "int" in entry["dtype"].__name__
    return (float(found["scales"][0]), int(found["zero_points"][0])) if is_one else None


def _first_line(text: str) -> str:
    return re.sub(r"^\S+\.cc:\d+ ", "", text.strip().partition("\n")[0].strip())


def _version(package: str) -> str:
    return str(getattr(importlib.import_module(package), "__version__", "unknown"))


def _missing(name: str, package: str) -> str:
    return f'{name} is not installed where the steps run. Install it there, or in "build": pip install {package}'
