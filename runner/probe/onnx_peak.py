"""Timing the models that show what the hardware can do at best."""

import time

from .onnx_options import CPU, import_runtime, open_session, session_options

SECONDS_EACH = 0.25


class OnnxPeak:
    def fastest(self, model: str, threads: int) -> float:
        """The shortest of many runs, since noise only ever adds time. Outputs are allocated before the clock."""
        ort = import_runtime()
        import numpy

        session = open_session(ort, model, session_options(ort, threads, {})[0], [CPU], {})
        types = {"tensor(float)": numpy.float32, "tensor(uint8)": numpy.uint8, "tensor(int32)": numpy.int32}
        binding = session.io_binding()
        ends = (
            (session.get_inputs(), binding.bind_ortvalue_input),
            (session.get_outputs(), binding.bind_ortvalue_output),
        )
        arrays = []
        for entries, bind in ends:
            for entry in entries:
                arrays.append(numpy.ones(entry.shape, types[entry.type]))
                bind(entry.name, ort.OrtValue.ortvalue_from_numpy(arrays[-1]))
        times: list[float] = []
        while len(times) < 3 or sum(times) < SECONDS_EACH:
            started = time.perf_counter()
            session.run_with_iobinding(binding)
            times.append(time.perf_counter() - started)
        return min(times)
