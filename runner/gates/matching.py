"""Finding each benchmark again in another commit, whatever it is called there."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from runner.workflow.spec import BenchmarkSpec, Workflow

_HOW_IT_RUNS = ("python", "env", "mode", "threads", "shapes", "inputs", "quantize", "runtime", "providers", "options")


@dataclass(frozen=True, eq=False)
class Listed:
    """A benchmark in its workflow."""

    workflow: Workflow
    spec: BenchmarkSpec

    @property
    def key(self) -> tuple[str, str]:
        return self.workflow.path, self.spec.name


def listed_in(workflows: Iterable[Workflow]) -> list[Listed]:
    return [Listed(workflow, spec) for workflow in workflows for spec in workflow.benchmarks]


def predecessors(new: list[Listed], old: list[Listed], moved: Mapping[str, str]) -> dict[Listed, Listed]:
    """For each new benchmark, the old one that it continues, if any. `moved` gives the new path of each renamed file.

    The surest signs are tried first, and an old benchmark is given away only once. The exception is its name: a
    benchmark that keeps its name is never new, or a copy of the old one would free it from its gates.
    """
    found: dict[Listed, Listed] = {}
    as_now = {each: _after_moves(each.spec, moved) for each in old}

    def pair(fits: Callable[[Listed, Listed], bool], *, again: bool = False) -> None:
        taken = set() if again else set(found.values())
        free = [each for each in old if each not in taken]
        pairs = [(ours, theirs) for ours in new if ours not in found for theirs in free if fits(ours, theirs)]
        for ours, theirs in sorted(pairs, key=lambda pair: _distance(pair[0], pair[1], as_now[pair[1]])):
            if ours not in found and theirs not in taken:
                found[ours] = theirs
                taken.add(theirs)

    by_key = {each.key: each for each in old}
    found |= {x: by_key[x.key] for x in new if x.key in by_key and not _differences(x.spec, as_now[by_key[x.key]])}
    pair(lambda ours, theirs: not _differences(ours.spec, as_now[theirs]))
    pair(lambda ours, theirs: ours.key == theirs.key, again=True)
    pair(lambda ours, theirs: _program(ours.spec) == _program(as_now[theirs]))
    pair(lambda ours, theirs: ours.spec.name == theirs.spec.name)
    pair(lambda ours, theirs: ours.spec.variant_of == theirs.spec.name or ours.spec.name == theirs.spec.variant_of)
    return found


def _distance(ours: Listed, theirs: Listed, as_now: BenchmarkSpec) -> tuple[int, bool, bool]:
    return _differences(ours.spec, as_now), ours.workflow.path != theirs.workflow.path, ours.key[1] != theirs.key[1]


def _differences(one: BenchmarkSpec, other: BenchmarkSpec) -> int:
    return (_program(one) != _program(other)) + sum(getattr(one, key) != getattr(other, key) for key in _HOW_IT_RUNS)


def _program(spec: BenchmarkSpec) -> tuple[object, ...]:
    if spec.model:
        return (_in_checkout(spec, spec.model),)
    return posixpath.normpath(spec.cwd), *(spec.command or "").split()


def _in_checkout(spec: BenchmarkSpec, path: str) -> str:
    return posixpath.normpath(posixpath.join(spec.cwd, path)).removeprefix("/workspace/")


def _after_moves(spec: BenchmarkSpec, moved: Mapping[str, str]) -> BenchmarkSpec:
    def now(path: str) -> str:
        new = moved.get(_in_checkout(spec, path))
        return "./" * path.startswith("./") + posixpath.relpath(new, spec.cwd) if new else path

    if not moved:
        return spec
    command = spec.command and re.sub(r"[\w./-]+", lambda word: now(word[0]), spec.command)
    return replace(spec, model=spec.model and now(spec.model), command=command)
