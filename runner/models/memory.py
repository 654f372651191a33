"""How much of the activations must exist at each step."""

import itertools

from runner.models.costs import CallTensors
from runner.models.graph import Graph, Node
from runner.models.operations import VIEWS


def live_bytes(steps: list[tuple[Node, CallTensors]], graph: Graph) -> list[int]:
    """A tensor lives from the step that writes it (an input: from the start) to the last that reads it (an output:
    to the end). A Reshape and its like share their input's memory; no other reuse is assumed."""
    ran = {kernel for kernel, _ in steps}
    storage: dict[str, str] = {}
    size: dict[str, int] = {}
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    last_inside = {kernel.parent: step for step, (kernel, _) in enumerate(steps)} | {None: len(steps) - 1}
    for step, (kernel, tensors) in enumerate(steps):
        for position, typed in tensors.inputs.items():
            name = storage.get(kernel.inputs[position], kernel.inputs[position])
            if name in graph.constants:
                continue
            if name not in size and graph.producer.get(name) not in ran:
                size[name], first[name] = typed.bytes, step if kernel.parent else 0
            # What a loop's body reads from outside, it needs again in the next iteration.
            owner = graph.producer[name].parent if name in graph.producer else None
            last[name] = max(last.get(name, 0), step if owner is kernel.parent else last_inside[kernel.parent])
        for position, typed in tensors.outputs.items():
            name = kernel.outputs[position]
            if kernel.op in VIEWS and position == 0:
                storage[name] = storage.get(kernel.inputs[0], kernel.inputs[0])
                name = storage[name]
            else:
                size[name], first[name] = typed.bytes, step
            until = last_inside[kernel.parent] if kernel.outputs[position] in graph.outputs else step
            last[name] = max(last.get(name, 0), until)
    changes = [0] * (len(steps) + 1)
    for name, count in size.items():
        changes[first[name]] += count
        changes[last[name] + 1] -= count
    return list(itertools.accumulate(changes[:-1]))
