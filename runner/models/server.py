"""The request loop of the analysis process."""

import gc
import operator
import os
import pkgutil
import resource
import sys

import msgspec

from runner.calls import Reply, signature
from runner.errors import DaisyError, InputError

MEMORY_SHARE = 0.5
MIN_MEMORY_CAP = 2_000_000_000


def main(kind: str) -> None:
    """Serve calls to the class `kind`, which is given as MODULE:NAME."""
    cap = _cap_memory()
    gc.set_threshold(100_000, 50, 100)  # Full collections would make the time grow faster than the graph.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.write(replies.fileno(), b"\n")  # So it is known to have started.
    analysis = pkgutil.resolve_name(kind)()
    for line in sys.stdin.buffer:
        arguments = msgspec.json.decode(line)
        try:
            method = operator.attrgetter(arguments.pop("call"))(analysis)
            types = signature(method)[1]
            reply = Reply(method(**{name: msgspec.convert(value, types[name]) for name, value in arguments.items()}))
        except DaisyError as error:
            reply = Reply(error=str(error), bad_input=isinstance(error, InputError))
        except MemoryError:
            advice = "Use smaller shapes, or save its weights as external data."
            reply = Reply(error=f"{analysis.shown_as} needs over {cap / 1e9:.0f} GB to prepare. {advice}")
        except Exception as error:
            what = f"{type(error).__name__}: {str(error)[:500]}"
            reply = Reply(
                error=f"{analysis.shown_as} could not be analysed ({what}). {analysis.advice}", bad_input=True
            )
        replies.write(msgspec.json.encode(reply) + b"\n")
        replies.flush()


def _cap_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap = max(MIN_MEMORY_CAP, int(physical * MEMORY_SHARE))
    soft, _ = resource.getrlimit(resource.RLIMIT_DATA)
    cap = cap if soft == resource.RLIM_INFINITY else min(cap, soft)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))  # The hard limit too, which it cannot raise again.
    return cap
