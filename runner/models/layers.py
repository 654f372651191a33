"""Telling which layer each kernel of a profile is."""

from dataclasses import dataclass, field
from typing import Literal

from runner.models.graph import Graph, Node
from runner.models.profile import KernelKey, KernelTimes
from runner.models.rewriting import Names
from runner.models.tensor_map import ALWAYS_INSERTED, namesake
from runner.models.tracing import Trace, main_node


@dataclass
class TimedKernel:
    name: str
    origin: Literal["source", "inserted", "untraced"]
    nodes: list[Node]
    times: KernelTimes
    kernel: Node | None
    """In the optimised graph or, where that could not be saved, the source node that it is named after."""
    rounds: list[float] = field(default_factory=list)
    """Its median in each pass."""


def identify(
    profile: dict[KernelKey, KernelTimes], source: Graph, optimised: Graph, traced: Trace, exact: bool
) -> dict[str, TimedKernel]:
    """One pass's kernels by layer id. Ids come from the source, so they agree between passes and commits."""
    kernels = {(k.parent.name if k.parent else "", k.name): k for k in optimised.nodes}
    nameless = [kernel for kernel in optimised.nodes if not kernel.name and exact]
    only_copy = set(ALWAYS_INSERTED) - {kernel.op for kernel, nodes in traced.covers.items() if nodes}
    found: list[tuple[str, TimedKernel]] = []
    for key, times in profile.items():
        name = key[1]
        kernel = kernels.get(key) or optimised.by_name.get(name) or _take_nameless(nameless, times.op)
        if kernel and not exact and (kernel.op != times.op or kernel.op in ALWAYS_INSERTED):
            kernel = None  # Those are numbered as they come, so the same name says nothing.
        stand_in = kernel or Node(name, times.op, "", [], [], {}, None, 0)
        nodes = [] if kernel is None and times.op in only_copy else traced.covers.get(stand_in)
        if nodes is None and (node := namesake(stand_in, source)):
            nodes, kernel = [node], kernel or node
        if nodes:
            found.append((main_node(stand_in, nodes).name, TimedKernel(name, "source", nodes, times, kernel)))
        elif nodes is None:
            found.append((name, TimedKernel(name, "untraced", [], times, kernel)))
        else:
            tensor = next((traced.stands_for[t] for t in stand_in.inputs if t in traced.stands_for), None)
            tensor = tensor or next((traced.stands_for[t] for t in stand_in.outputs if t in traced.stands_for), name)
            found.append((f"{times.op}({tensor})", TimedKernel(name, "inserted", [], times, kernel)))
    names = Names()
    return {names.fresh(wanted): kernel for wanted, kernel in found}


def _take_nameless(nameless: list[Node], op: str) -> Node | None:
    """The profile numbers kernels that have no name; they run in the order in which they were saved."""
    kernel = next((kernel for kernel in nameless if kernel.op == op), None)
    if kernel:
        nameless.remove(kernel)
    return kernel
