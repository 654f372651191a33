"""A model benchmark arranged for its page: the rows of the table and the data of the charts."""

import functools
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from runner.report import families, units, wording
from runner.results.benchmark import Benchmark
from runner.results.model import Layer, SourceNode
from runner.results.titles import distinct_titles


@dataclass(frozen=True)
class Row:
    order: int
    layer: Layer
    title: str
    family: str
    share: float
    source_ops: str


class ModelView:
    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self.order = {layer.id: order for order, layer in enumerate(benchmark.layers, start=1)}
        self.titles = distinct_titles(benchmark.layers)
        self._nodes = benchmark.model.nodes if benchmark.model else []
        self._by_id = {node.id: node for node in self._nodes}
        total = benchmark.whole_seconds or 1.0
        rows = [
            Row(
                order,
                layer,
                self.titles[layer.id],
                families.of_op(layer.op),
                layer.time / total,
                _ops([self._by_id[n].op for n in layer.nodes]),
            )
            for order, layer in enumerate(benchmark.layers, start=1)
        ]
        self.rows = sorted(rows, key=lambda row: -row.share)

    @property
    def legend(self) -> dict[str, str]:
        used = {row.family for row in self.rows}
        return {key: name for key, name in families.NAMES.items() if key in used}

    @property
    def removed(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for node in self._nodes:
            if node.removed:
                groups[wording.REMOVED[node.removed]].append(node.id)
        return groups

    @property
    def memory_peak(self) -> Layer | None:
        known = [layer for layer in self._benchmark.layers if layer.live_bytes is not None]
        return max(known, key=lambda layer: layer.live_bytes or 0, default=None)

    @functools.cached_property
    def has_errors(self) -> bool:
        return any(layer.sqnr is not None for layer in self._benchmark.layers)

    def options(self, layer: Layer) -> str:
        return _attributes(self._by_id[layer.id]) if layer.id in self._by_id else ""

    def page_data(self) -> dict[str, object]:
        """Return the data for the charts and the layers' details. Texts repeat, so each is stored once and numbered."""
        texts: dict[str, int] = {}

        def number(text: str | None) -> int:
            return texts.setdefault(text or "", len(texts))

        nodes = self._by_id
        used = self._benchmark.utilisation
        layers = [
            [
                *(layer.id, layer.seconds and float(f"{layer.seconds:.4g}"), layer.macs, layer.operations),
                *(layer.parameters, layer.bytes, layer.live_bytes, [self.order[other] for other in layer.fed_by]),
                [number(text) for text in _texts(layer, self.titles[layer.id])],
                [[name, number(nodes[name].op), number(_attributes(nodes[name]))] for name in layer.nodes],
            ]
            for layer in self._benchmark.layers
        ]
        errors = [[layer.sqnr, layer.own_sqnr] for layer in self._benchmark.layers] if self.has_errors else None
        return {
            "layers": layers,
            "total": self._benchmark.whole_seconds,
            "errors": errors,
            "texts": list(texts),
            "peak": msgspec.to_builtins(used and used.peak),
        }


def _texts(layer: Layer, title: str) -> list[str | None]:
    shapes = (", ".join(map(units.shape, side)) for side in (layer.input_shapes, layer.output_shapes))
    source = f"{layer.source.file}:{layer.source.line}" if layer.source else None
    names = (layer.module, title if title != layer.id else None, source)
    return [layer.op, families.of_op(layer.op), layer.provider, layer.precision, layer.bound, *shapes, *names]


def _attributes(node: SourceNode) -> str:
    return ", ".join(f"{name} = {value}" for name, value in node.attributes.items())


def _ops(ops: list[str]) -> str:
    return " + ".join(ops) if len(ops) <= 4 else f"{ops[0]} + {len(ops) - 1} more"
