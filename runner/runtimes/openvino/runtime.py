"""OpenVINO in the runner."""

from typing import ClassVar, Protocol

import msgspec

from runner.errors import InputError
from runner.measure.model.onnx import OnnxModel
from runner.measure.model.timed import TimedRuntime
from runner.measure.side import Side
from runner.models.protocol import Explanation, OnnxCalls
from runner.runtimes.openvino.probe import OpenVinoSession
from runner.workflow.spec import BenchmarkSpec

_SET_BY_US = {"INFERENCE_NUM_THREADS": 'is set with "threads" (or --threads)', "PERF_COUNT": "is set for each round"}


class OpenVinoCalls(OnnxCalls, Protocol):
    served_by: ClassVar[str] = "runner.runtimes.openvino.analysis:OpenVinoAnalysis"

    def add_profile(self, file: str) -> None: ...

    def explain(self) -> Explanation: ...


class OpenVino(TimedRuntime[OpenVinoSession]):
    model: OnnxModel[OpenVinoCalls]

    def __init__(self, path: str, spec: BenchmarkSpec, side: Side) -> None:
        if [name.upper() for name in spec.providers] not in ([], ["CPU"]):
            raise InputError('providers: "runtime: openvino" runs on the CPU. Remove "providers".')
        options = {name.upper(): value for name, value in spec.options.items()}
        for name in options.keys() & _SET_BY_US.keys():
            raise InputError(f"options: {name} {_SET_BY_US[name]}. Remove it.")
        spec = msgspec.structs.replace(spec, providers=[], options=options)
        super().__init__(OpenVinoSession, OnnxModel(OpenVinoCalls, path, spec, side), on_cpu=True)

    def prepare(self) -> None:
        self._start_early()
        self.model.prepare()

    def explain(self) -> Explanation:
        return self.model.analysis.explain()

    def _keep_profile(self, session: OpenVinoSession, folder: str) -> None:
        session.save_profile()
        self._side.workspace.get(f"{folder}/profile.json", file := self.model.folder / "profile.json")
        self.model.analysis.add_profile(str(file))
