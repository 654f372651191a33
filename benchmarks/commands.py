"""our median for a 50 ms command over hyperfine's (target: within 2%)."""

import json
import statistics

from benchmarks.alternating import DAISY, compare, output, seconds
from tests.support import needs

PAIRS, RUNS, WANTED_SECONDS = 100, 10, 0.05
COUNTING = "awk 'BEGIN {{ for (i = 0; i < {}; i++) sum += i }}'"


def ours(project, command):
    benchmark = {"command": command, "measurements": RUNS, "warmup": 1}
    (project / ".daisy/bench.yml").write_text(json.dumps({"on": "push", "steps": {"run": {"it": benchmark}}}))
    [run] = json.loads(output(DAISY, "run", project, "--json"))["runs"]
    return run["jobs"][0]["benchmarks"][0]["latency"]["median"]


def hyperfine(file, command):
    output("hyperfine", "--warmup", 1, "--runs", RUNS, "--export-json", file, command)
    return json.loads(file.read_text())["results"][0]["median"]


def main(folder):
    needs.program("hyperfine")
    (folder / "project/.daisy").mkdir(parents=True)
    million = statistics.median(seconds("sh", "-c", COUNTING.format(10**6)) for _ in range(9))
    for command in (f"sleep {WANTED_SECONDS}", COUNTING.format(round(10**6 * WANTED_SECONDS / million))):
        compare(
            command.split()[0],
            lambda command=command: ours(folder / "project", command),
            lambda command=command: hyperfine(folder / "times.json", command),
            PAIRS,
        )
