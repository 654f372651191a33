import msgspec
import pytest

from runner.calls import proxy, result_of
from runner.probe.tflite import TfliteSession


@pytest.mark.parametrize(
    ("method", "result"),
    [
        ("sample", {"seconds": -1, "cpu_seconds": None}),
        ("finish", {"load_seconds": 1e300, "first_seconds": 1, "peak_memory": None}),
        ("finish", {"load_seconds": 1, "first_seconds": 1, "peak_memory": "much"}),
        ("operator_times", {"seconds": {"0": [1, -5]}}),
    ],
)
def test_a_reply_that_cannot_be_true_is_refused(method, result):
    session = proxy(TfliteSession, lambda _, kind: result_of(msgspec.json.encode({"result": result}), kind))
    with pytest.raises(msgspec.ValidationError):
        getattr(session, method)()
