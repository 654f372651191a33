"""`runtime: litert` and `runtime: tflite-micro`."""

import contextlib
import posixpath
import statistics
from collections import defaultdict
from types import NoneType

import msgspec

from runner.errors import DaisyError, InputError, listed, unknown
from runner.measure.compiling import COMPILERS
from runner.measure.probe_link import Probe
from runner.measure.sampler import Sampler
from runner.measure.session_runtime import SessionRuntime
from runner.measure.session_sampler import Finished
from runner.measure.side import Side
from runner.measure.tflite_model import TfliteModel
from runner.models.exchange import MODEL_FILE, SLICES_FILE
from runner.probe.tflite_engines import KERNELS, XNNPACK
from runner.results.benchmark import Benchmark, Metric, Placement
from runner.results.model import Layer, forget_missing_feeders
from runner.stats.summary import quartiles
from runner.workflow.spec import BenchmarkSpec

ON_THIS_CPU = (
    "TFLite Micro ran its reference kernels on the partition's own CPU, so the times are not a microcontroller's. "
    "With 32-bit pointers the arena is a little smaller."
)


class TfliteRuntime(SessionRuntime):
    _model: TfliteModel

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        self._is_micro = spec.runtime == "tflite-micro"
        self._provider = _provider(spec, side, is_micro=self._is_micro)
        model = TfliteModel(path, msgspec.structs.replace(spec, providers=[self._provider]), side)
        super().__init__(model, "micro" if self._is_micro else "litert", on_cpu=self._provider in KERNELS)
        self._slices = f"{model.remote}/model/{SLICES_FILE}"
        self._times: dict[str, list[list[float]]] = defaultdict(list)
        self._delegated: list[list[str]] | None = None

    def prepare(self, result: Benchmark) -> None:
        model, self._result = self._model, result
        model.prepare(result)
        result.layer_times = "isolated"
        if not self._is_micro:
            result.providers = result.providers or [XNNPACK]
        if compiler := COMPILERS.get(posixpath.basename(self._provider)):
            model.compile(compiler, result)
        else:
            model.refuse_quantizing()
        model.analyst.call("write_slices", NoneType)
        model.send({name: model.folder / name for name in (MODEL_FILE, SLICES_FILE)})
        if self._is_micro:
            self._try_micro(result)

    def start(self, *, profiled: bool, paired: bool) -> Sampler:
        def keep(finished: Finished) -> None:
            self._delegated = finished.delegated
            for name, times in finished.slices.items():
                self._times[name] += [times] if times else []

        return self._sampler(lambda probe: self._load(probe, sliced=profiled), keep, profiled=profiled)

    def explain(self, result: Benchmark) -> None:
        result.versions, layers = self._versions, {layer.id: layer for layer in result.layers}
        for layer in (layer for layer in result.layers if self._times.get(layer.id)):
            every = [seconds for times in self._times[layer.id] for seconds in times]
            layer.seconds, layer.samples = statistics.median(every), list(map(statistics.median, self._times[layer.id]))
            layer.spread = quartiles(every) or (layer.seconds, layer.seconds)
        parts = [[layers[name] for name in part if name in layers] for part in self._delegated or []]
        for layer in (layer for part in parts for layer in part):
            layer.provider = "XNNPACK" if self._provider == XNNPACK else posixpath.basename(self._provider)
        if self._delegated is not None and (self._provider == XNNPACK or self._provider not in KERNELS):
            result.placement = Placement(offloaded=sum(map(len, parts)), nodes=len(layers))
        if self._is_micro and self._arena:
            result.metrics["arena"] = Metric("B", self._arena, [self._arena], "TFLite Micro", repeats=True)
        if self._model.compiled:
            _join(result, parts)
            self._model.compiled.explain(result)
        if untimed := [layer.id for layer in result.layers if layer.seconds is None]:
            result.notes.append(f"These layers cannot run on their own, and have no time: {listed(untimed)}.")

    def calibrate(self) -> None:
        """The yardsticks are ONNX models."""

    def _load(self, probe: Probe, *, sliced: bool = False) -> None:
        model = self._model
        arguments: dict[str, object] = {"model": model.file, "inputs": model.inputs}
        if not self._is_micro:
            arguments |= {"threads": self._spec.threads, "provider": self._provider, "options": model.options}
            arguments["whole"] = model.compiled is not None
        try:
            self._versions = probe.call("load", dict[str, str], slices=self._slices if sliced else None, **arguments)
        except DaisyError as error:
            if type(error) is not DaisyError:
                raise
            raise DaisyError(f"{model.path}: {error}") from None

    def _try_micro(self, result: Benchmark) -> None:
        """An operator that fails on its own may still work in its model, so only the whole decides."""
        result.notes.append(ON_THIS_CPU)
        try:
            with contextlib.closing(self._spawn(self._side)) as probe:
                self._load(probe)
                probe.call("warm_up", NoneType, runs=0)
                self._arena = probe.call("arena", int | None)  # type: ignore[arg-type]
        except DaisyError as error:
            if type(error) not in (DaisyError, InputError):
                raise
            with contextlib.closing(self._spawn(self._side)) as probe:
                reasons = probe.call("unsupported", dict[str, str], slices=self._slices)
            for layer in result.layers:
                layer.unsupported = reasons.get(layer.id)
            found = [f"{x.op} (operator {x.id}: {x.unsupported})" for x in result.layers if x.unsupported]
            raise (DaisyError(f"TFLite Micro cannot run {listed(found, 3)}.") if found else error) from None


def _provider(spec: BenchmarkSpec, side: Side, *, is_micro: bool) -> str:
    if is_micro and (spec.providers or spec.options or spec.threads > 1):
        raise InputError(
            'TFLite Micro has one thread and one set of kernels. Remove "threads", "providers" and "options".'
        )
    name, *others = spec.providers or [XNNPACK]
    if others:
        raise InputError("providers: LiteRT takes one. What a delegate leaves runs on the built-in kernels.")
    if ".so" in name or name.endswith(".dylib"):
        return side.locate(name, spec.cwd) if "/" in name else name
    if name.lower() not in KERNELS:
        raise InputError(f"providers: {unknown('kernels', name, KERNELS)} Or name a delegate's library.")
    if spec.options:
        raise InputError('options: they are for a delegate. Choose the kernels with "providers".')
    return name.lower()


def _join(result: Benchmark, parts: list[list[Layer]]) -> None:
    """Each part that was compiled becomes one layer."""
    for number, part in enumerate(filter(None, parts)):
        whole = msgspec.structs.replace(part[-1], id=f"subgraph {number}", op="DELEGATE", fed_by=[])
        whole.nodes, whole.input_shapes = [layer.id for layer in part], part[0].input_shapes
        for name in ("macs", "operations", "parameters", "bytes"):
            setattr(whole, name, sum(getattr(layer, name) or 0 for layer in part))
        result.layers = [whole if x is part[-1] else x for x in result.layers if x is part[-1] or x not in part]
    forget_missing_feeders(result.layers)
