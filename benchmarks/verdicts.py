"""The live trial of `daisy compare`: python -m benchmarks.verdicts [COUNT] [--folder DIR].

COUNT trials of equal work, and a fifth as many each of a 3% slowdown and of a changed layer. Every other one runs
beside a noisy neighbour. Each is saved as it ends, so the same command goes on where it was stopped.
"""

import argparse
import compileall
import contextlib
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import peers, verdict_cases
from benchmarks.alternating import DAISY, summary
from benchmarks.neighbour import neighbour

VERDICTS = ("slower", "faster", "unchanged", "inconclusive")
GROUP = 6  # Three kinds of work, each quiet and noisy.
ASV_EVERY, PYPERF_EVERY = 6, 50  # Groups of equal work. pyperf takes most of a minute a verdict.


def trials(count):
    """Mixed, so that a trial that is stopped early has some of each."""
    for index in range(count):
        yield "equal", index
        if index % 5 == 0:
            yield from (("3%", index // 5), ("blame", index // 5))


def compare(case, *flags):
    started = time.perf_counter()
    argv = [DAISY, "compare", case.base, case.head, "--json", *case.flags, *flags]
    done = subprocess.run(argv, capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert result["status"] == "ok", result["error"]
    assert not result["comparison"]["identical"]
    return result, time.perf_counter() - started


def take(kind, index, folder):
    work = (verdict_cases.ARCHITECTURES if kind == "blame" else verdict_cases.WORKS)[index % 3]
    if kind == "blame":
        case = verdict_cases.planted(work, index, folder)
    else:
        case = (verdict_cases.equal if kind == "equal" else verdict_cases.three_percent)(work, folder)
    record = {"kind": kind, "index": index, "work": work, "noisy": bool(index % 2)}
    with neighbour(f"{index}{len(kind)}") if record["noisy"] else contextlib.nullcontext():
        result, record["seconds"] = compare(case)
        if kind == "equal":
            record |= ask_peers(case, work, index // GROUP, folder)
    comparison, layers = result["comparison"], result["comparison"]["layers"]
    wrong = [each["id"] for each in layers if each["blamed"] and not set(each["nodes"]) & set(case.touched)]
    first = bool(layers and case.touched and layers[0]["blamed"] and case.touched[0] in layers[0]["nodes"])
    figures = {name: comparison[name] for name in ("verdict", "ratio", "interval", "rounds")}
    return record | figures | {"latency": result["latency"]["median"], "right_first": first, "wrong": wrong}


def ask_peers(case, work, group, folder):
    setup, found = peers.setup_code(case.base, is_command=work == "command"), {}
    if group % ASV_EVERY == 0:
        asv, started = peers.Asv(folder / "asv"), time.perf_counter()
        found |= {"asv": asv.alarms(setup), "asv_seconds": time.perf_counter() - started}
    if group % (2 * ASV_EVERY) == 0 and work != "command":
        found["seconds_at_10%"] = compare(case, "--threshold", "0.1")[1]
    if group % PYPERF_EVERY == 0:
        found["pyperf"] = peers.pyperf_alarms(setup, folder)
    return found


def counted(records, test):
    return f"{sum(map(bool, map(test, records)))}/{len(records)}"


def report(records):
    groups = defaultdict(list)
    for each in records:
        groups[each["kind"], f"{each['work']}, {'noisy' if each['noisy'] else 'quiet'}"].append(each)
        groups[each["kind"], "~ all"].append(each)
    for (kind, name), found in sorted(groups.items()):
        parts = [f"{word} {counted(found, lambda each, word=word: each['verdict'] == word)}" for word in VERDICTS]
        parts += [
            f"median {key} {statistics.median(x[key] for x in found):.4g}" for key in ("ratio", "latency", "seconds")
        ]
        if kind == "blame":
            parts.append(f"right layer first {counted(found, lambda each: each['right_first'])}")
        parts.append(f"untouched layer blamed {counted(found, lambda each: each['wrong'])}")
        print(f"{kind}, {name}: {'; '.join(parts)}")
        for peer in ("asv", "pyperf"):
            if asked := [each for each in found if peer in each]:
                print(f"    false alarms of {peer}: {counted(asked, lambda each, peer=peer: each[peer])}")
        for key in ("seconds", "seconds_at_10%"):
            if timed := [each for each in found if "asv" in each and key in each]:
                theirs = statistics.median(each["asv_seconds"] for each in timed)
                print(f"    {key} over asv's {theirs:.3g}: {summary([x[key] / x['asv_seconds'] for x in timed])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=300)
    parser.add_argument("--folder", type=Path, default=Path(".trial"))
    parser.add_argument("--report", action="store_true", help="only print the counts so far")
    given = parser.parse_args()
    folder = given.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["DAISY_HOME"] = str(folder / "home")
    file = folder / "trials.jsonl"
    records = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
    done = {(each["kind"], each["index"]) for each in records}
    if wanted := [] if given.report else [trial for trial in trials(given.count) if trial not in done]:
        compileall.compile_dir(Path(__file__).parents[1] / "runner", quiet=1)  # As an installed copy is.
        compare(verdict_cases.equal("small model", folder))  # What happens once for a home is left out.
    for kind, index in wanted:
        records.append(take(kind, index, folder))
        with file.open("a") as opened:
            print(json.dumps(records[-1]), file=opened)
        print(kind, index, *(records[-1][key] for key in ("work", "verdict", "seconds")), flush=True)
    report(records)


if __name__ == "__main__":
    main()
