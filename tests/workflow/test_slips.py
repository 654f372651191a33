"""Slips that could switch a gate off are errors, and their innocent neighbours are not."""

import pytest

from runner.workflow.parse import parse_workflow
from runner.workflow.spec import Limit


def parse(keys="", *, subject="model: m.onnx", on="push", after=""):
    """`keys` go on line 6, in a benchmark; `after` starts on line 7."""
    text = f"on: {on}\nsteps:\n  run:\n    a:\n      {subject}\n      {keys}\n{after}\n"
    return parse_workflow("w.yml", text.encode())


def benchmark(keys, **more):
    file = parse(keys, **more)
    assert file.problems == []
    return file.workflow.benchmarks[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("limts: {latency: {max: 15ms}}", 'did you mean "limits"?'),
        ("shape: {batch: 4}", 'did you mean "shapes"?'),
        ("GATE: true", 'did you mean "gate"?'),
        ("evn: {A: 1}", 'did you mean "env"?'),
        ("higher-is-better: true", 'did you mean "higher_is_better"?'),
        ("inputs: {path: x, resise: 3}", 'did you mean "resize"?'),
        ("variants: {v: {treshold: 1%}}", 'did you mean "threshold"?'),
        ("limits: {latency: {min: 1ms, maxx: 15ms}}", 'did you mean "max"?'),
        ("limits: {latency: {min: 1ms, below: 15ms}}", 'unknown key "below"'),
        ("limits: {latncy: {max: 15ms}}", 'did you mean "latency"?'),
        ("limits: {speed: {min: 3}}", 'unknown limit "speed"'),
        ("gate: [speed]", 'unknown metric "speed"'),
        ("latency: {max: 15ms}", 'under a benchmark\'s "limits"'),
        ("variants: {v: {}, limits: {latency: {max: 15ms}}}", 'under a benchmark\'s "limits"'),
        ("inputs: {path: x, labels: y}", "directly under a benchmark's name"),
        ("quantize: {type: int8, limits: {sqnr: {min: 20}}}", "directly under a benchmark's name"),
        ("b: {model: other.onnx}", 'directly under "run"'),
        ("model: other.onnx", "also set on line 5"),
        ("limits: {size: {max: 1MB}, size: {min: 1kB}}", "also set on line 6"),
        ("limits: {size: {max: 1MB, max: 1GB}}", "also set on line 6"),
        ("limits: {latency: {max: 1ms}, runtime: {max: 1s}}", 'the same limit as "latency"'),
        ("variants: {v: {threads: 1}, v: {threads: 2}}", "also set on line 6"),
        ("threshold: 5", "5% or 500%"),
        ("threshold: 1.0", "1% or 100%"),
        ("threshold: -0.1", "0 or more"),
        ("limits: {latency: {max: 100}}", "100ms or 100s"),
        ("limits: {load_time: {max: 0.5}}", "0.5ms or 0.5s"),
        ("limits: {accuracy_drop: {max: 1}}", "1% or 100%"),
        ("limits: {accuracy: {min: 75}}", "75% or 0.75"),
        ("limits: {offloaded: {min: 150%}}", "at most 100%"),
        ("limits: {memory: {max: 200}}", "200MB or 200B"),
        ("limits: {gpu_energy: {max: 20}}", "20mJ or 20J"),
    ],
)
def test_a_slip_in_a_benchmark_is_an_error(keys, words):
    file = parse(keys)
    assert file.workflow is None
    assert file.error.startswith("w.yml:6: ")
    assert words in file.error


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("paramters: {timeout: 5}", 'did you mean "parameters"?'),
        ("parameters: {partition: board}", 'did you mean "partitions"?'),
        ("threshold: 1%", "directly under a benchmark's name"),
        ("parameters: {gate: [instructions]}", "directly under a benchmark's name"),
        ("  limits: {latency: {max: 1ms}}", "directly under a benchmark's name"),
        ("  b: {command: x}", 'directly under "run"'),
        ("pull_request:", 'directly under "on"'),
        ("    a: {command: x}", "also set on line 4"),
        ("  run: {b: {command: x}}", "also set on line 3"),
        ("      limits: {size: {max: 1MB}}", "also set on line 6"),
        ("on: pull_request", "also set on line 1"),
    ],
)
def test_a_slip_at_another_level_is_an_error(after, words):
    error = parse("limits: {latency: {max: 15ms}}", after=after).error
    assert error.startswith("w.yml:7: ")
    assert words in error


@pytest.mark.parametrize(
    "on",
    [
        "pussh",
        "schedule",
        "[push, pull_requests]",
        "[Push, pull_request]",
        "{push: , pull-request: }",
        "{push: {branch: main}}",
        "{push: {paths_ignore: [docs]}}",
        "{push: {pull_request: }}",
    ],
)
def test_a_slip_in_the_events_is_an_error_whatever_the_event(on):
    file = parse(on=on)
    assert (file.workflow, file.triggers) == (None, None)
    assert file.error.startswith("w.yml:1: on")


@pytest.mark.parametrize(
    "given",
    [
        {"keys": "comment: the large one"},
        {"keys": "description: the large one"},
        {"keys": "env: {A: 1, A: 2}"},
        {"keys": "model: m.onnx"},
        {"keys": "threads: 1", "after": "      threads: 2"},
        {"after": "name: Benchmarks"},
        {"after": "env: {A: 1}"},
        {"after": "common: &common {command: x, threshold: 1%}"},
        {"on": "workflow_dispatch"},
        {"on": "[push, pull_request_target, merge_group]"},
        {"on": "{push: , pull_request_review: , workflow_dispatch: }"},
        {"on": "{schedule: []}"},
    ],
    ids=str,
)
def test_other_unknown_and_repeated_keys_only_warn(given):
    file = parse(**given)
    assert file.problems
    assert file.workflow.notes == [problem.at("w.yml") for problem in file.problems]


@pytest.mark.parametrize(("written", "value"), [("5%", 0.05), ("500%", 5), ("0.05", 0.05), ("0", 0), ("", 0.02)])
def test_a_threshold_with_one_reading_is_accepted(written, value):
    assert benchmark(f"threshold: {written}").threshold == value


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("latency", "0", 0),
        ("latency", "0.1s", 0.1),
        ("macs", "350000", 350_000),
        ("sqnr", "25", 25),
        ("base_sqnr", "40dB", 40),
        ("offloaded", "1", 1),
        ("offloaded", "0.9", 0.9),
        ("ram", "65536", 65536),
        ("size", "200B", 200),
    ],
)
def test_a_bound_with_one_reading_is_accepted(name, written, value):
    assert benchmark(f"limits: {{{name}: {{min: {written}}}}}").limits[name].min == value


def test_a_programs_own_metrics_keep_free_names_and_plain_numbers():
    manual = {"subject": "command: x", "after": "      mode: manual\n      gate: [latencies]"}
    limits = benchmark("limits: {latencies: {max: 100}, accuracy: {min: 75}}", **manual).limits
    assert limits == {"latencies": Limit(max=100), "accuracy": Limit(min=75)}
    assert "100ms or 100s" in parse("limits: {duration_time: {max: 100}}", **manual).error
    assert "2mJ or 2J" in parse("limits: {energy-pkg: {max: 2}}", **manual).error


def test_a_variant_may_replace_its_parents_limit_under_another_spelling():
    variants = "      variants: {v: {limits: {runtime: {max: 2s}}}}"
    assert benchmark("limits: {latency: {max: 1s}}", after=variants).limits["latency"].max == 2


@pytest.mark.parametrize(
    ("subject", "name", "bound", "need"),
    [
        ("command: x", "macs", "1k", 'a "model"'),
        ("command: x", "load_time", "1s", 'a "model"'),
        ("command: x", "gpu_energy", "1J", '"energy: true"'),
        ("model: m.onnx", "accuracy", "75%", '"labels"'),
    ],
)
def test_a_limit_that_does_not_apply_is_kept_with_a_warning(subject, name, bound, need):
    workflow = parse(f"limits: {{{name}: {{min: {bound}}}}}", subject=subject).workflow
    assert list(workflow.benchmarks[0].limits) == [name]
    assert f"limits.{name}: will fail the check, because it needs {need}." in workflow.notes[0]


def test_the_flag_reads_a_threshold_as_a_workflow_does(daisy):
    compare = ("compare", "--command", "true", "true", "--budget", 0.01, "--threshold")
    assert "5% or 500%" in daisy(*compare, 5, status=2).stderr
    assert daisy.json(*compare, "5000%")["comparison"]["threshold"] == 50
