"""A model benchmark arranged for its page: the rows of the table and the data of the charts."""

from collections import defaultdict
from dataclasses import dataclass

from runner.report import families, units, wording
from runner.results.benchmark import Benchmark
from runner.results.model import Layer


@dataclass(frozen=True)
class Row:
    order: int
    layer: Layer
    family: str
    share: float
    source_ops: str


class ModelView:
    def __init__(self, benchmark: Benchmark) -> None:
        self._nodes = benchmark.model.nodes if benchmark.model else []
        ops = {node.id: node.op for node in self._nodes}
        total = wording.layer_seconds(benchmark) or 1.0
        rows = [
            Row(
                order,
                layer,
                families.family(layer),
                layer.seconds / total,
                _ops([ops[n] for n in layer.nodes]),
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

    def chart_data(self, bars: int = 12) -> dict[str, object]:
        by_op = defaultdict(list)
        for row in self.rows:
            by_op[row.layer.op].append(row)
        ops = sorted(by_op.items(), key=lambda item: -sum(row.share for row in item[1]))
        return {
            "layers": [_bar(row.layer.id, [row]) | {"row": row.order} for row in self.rows[:bars]],
            "operators": [_bar(f"{op} ×{len(rows)}", rows) for op, rows in ops[:bars]],
        }


def _bar(label: str, rows: list[Row]) -> dict[str, object]:
    seconds, share = sum(row.layer.seconds for row in rows), sum(row.share for row in rows)
    text = f"{units.seconds(seconds)} · {units.percent(share)}"
    return {"label": label, "share": round(share, 5), "text": text, "family": rows[0].family}


def _ops(ops: list[str]) -> str:
    return " + ".join(ops) if len(ops) <= 4 else f"{ops[0]} + {len(ops) - 1} more"
