"""The ways to give both sides the same work, in the order in which they are tried."""

from dataclasses import dataclass

from msgspec.structs import replace

from runner.errors import listed
from runner.workflow.spec import BenchmarkSpec

_WORK_OF_MODELS = ("shapes", "inputs", "labels", "classes")


@dataclass(frozen=True)
class Attempt:
    head: BenchmarkSpec
    base: BenchmarkSpec
    heads_inputs: bool = False
    """The base reads its inputs, labels and classes in the head's workspace."""
    is_retry: bool = False
    """It is only worth making if the attempt before may have failed by chance."""
    note: str | None = None


def attempts(head: BenchmarkSpec, base: BenchmarkSpec) -> list[Attempt]:
    """The base also counts and profiles whatever the head does. A command's own runs are retried one by one."""
    timeout = base.timeout and head.timeout and max(base.timeout, head.timeout)
    base = replace(base, profiler=head.profiler, timeout=timeout or base.timeout)
    base.metrics = list(dict.fromkeys([*base.metrics, *head.metrics]))
    if head.model is None:
        base.measurements = head.measurements  # A program may loop that often by itself.
        if head.mode == base.mode:
            return [Attempt(head, base)]
        return [
            Attempt(head, replace(base, mode=head.mode), note=_given(["mode"])),
            Attempt(
                replace(head, mode=base.mode), base, note=f'The verdict is from both sides in "mode: {base.mode}".'
            ),
        ]
    changed = [key for key in _WORK_OF_MODELS if getattr(head, key) != getattr(base, key)]
    alike, note = replace(base, **{key: getattr(head, key) for key in changed}), _given(changed) if changed else None
    return [
        Attempt(head, alike, heads_inputs=True, note=note),
        Attempt(head, alike, heads_inputs=True, is_retry=True, note=note),
        Attempt(head, base),
    ]


def _given(keys: list[str]) -> str:
    names = listed(f'"{key}"' for key in keys)
    return f"The base was given this commit's {names}, so that both sides do the same work."
