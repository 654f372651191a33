"""The `steps.run` section of a checked document."""

from collections.abc import Iterator
from typing import Any

import msgspec

from runner.documents.checking import as_list
from runner.documents.problems import Key
from runner.documents.reading import Document
from runner.errors import InputError
from runner.workflow import unsupported
from runner.workflow.limits import parse_limits
from runner.workflow.shapes import parse_shape
from runner.workflow.spec import BenchmarkSpec, Inputs

_MERGED = ("env", "tags", "shapes", "options", "limits")
_PLAIN = (
    "command",
    "model",
    "measurements",
    "warmup",
    "budget",
    "threshold",
    "gate",
    "timeout",
    "cwd",
    "python",
    "threads",
    "runtime",
)


def parse_benchmarks(document: Document) -> list[BenchmarkSpec]:
    benchmarks: dict[str, BenchmarkSpec] = {}
    for name, key, section in _expand(document.value["steps"]["run"]):
        if name in benchmarks:
            document.report(key, f'another benchmark is also called "{name}". Rename one.')
        if ("command" in section) == ("model" in section):
            both = 'has both "command" and "model". Make them two benchmarks.'
            document.report(key, both if "model" in section else 'needs a "command" or a "model".')
        benchmarks[name] = _benchmark(document, name, key, section)
    return list(benchmarks.values())


def _expand(entries: dict[str, Any]) -> Iterator[tuple[str, Key, dict[str, Any]]]:
    """Each benchmark or variant in file order; a variant has its parent's keys under its own."""
    for name, entry in entries.items():
        key: Key = ("steps", "run", name)
        parent = _given(entry)
        variants = parent.pop("variants", None)
        if not variants:
            yield name, key, parent
            continue
        for variant_name, variant in variants.items():
            own = _given(variant)
            section = parent | own | {k: parent[k] | own[k] for k in _MERGED if k in parent and k in own}
            for kind, other in (("command", "model"), ("model", "command")):
                if kind in own and other not in own:
                    section.pop(other, None)
            yield f"{name}/{variant_name}", (*key, "variants", variant_name), section


def _given(section: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (section or {}).items() if value is not None}


def _benchmark(document: Document, name: str, key: Key, section: dict[str, Any]) -> BenchmarkSpec:
    reasons = dict(unsupported.BENCHMARK)
    if "command" in section:
        reasons |= dict.fromkeys(unsupported.MODEL_ONLY, "it applies to models, not to commands")
    ignored, notes = unsupported.ignored_keys(section, reasons)
    if "variants" in section:
        document.report((*key, "variants"), "a variant cannot have variants. List them all under the benchmark.")
    tags = _texts(section, "tags")
    if tags.get("baseline", "").lower() == "true":
        notes.append('"tags.baseline" is not acted on: variants are not compared with a baseline.')
    limits, unchecked = parse_limits(document, (*key, "limits"), section.get("limits", {}), model="model" in section)
    return BenchmarkSpec(
        name=name,
        variant_of=str(key[2]) if len(key) > 3 else None,
        inputs=_inputs(section.get("inputs")),
        env=_texts(section, "env"),
        tags=tags,
        options=_texts(section, "options"),
        providers=as_list(section.get("providers")),
        shapes=_shapes(document, (*key, "shapes"), section.get("shapes", {})),
        ignored=ignored,
        limits=limits,
        notes=notes + unchecked,
        **{field: section[field] for field in _PLAIN if field in section},
    )


def _inputs(given: str | dict[str, Any] | None) -> Inputs | None:
    if not isinstance(given, dict):
        return Inputs(path=given) if given else None
    lists = {name: as_list(given.get(name)) for name in ("resize", "mean", "std")}
    return msgspec.convert(given | lists | {"resize": (lists["resize"] * 2)[:2]}, Inputs)


def _texts(section: dict[str, Any], field: str) -> dict[str, str]:
    return {name: value or "" for name, value in section.get(field, {}).items()}


def _shapes(document: Document, key: Key, given: dict[str, Any]) -> dict[str, int | list[int]]:
    shapes = {}
    for name, value in given.items():
        try:
            shapes[name] = value if isinstance(value, list) else parse_shape(value)
        except InputError as error:
            document.report((*key, name), str(error))
    return shapes
