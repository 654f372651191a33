"""What TIDL prints and writes. The layouts are those of edgeai-tidl-tools 11.00; none was seen on a board."""

import re
from dataclasses import dataclass

_NUMBER = re.compile(r"\d{1,18}")


@dataclass(frozen=True)
class NetLayer:
    op: str
    output: str
    macs: int


def offloaded(printed: str) -> tuple[int, int] | None:
    """Return how many nodes were offloaded, and how many there are."""
    found = re.findall(r"Offloaded Nodes\s*-\s*(\d{1,9}),\s*Total Nodes\s*-\s*(\d{1,9})", printed)
    found = found or re.findall(r"(\d{1,9}) nodes delegated out of (\d{1,9}) nodes", printed)
    return (int(found[-1][0]), int(found[-1][1])) if found else None


def memory_taken(printed: str) -> int | None:
    found = re.findall(r"MEM: Alloc's: \d+ alloc's of (\d{1,18}) bytes", printed)
    return int(found[-1]) if found else None


def cycle_tables(printed: str) -> list[dict[int, int]]:
    """Return a table for each subgraph in each inference, with each layer's cycles by its number."""
    tables: list[dict[int, int]] = []
    table: dict[int, int] = {}
    titles: list[str] = []
    for line in printed.splitlines():
        cells = [cell.strip() for cell in line.strip().rstrip(",").split(",")]
        if cells[0] == "Layer" and "Layer Cycles" in cells:
            table, titles = {}, cells
        elif titles and "Sum of Layer Cycles" in line:
            tables.append(table)
            titles = []
        elif titles and len(cells) == len(titles):
            number, cycles = cells[0], cells[titles.index("Layer Cycles")]
            if _NUMBER.fullmatch(number) and _NUMBER.fullmatch(cycles):
                table[int(number)] = int(cycles)
    return tables


def layer_names(layer_info: str) -> dict[int, str]:
    """Return the layers' names by number. A line has a layer's number, its data's number and its name."""
    return {
        int(number): name.strip()
        for number, name in re.findall(r"^\s*(\d{1,9})\s+\d+\s+(.+)$", layer_info, re.MULTILINE)
    }


def net_layers(net_log: str) -> dict[int, NetLayer]:
    layers: dict[int, NetLayer] = {}
    titles: list[str] = []
    for line in net_log.splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if {"Num", "TIDL Layer Name", "Out Data Name", "MACS"} <= set(cells):
            titles = cells
        elif (
            titles
            and len(cells) > max(3, titles.index("Out Data Name"), titles.index("TIDL Layer Name"))
            and _NUMBER.fullmatch(cells[0])
            and _NUMBER.fullmatch(cells[-1])
        ):
            op, output = (cells[titles.index(name)] for name in ("TIDL Layer Name", "Out Data Name"))
            layers[int(cells[0])] = NetLayer(op.removeprefix("TIDL_").removesuffix("Layer"), output, int(cells[-1]))
    return layers
