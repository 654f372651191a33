"""The probe's request loop."""

import json
import os
import sys
from typing import Any

from .protocol import MARK, RefusalError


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
    if name == "command":
        from .command import Command

        return Command()
    if name == "onnx-peak":
        from .onnx_peak import OnnxPeak

        return OnnxPeak()
    if name == "onnx-checks":
        from .onnx_checks import OnnxChecks

        return OnnxChecks()
    from .onnx_session import OnnxSession

    return OnnxSession()
