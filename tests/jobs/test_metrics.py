"""Counters, energy, profiles and variants."""

import time
from collections import Counter

import msgspec
import psutil
import pytest

from runner.blame.functions import changed_functions
from runner.measure.compare import metric_changes
from runner.measure.profilers.sampling import UNSEEN_STACK, Call, summarise
from runner.probe.meters import Meters
from runner.report import markdown
from runner.results.benchmark import Metric
from runner.results.profile import UNSEEN
from runner.results.run import JobResult
from runner.workflow.spec import BenchmarkSpec
from tests.support import graphs, needs

COUNTING = "awk 'BEGIN {{ for (i = 0; i < {}; i++) sum += i }}'"
THREADED = "int main() { pthread_t t; pthread_create(&t, 0, f, 0); return pthread_join(t, 0); }"
PROGRAM = """
    def steady(): sum(i * i for i in range(6_000_000))
    def grown():
        for _ in range({}): pass
    steady(); grown()
"""


@pytest.fixture
def cnn(project):
    project.write("m.onnx", graphs.small_cnn().SerializeToString())
    return {"model": "m.onnx"}


@pytest.mark.part
def test_instructions_repeat_and_include_children(daisy, project, cnn):
    needs.program("valgrind")
    once, asked = COUNTING.format(100_000), {"metrics": ["instructions"]}
    commands = {"once": once, "again": once, "twice": f"{once}; ({once})"}
    project.workflow({name: asked | {"command": text} for name, text in commands.items()} | {"model": asked | cnn})
    *_, model = found = daisy.job(project)["benchmarks"]
    once, again, twice, inference = (each["metrics"]["instructions"]["median"] for each in found)
    assert again == pytest.approx(once, rel=0.01)
    assert twice == pytest.approx(2 * once, rel=0.1)
    assert model["model"]["macs"] / 64 < inference < 5 * model["model"]["macs"]


@pytest.mark.part
def test_what_cannot_be_measured_has_a_reason_and_no_zero(daisy, project):
    needs.perf()
    names = ["runtime", "page_faults", "flops_sp", "br_misp_ratio", "l2_volume", "cuda:::dram__bytes"]
    touching = "python -c 'b\"x\" * 400_000_000'"
    project.workflow({"it": {"command": touching, "metrics": names, "profiler": "nsys", "kernels": True}})
    [found] = daisy.job(project)["benchmarks"]
    assert found["metrics"]["page_faults"]["median"] > 200
    for name in names[2:]:
        assert (name in found["metrics"]) != (name in found["unavailable"])
    notes = " ".join(found["notes"])
    assert all(words in notes for words in ("CUPTI", "nsys is not supported", "per GPU kernel were not collected"))


@pytest.mark.part
def test_energy_comes_from_a_sensor_or_is_estimated(daisy, project, cnn, tmp_path):
    (sensor := tmp_path / "hwmon/power1_input").parent.mkdir()
    sensor.write_text("5000000\n")
    daisy.partitions(
        metered={"power_sensor": str(sensor), "mounts": str(sensor.parent)},
        rated={"power_sensor": "/nowhere/power1_input", "watts": 5},
    )
    project.workflow(
        {"nap": {"command": "sleep 0.5", "energy": True}, "model": cnn | {"energy": True}},
        partitions=["metered", "rated"],
    )
    [run] = daisy.json("run", project.path)["runs"]
    for job in run["jobs"]:
        for found, most in zip(job["benchmarks"], (1.5, 10), strict=True):
            energy = found["metrics"]["energy"]
            assert 1 / most < energy["median"] / (5 * found["latency"]["median"]) < most
            assert energy["estimated"] == (job["partition"] == "rated")


@pytest.mark.part
def test_the_function_that_grew_is_in_the_comment(daisy, project):
    project.write("work.py", PROGRAM.format(1))
    project.workflow({"it": {"command": "python work.py", "profiler": "py-spy", "measurements": 6, "threshold": 0.2}})
    project.commit()
    project.write("work.py", PROGRAM.format(50_000_000))
    [found] = daisy.job(project, "--base", "HEAD", status=1)["benchmarks"]
    assert found["comparison"]["functions"][0]["name"] == "grown"
    assert {frame["base_seconds"] for frame in found["profile"]["frames"] if frame["name"] == "grown"} == {0}
    [stored] = daisy.home.glob("results/1/*.json")
    assert "| `grown`" in markdown.comment([msgspec.json.decode(stored.read_bytes(), type=JobResult)], None)


@pytest.mark.part
@pytest.mark.parametrize("then", ["sleep 0.5; python second.py", "python -c '\nimport second\n'"])
def test_py_spy_follows_one_python_after_another(daisy, project, then):
    for name in ("first", "second"):
        project.write(f"{name}.py", f"def {name}():\n    for _ in range(30_000_000): pass\n{name}()")
    project.workflow({"it": {"command": f"python first.py; {then}", "profiler": "py-spy", "measurements": 1}})
    [found] = daisy.job(project)["benchmarks"]
    names = [function["name"] for function in found["profile"]["functions"] if function["name"] != UNSEEN]
    assert set(names[:2]) == {"first", "second"}


@pytest.mark.part
@pytest.mark.parametrize("env", [{}, {"LD_PRELOAD": "which/makes/every/program/complain.so"}])
def test_other_programs_are_not_counted_as_python(daisy, project, env):
    project.write("work.py", "from time import monotonic as now\nend = now() + 0.4\nwhile now() < end: pass")
    command = f"python work.py; {COUNTING.format(100_000_000)}"
    project.workflow({"it": {"command": command, "profiler": "py-spy", "measurements": 1, "env": env}})
    [found] = daisy.job(project)["benchmarks"]
    assert found["profile"]["functions"][0]["name"] == UNSEEN


def spied(python, unseen):
    stacks = +Counter({(Call("work", "work.py"),): python, UNSEEN_STACK: unseen})
    return summarise(stacks, "py-spy", "", stacks.total() / 249)


@pytest.mark.parametrize(
    ("python", "unseen", "grown"), [(75, 75, [UNSEEN]), (75, 10, []), (60, 15, []), (150, 0, ["work"])]
)
def test_growth_that_py_spy_did_not_see_is_not_blamed_on_a_function(python, unseen, grown):
    head = spied(python, unseen)
    assert (head.samples, [each.name for each in changed_functions(spied(75, 0), head)]) == (python, grown)


@pytest.mark.parametrize(
    ("base", "head", "changed"),
    [
        ((30, 0), (6, 24), set()),
        ((6, 24), (30, 0), set()),
        ((24, 96), (120, 0), set()),
        ((100, 24), (300, 0), {"work"}),
    ],
)
def test_the_time_until_py_spy_finds_a_process_is_no_change(base, head, changed):
    assert {each.name for each in changed_functions(spied(*base), spied(*head))} == changed


@pytest.mark.part
def test_a_profile_with_more_samples_than_cpu_time_says_so(daisy, project):
    """Waiting for a core depends on the machine's load. A child that nobody waits for gives the same surplus."""
    child = "from time import monotonic as now\nend = now() + 1.5\nwhile now() < end: pass"
    parent = "import signal, subprocess\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
    project.write("work.py", f"{parent}subprocess.run(['python', '-c', {child!r}])")
    project.workflow({"it": {"command": "python work.py", "profiler": "py-spy", "measurements": 1}})
    [found] = daisy.job(project)["benchmarks"]
    assert found["profile"]["crowded"]
    assert any("waited for a core" in note for note in found["notes"])


@pytest.mark.parametrize(("first", "second", "grown"), [(1000, 1000, []), (1000, 2333, ["second"])])
@pytest.mark.parametrize("unseen_in_base", [0, 1000])
def test_a_crowded_profile_blames_only_a_function_that_outgrew_the_rest(first, second, grown, unseen_in_base):
    def profile(first, second, unseen, seconds):
        counts = {(Call("first", ""),): first, (Call("second", ""),): second, UNSEEN_STACK: unseen}
        return msgspec.structs.replace(summarise(+Counter(counts), "py-spy", "", seconds), crowded=not unseen)

    changes = changed_functions(profile(1000, 1000, unseen_in_base, 3), profile(first, second, 0, 5))
    assert [each.name for each in changes] == grown


@pytest.mark.part
def test_a_command_that_fails_under_py_spy_is_quoted_and_the_partition_is_not_blamed(daisy, project):
    command = "if test -e ran; then echo no second time; exit 7; fi; touch ran"
    project.workflow({"it": {"command": command, "profiler": "py-spy", "measurements": 1}})
    [note] = [note for note in daisy.job(project)["benchmarks"][0]["notes"] if "py-spy" in note]
    assert note.startswith("Unavailable: the profile, because under py-spy, the command exited with status 7.")
    assert ("no second time" in note, "py-spy>" in note) == (True, False)


@pytest.mark.part
def test_perf_sees_only_the_enabled_stretches(daisy, project):
    needs.perf()
    say = 'say() { echo $1 >"$PERF_CTL_FIFO"; read -r _ <"$PERF_ACK_FIFO"; }; '
    command = f"{say} head -c 50M /dev/zero | md5sum; say enable; {COUNTING.format(3_000_000)}; say disable"
    project.workflow({"it": {"command": command, "mode": "control", "profiler": "perf"}})
    [found] = daisy.job(project)["benchmarks"]
    programs = {frame["name"] for frame in found["profile"]["frames"] if frame["parent"] is None}
    assert programs & {"awk", "md5sum"} == {"awk"}


@pytest.mark.part
def test_a_profiler_that_finds_nothing_costs_only_the_profile(daisy, project):
    project.workflow({"it": {"command": "sleep 0.1", "profiler": "py-spy"}})
    [found] = daisy.job(project)["benchmarks"]
    assert (found["status"], found["profile"], list(found["unavailable"])) == ("ok", None, ["profile"])


def test_variants_take_turns_beside_every_baseline_and_one_may_fail(daisy, project):
    variants = {
        "a": {"env": {"NAP": 0.02}, "tags": {"baseline": True}},
        "b": {"env": {"NAP": 0.2}, "tags": {"baseline": True}},
        "c": {"env": {"NAP": 0.2}},
        "broken": {"command": "false"},
    }
    command = "printf ${DAISY_BENCHMARK#*/} >>order; sleep $NAP"
    project.workflow({"v": {"command": command, "measurements": 4, "variants": variants}, "after": "cat order"})
    a, _, c, broken, _ = daisy.job(project, status=1)["benchmarks"]
    assert "abccbaabccba" in daisy.log(1)
    assert [ratio["baseline"] for ratio in c["baselines"]] == ["v/a", "v/b"]
    assert c["baselines"][0]["ratio"] > 2 > c["baselines"][1]["ratio"] > 0.5 > a["baselines"][0]["ratio"]
    assert (broken["status"], broken["baselines"]) == ("failed", [])
    assert [each["name"] for each in daisy.job(project, "--tag", "baseline=true")["benchmarks"]] == ["v/a", "v/b"]


def test_doubtful_times_come_with_their_remedy(daisy, project):
    cold = {"command": "test -e $DAISY_BENCHMARK || sleep 1; touch $DAISY_BENCHMARK; sleep 0.02", "measurements": 3}
    project.workflow({"short": {"command": ":", "measurements": 9}, "cold": cold, "warmed": cold | {"warmup": 1}})
    short, cold, warmed = daisy.job(project)["benchmarks"]
    assert "Give it more work" in short["notes"][0]
    assert '"warmup: 1"' in cold["notes"][0]
    assert max(warmed["latency"]["samples"]) < 1


@pytest.mark.slow
def test_endless_output_is_cut(daisy, project):
    project.workflow({"loud": "yes | head -c 300M; echo the end"})
    process, most = daisy.start("run", project.path), 0
    while process.poll() is None:
        most = max(most, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.02)
    daisy.finish(process)
    log = daisy.log(1)
    assert (len(log) < 1_200_000, "the end" in log, most < 250e6) == (True, True, True)


@pytest.mark.part
def test_a_count_that_fails_trips_its_gate_and_threads_are_counted_again(daisy, project):
    needs.program("valgrind")
    meters = Meters(["instructions"], None)
    meters.attach(0)
    if meters.over_loop(list)["readings"]:
        pytest.skip("this CPU counts instructions itself")
    project.write("t.c", "#include <pthread.h>\nvoid *f(void *x) { return x; }\n" + THREADED)
    asked = {"metrics": "instructions", "gate": "instructions"}
    broken = asked | {"command": "true", "env": {"VALGRIND_OPTS": "--bogus"}}
    project.workflow({"broken": broken, "threads": asked | {"command": "./t"}}, build="cc -pthread t.c -o t")
    broken, threads = daisy.job(project, status=1)["benchmarks"]
    assert [gate["tripped"] for gate in broken["gates"]] == [True]
    assert len(threads["metrics"]["instructions"]["samples"]) == 4


def test_measured_energy_is_not_set_against_an_estimate():
    measured, estimated = (Metric("J", 1, [1] * 4, "a source", estimated=each) for each in (False, True))
    assert metric_changes({"energy": estimated}, {"energy": measured}, BenchmarkSpec(name=""), 1) == {}
