"""The probe's request loop."""

import importlib
import json
import os
import sys
from typing import Any

from .protocol import MARK, RefusalError

_SUBJECTS = {
    "command": ("command", "Command"),
    "onnx": ("onnx_session", "OnnxSession"),
    "onnx-peak": ("onnx_peak", "OnnxPeak"),
    "onnx-checks": ("onnx_checks", "OnnxChecks"),
    "litert": ("tflite_session", "LiteRtSession"),
    "litert-checks": ("tflite_checks", "LiteRtChecks"),
    "micro": ("tflite_session", "MicroSession"),
    "micro-checks": ("tflite_checks", "MicroChecks"),
}


def main() -> None:
    # The pipes get private numbers. Whatever a runtime prints then goes to the log, and nothing that reads
    # standard input can swallow a request.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    subject = _subject(sys.argv[1])
    for line in requests:
        arguments = json.loads(line)
        try:
            reply = {"result": getattr(subject, arguments.pop("call"))(**arguments)}
        except RefusalError as refusal:
            reply = {"error": str(refusal), "bad_input": refusal.bad_input}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        sys.stdout.flush()
        replies.write(b"\n" + MARK + json.dumps(reply).encode() + b"\n")
        replies.flush()


def _subject(name: str) -> Any:
    module, kind = _SUBJECTS[name]
    return getattr(importlib.import_module(f".{module}", __package__), kind)()
