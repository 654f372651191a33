"""The variants and partitions of one benchmark in one table, aligned by source node."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from runner.blame.matching import match_nodes
from runner.report import families, metrics, units
from runner.results.benchmark import Benchmark
from runner.results.model import Layer
from runner.results.run import Hardware, JobResult

INSERTED = "Inserted by the runtime"


@dataclass(frozen=True)
class Column:
    label: str
    anchor: str
    benchmark: Benchmark
    latency: float
    hardware: Hardware | None


@dataclass(frozen=True)
class AlignedRow:
    """Source nodes that some column fuses. A cell is the sum of that column's layers, so no time is split."""

    name: str
    nodes: list[str]
    family: str
    cells: list[list[Layer]]

    @property
    def seconds(self) -> list[float | None]:
        return [sum(layer.time for layer in cell) if cell else None for cell in self.cells]


@dataclass(frozen=True)
class Group:
    name: str
    columns: list[Column]

    @property
    def differences(self) -> dict[str, list[str]]:
        """The settings in which the columns differ."""
        settings = [_machine(column.hardware) | _settings(column.benchmark) for column in self.columns]
        rows = {name: [own.get(name, units.MISSING) for own in settings] for each in settings for name in each}
        if sum(column.benchmark.quantization is not None for column in self.columns) == 1:  # Its type says enough.
            details = {name for name in rows if name.startswith("quantize.")} - {"quantize.type"}
            rows = {name: values for name, values in rows.items() if name not in details}
        return {name: values for name, values in rows.items() if len(set(values)) > 1}

    @property
    def metrics(self) -> dict[str, list[str]]:
        names = {name: None for column in self.columns for name in metrics.asked(column.benchmark)}
        found = {name: [column.benchmark.metrics.get(name) for column in self.columns] for name in names}
        return {metrics.title(n): [metrics.figure(x) if x else units.MISSING for x in row] for n, row in found.items()}

    @property
    def rows(self) -> list[AlignedRow]:
        sides = _with_common_nodes([column.benchmark for column in self.columns])
        keys = _alignment(sides)
        cells: dict[str, list[list[Layer]]] = defaultdict(lambda: [[] for _ in self.columns])
        for index, side in enumerate(sides):
            for layer, key in zip(side, keys[index], strict=True):
                cells[key][index].append(layer)
        rows = []
        for key, row in cells.items():
            layers = [layer for cell in row for layer in cell]
            main = max(layers, key=lambda layer: layer.time)
            nodes = list(dict.fromkeys(node.partition(":")[2] for layer in layers for node in layer.nodes))
            rows.append(AlignedRow(main.title if nodes else key[1:], nodes, families.of_op(main.op), row))
        return sorted(rows, key=lambda row: -max(seconds or 0 for seconds in row.seconds))

    def chart_data(self) -> dict[str, object]:
        stacks: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(self.columns))
        for index, column in enumerate(self.columns):
            for layer in column.benchmark.layers:
                stacks[families.of_op(layer.op)][index] += layer.time
            if not column.benchmark.layers:
                stacks["other"][index] = column.latency
        ordered = [[key, name, stacks[key]] for key, name in families.NAMES.items() if key in stacks]
        return {"columns": [column.label for column in self.columns], "stacks": ordered}


def side_by_side(jobs: list[JobResult]) -> list[Group]:
    """Return a group for each benchmark of a run that has results for several variants or partitions."""
    columns = defaultdict(list)
    for position, job in enumerate(jobs):
        for number, benchmark in enumerate(job.benchmarks, start=1):
            if benchmark.latency is None:
                continue
            variant = benchmark.name.removeprefix(f"{benchmark.variant_of}/") if benchmark.variant_of else ""
            label = " on ".join(filter(None, [variant, job.partition if len(jobs) > 1 else ""]))
            column = Column(label, f"{position}-b{number}", benchmark, benchmark.latency.median, job.hardware)
            columns[benchmark.variant_of or benchmark.name].append(column)
    return [Group(name, found) for name, found in columns.items() if len(found) > 1 and _adds(found, len(jobs))]


def _adds(columns: list[Column], jobs: int) -> bool:
    """Return whether the table adds anything. For the commands of one job, the table of baselines says it all."""
    return jobs > 1 or any(x.benchmark.layers for x in columns) or not any(x.benchmark.baselines for x in columns)


def _with_common_nodes(columns: list[Benchmark]) -> list[list[Layer]]:
    """Return each column's layers, with each node called COLUMN:ID after the first column that has it."""
    names: list[dict[str, str]] = []
    for at, model in enumerate(column.model for column in columns):
        own: dict[str, str] = {}
        for earlier, known in zip((column.model for column in columns), names, strict=False):
            if model and earlier and len(own) < len(model.nodes):
                is_same = model.files[:1] == earlier.files[:1] and model.path == earlier.path
                matches = {x: x for x in known} if is_same else match_nodes(earlier.nodes, model.nodes)
                taken = set(own.values())
                own = {ours: known[theirs] for ours, theirs in matches.items() if known[theirs] not in taken} | own
        names.append({node.id: f"{at}:{node.id}" for node in (model.nodes if model else [])} | own)
    pairs = zip(columns, names, strict=True)
    return [[replace(x, nodes=[own.get(n, f":{n}") for n in x.nodes]) for x in side.layers] for side, own in pairs]


def _alignment(sides: list[list[Layer]]) -> list[list[str]]:
    """Return a key for each layer. Layers get the same key if a source node joins them in any column."""
    leader: dict[str, str] = {}

    def find(node: str) -> str:
        while (above := leader.setdefault(node, node)) != node:
            leader[node] = leader[above]
            node = leader[node]
        return node

    # A node that feeds several fused kernels would join them all into one row.
    shared = {n for layers in sides for n, uses in Counter(n for x in layers for n in x.nodes).items() if uses > 1}
    own = [[[n for n in layer.nodes if n not in shared] or layer.nodes for layer in layers] for layers in sides]
    for nodes in (nodes for side in own for nodes in side):
        for node in nodes[1:]:
            leader[find(node)] = find(nodes[0])

    def key(layer: Layer, nodes: list[str]) -> str:
        return f"+{find(nodes[0])}" if nodes else f"-{INSERTED if layer.origin == 'inserted' else layer.id}"

    return [list(map(key, layers, nodes)) for layers, nodes in zip(sides, own, strict=True)]


def _machine(hardware: Hardware | None) -> dict[str, str]:
    if hardware is None:
        return {}
    return {"CPU": hardware.cpu} | ({"Image": hardware.image.partition("@")[0]} if hardware.image else {})


def _settings(benchmark: Benchmark) -> dict[str, str]:
    if benchmark.model is None:
        return {"Command": benchmark.command or ""}
    return {
        "Model": benchmark.model.path,
        "Threads": str(benchmark.threads),
        "Inputs": ", ".join(dict.fromkeys(units.shape(tensor.shape) for tensor in benchmark.model.inputs)),
        "Providers": ", ".join(benchmark.providers) or "CPU",
        **benchmark.versions,
        **benchmark.settings,
    }
