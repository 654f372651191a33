"""The probe's request loop."""

import importlib
import json
import os
import sys

from .protocol import MARK, NotInstalledError, RefusalError


def main() -> None:
    """Serve calls to the class that the first argument names, as MODULE:NAME below the package."""
    # The pipes get private numbers. Whatever a runtime prints then goes to the log, and nothing that reads
    # standard input can swallow a request.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    module, name = sys.argv[1].split(":")
    subject = getattr(importlib.import_module(f"..{module}", __package__), name)()
    for line in requests:
        arguments = json.loads(line)
        try:
            reply = {"result": getattr(subject, arguments.pop("call"))(**arguments)}
        except RefusalError as refusal:
            reply = {"error": str(refusal), "bad_input": refusal.bad_input}
            reply["not_installed"] = isinstance(refusal, NotInstalledError)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        sys.stdout.flush()
        replies.write(b"\n" + MARK + json.dumps(reply, default=vars).encode() + b"\n")
        replies.flush()
