"""Which perf events stand behind each name in `metrics`."""

import re
from dataclasses import dataclass

from .machine import read

Event = tuple[int, int]
"""The `type` and `config` of perf_event_open(2)."""

_HARDWARE, _SOFTWARE, _CACHE, _RAW = 0, 1, 3, 4
_GENERIC = ("cycles", "instructions", "cache_references", "cache_misses", "branches", "branch_misses")
_L1_LOAD_MISSES, _LAST_LEVEL_LOAD_MISSES = (_CACHE, 0x10000), (_CACHE, 0x10002)
_LINE_BYTES = 64
NEVER_ZERO = ((_HARDWARE, 0), (_HARDWARE, 1))
"""Cycles and instructions. Some hypervisors offer counters that never move."""
_DOUBLE, _SINGLE = ("flop_dp", "flops_dp", "flop_fp64"), ("flop_sp", "flops_sp", "flop_fp32")
# A raw event means something else, without any error, on a CPU that does not have it.
_WITH_FP_ARITH = re.compile(r"broadwell|skylake|icelake|sapphire_rapids|granite_rapids")
NAMES = (
    *(*_GENERIC, "page_faults", "br_misp_ratio", *_DOUBLE, *_SINGLE),
    *("memory_volume", "dram_volume", "l2_volume", "memory_bandwidth"),
)


@dataclass(frozen=True)
class Recipe:
    unit: str
    weights: dict[Event, int]
    source: str
    estimated: bool = False
    over: Event | None = None
    per_second: bool = False


def recipes(top: str = "") -> dict[str, Recipe]:
    """Those of NAMES for which this CPU's events are known. `top` is where /proc and /sys are found."""
    cpuinfo = read(f"{top}/proc/cpuinfo")
    plain = {name: (_HARDWARE, config) for config, name in enumerate(_GENERIC)} | {"page_faults": (_SOFTWARE, 2)}
    found = {name: Recipe("", {event: 1}, "perf event, in user space") for name, event in plain.items()}
    found["br_misp_ratio"] = Recipe("share", {plain["branch_misses"]: 1}, "of branches", over=plain["branches"])
    # Elsewhere, the generic cache misses are those of the first or the second level.
    misses = {plain["cache_misses"] if "GenuineIntel" in cpuinfo else _LAST_LEVEL_LOAD_MISSES: _LINE_BYTES}
    about = "from last-level cache misses, without write-backs"
    found["memory_volume"] = found["dram_volume"] = Recipe("B", misses, about, estimated=True)
    found["memory_bandwidth"] = Recipe("B/s", misses, about, estimated=True, per_second=True)
    found["l2_volume"] = Recipe("B", {_L1_LOAD_MISSES: _LINE_BYTES}, "from first-level cache misses", estimated=True)
    if _WITH_FP_ARITH.fullmatch(read(f"{top}/sys/bus/event_source/devices/cpu/caps/pmu_name").strip()):
        found |= dict.fromkeys(_DOUBLE, _fp_arith({0x01: 1, 0x04: 2, 0x10: 4, 0x40: 8}))
        found |= dict.fromkeys(_SINGLE, _fp_arith({0x02: 1, 0x08: 4, 0x20: 8, 0x80: 16}))
    elif _is_zen_2_or_later(cpuinfo):
        both = Recipe("FLOP", {(_RAW, 0x0F03): 1}, "of every precision: this CPU counts them together", estimated=True)
        found |= dict.fromkeys((*_DOUBLE, *_SINGLE), both)
    return found


def _fp_arith(lanes: dict[int, int]) -> Recipe:
    """Intel counts instructions by their width, and a fused multiply-add twice."""
    return Recipe("FLOP", {(_RAW, mask << 8 | 0xC7): count for mask, count in lanes.items()}, "FP_ARITH_INST_RETIRED")


def _is_zen_2_or_later(cpuinfo: str) -> bool:
    found = re.search(r"AuthenticAMD\ncpu family\s*: (\d+)\nmodel\s*: (\d+)", cpuinfo)
    return found is not None and (int(found[1]), int(found[2])) >= (0x17, 0x30)
