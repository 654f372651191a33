"""Providers that compile a model before they can run it: compile and calibrate, keep the artifacts, infer."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from types import NoneType

from runner.errors import DaisyError
from runner.files import sha256_of, write_file
from runner.measure.compiler import Compiler, Watched
from runner.measure.probe_link import checking
from runner.measure.side import Side
from runner.measure.tidl import Tidl
from runner.models.analyst import Analyst
from runner.results.benchmark import Benchmark
from runner.results.model import CPU
from runner.workflow.spec import BenchmarkSpec

COMPILERS: dict[str, Compiler] = {
    "TIDLExecutionProvider": Tidl("TIDLCompilationProvider", report="get_TI_benchmark_data"),
    "libtidl_tfl_delegate.so": Tidl("tidl_model_import_tflite.so", report=None),
}
"""By the name of the provider or delegate that runs the result."""
WATCHED_RUNS = 6
_ARTIFACTS, _PRINTED = "artifacts", "printed.txt"


@dataclass(frozen=True)
class Calibration:
    path: str | None
    files: dict[str, str]
    """From each copy to the user's path."""
    samples: int
    digest: str


class Compiled:
    def __init__(
        self, compiler: Compiler, spec: BenchmarkSpec, side: Side, analyst: Analyst, folder: Path, remote: str
    ) -> None:
        self._spec, self._side, self._analyst = spec, side, analyst
        self._folder, self._remote = folder, remote
        self._compiler, self._made = compiler, folder / "compiled"

    def make(self, model: Path, data: Calibration, place: str) -> dict[str, str]:
        """Put the artifacts into the workspace, where the model will be at `place`. Returns its options there."""
        feeds = self._folder / "feeds.npz"
        arguments = {"calibration": data.path, "files": data.files, "samples": data.samples}
        frames = self._analyst.call("write_feeds", int, file=str(feeds), **arguments)
        with self._side.open_builder() if self._side.open_builder else contextlib.nullcontext(self._side) as builder:
            # Another partition has none of the commit's files.
            spec = (
                self._spec if builder is self._side else BenchmarkSpec(name=self._spec.name, runtime=self._spec.runtime)
            )
            there = f"{builder.workspace.scratch}/{self._folder.name}-compiling"
            env, compiler = builder.environment(spec), self._compiler
            options = compiler.compile_options(self._spec.options, f"{there}/{_ARTIFACTS}", frames, env)
            with checking(builder, spec, f"{there}/model.onnx", [compiler.provider, CPU], options) as probe:

                def compile_it() -> None:
                    self._side.progress(f"{spec.name}: compiling")
                    builder.workspace.put(model, f"{there}/model.onnx")
                    builder.workspace.put(feeds, f"{there}/feeds.npz")
                    builder.run(["mkdir", f"{there}/{_ARTIFACTS}"])
                    printed = probe.call("watch", Watched, feeds=f"{there}/feeds.npz", report=None).printed
                    self._collect(builder, f"{there}/{_ARTIFACTS}", printed)

                tools = probe.call("tools", object, option=compiler.tools_option), builder.workspace.hardware.image
                key = sha256_of(model), sha256_of(feeds), compiler.provider, self._spec.options, tools
                files = self._side.made.get(key, self._made, compile_it, keep=builder.trusted)
        for file in files:
            self._side.workspace.put(self._made / file.path, f"{self._remote}/{file.path}")
        self._model = place
        self._options = compiler.run_options(
            self._spec.options, f"{self._remote}/{_ARTIFACTS}", self._side.environment(self._spec)
        )
        return self._options

    def explain(self, result: Benchmark) -> None:
        """From a session of its own, since telling of its layers slows the provider down."""
        spec, compiler, feeds = self._spec, self._compiler, self._folder / "feeds.npz"
        self._analyst.call("repeat_feed", NoneType, file=str(feeds), times=WATCHED_RUNS)
        self._side.workspace.put(feeds, there := f"{self._remote}/feeds.npz")
        with checking(self._side, spec, self._model, spec.providers, self._options | compiler.telling) as probe:
            watched = probe.call("watch", Watched, feeds=there, report=compiler.report)
        compiled, producers = (self._made / _PRINTED).read_text(), self._analyst.call("producers", dict[str, str])
        compiler.explain(result, compiled, self._made / _ARTIFACTS, watched, producers)

    def _collect(self, builder: Side, folder: str, printed: str) -> None:
        names = [name for name in builder.workspace.files(folder) or [] if not name.endswith("/")]
        if not names:
            raise DaisyError(f"{self._compiler.provider} made no artifacts.{builder.log.last_lines()}")
        for name in names:
            builder.workspace.get(f"{folder}/{name}", self._made / _ARTIFACTS / name)
        write_file(self._made / _PRINTED, printed.encode(errors="replace"))
