import json
import textwrap

import jsonschema
import pytest
import yaml

from runner.documents.checking import load_schema
from runner.errors import InputError
from runner.workflow.environment import expand_env
from runner.workflow.parse import parse_workflow, parse_workflows

EVERY_KEY = """\
on:
  push: {branches: [main], tags: ["v*"], paths-ignore: [docs/**]}
  pull_request: {types: [opened, labeled], branches: [main]}
  schedule:
    - cron: "*/60 * * * *"
parameters:
  partitions: [tansy, zinnia]
  timeout: 0.5
  container: ubuntu:24.04
  conda: 3.10
  docc_version: 1.0
steps:
  build: make
  run:
    2mm:
      command: ./2mm | tee $OUT
      measurements: 3
      threshold: 0.025
      cwd: build
      env: {A: 1, B: true, C: , D: 010, E: 1.50, F: off}
      profiler: py-spy
      energy: true
      metrics: [flop_dp, "cuda:::dram"]
      kernels: true
      loops: true
      mode: manual
      control: true
      gate: false
      limits: {latency: {max: 15ms}}
    benchPEP-h:
      measurements: 2
      env: {X: 1}
      variants:
        plain: {command: a, tags: {baseline: true, model: big}}
        tuned: {command: b, metrics: [runtime], env: {Y: 2}, measurements: 4}"""


def parse(text):
    return parse_workflow("w.yml", text if isinstance(text, bytes) else textwrap.dedent(text).encode())


def with_benchmark(line):
    return f"on: push\nsteps:\n  run:\n    a:\n      command: x\n      {line}\n"


def test_every_key_parses_and_values_stay_as_typed():
    file = parse(EVERY_KEY)
    assert file.problems == []
    assert (file.workflow.timeout, file.workflow.conda) == (0.5, "3.10")
    assert file.workflow.benchmarks[0].env == {"A": "1", "B": "true", "C": "", "D": "010", "E": "1.50", "F": "off"}


def test_an_editor_accepts_every_key_and_finds_descriptions():
    document, schema = yaml.safe_load(EVERY_KEY), load_schema("workflow")
    document["on"] = document.pop(True)
    jsonschema.validate(document, schema)
    assert all(entry["description"] for entry in schema["$defs"]["benchmark"]["properties"].values())


def test_each_key_that_is_not_acted_on_has_a_note():
    workflow = parse(EVERY_KEY).workflow
    notes = " ".join([*workflow.notes, *(note for spec in workflow.benchmarks for note in spec.notes)])
    for key in ("labeled", "docc_version", "kernels", "loops"):
        assert f'"{key}" is not acted on' in notes


def test_a_model_key_on_a_command_has_a_note():
    assert "applies to models" in parse(with_benchmark("threads: 2")).workflow.benchmarks[0].notes[0]


def test_variants_inherit():
    _, plain, tuned = parse(EVERY_KEY).workflow.benchmarks
    assert (plain.name, plain.measurements, plain.model, plain.tags["model"]) == ("benchPEP-h/plain", 2, None, "big")
    assert (tuned.measurements, tuned.env) == (4, {"X": "1", "Y": "2"})


def test_anchors_and_merge_keys():
    text = "x-base: &base {command: x, measurements: 2}\non: push\nsteps:\n  run:\n"
    file = parse(text + "".join(f"    b{n}: {{<<: *base, measurements: {n + 1}}}\n" for n in range(900)))
    assert file.problems == []
    assert [(spec.command, spec.measurements) for spec in file.workflow.benchmarks] == [
        ("x", n + 1) for n in range(900)
    ]


@pytest.mark.parametrize(
    "saved",
    [
        EVERY_KEY.encode("utf-8-sig"),
        EVERY_KEY.encode("utf-16"),
        EVERY_KEY.replace("\n", "\r\n").encode(),
        EVERY_KEY.replace("measurements: 3", 'measurements: "3"').replace("[main]", "main").encode(),
    ],
    ids=["mark", "utf-16", "crlf", "quoted and single"],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert parse(saved) == parse(EVERY_KEY)


def test_comments_and_other_endings_switch_a_file_off():
    files = {"a.yml": b"# on: push\n", "b.yml.disabled": b"[", "c.yaml": b"[", "d.yml": EVERY_KEY.encode()}
    assert [(file.path, bool(file.error)) for file in parse_workflows(files)] == [("c.yaml", True), ("d.yml", False)]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (with_benchmark("measurements: many"), 6, 'steps.run.a.measurements: expected a whole number, found "many"'),
        (with_benchmark("measurements: 0"), 6, "at least 1"),
        (with_benchmark("measurements: .inf"), 6, "whole number"),
        (with_benchmark("profiler: pyspy"), 6, 'did you mean "py-spy"'),
        (with_benchmark("model: m.onnx"), 4, 'both "command" and "model"'),
        (with_benchmark("env: [A=1]"), 6, '"key: value" lines'),
        (with_benchmark("shapes: {H: wide}"), 6, "not a size"),
        (with_benchmark('cwd: "a\\0"'), 6, "escape"),
        (with_benchmark("cwd: !!python/object/apply:os.getcwd []"), 6, "expected text"),
        ("on: push\nsteps:\n  run:\n    a:\n", 4, 'needs a "command" or a "model"'),
        ("on: push\nsteps:\n\trun:\n", 3, "does not allow tabs"),
        ("on: push\n", 1, '"steps" is missing'),
        ("- a\n", 1, "found a list"),
        ("a: &a [*a]\n", 1, "nested"),
        ("[" * 5000, 1, "nested"),
        ("a: &a {<<: *a}\n", 1, "nested"),
        (b"on: push\n# caf\xe9\n", 2, "UTF-8"),
        (with_benchmark("").replace("push", "{push: {branches: [a], branches-ignore: [b]}}"), 1, "together"),
        (with_benchmark("").replace("push", "{push: {branches: ['!a']}}"), 1, 'without "!"'),
        (with_benchmark("").replace("push", "{push: {branches: [*]}}"), 1, "quotes"),
        (with_benchmark("").replace("push", "{pull_request: {types: [synchronized]}}"), 1, '"synchronize"?'),
        (with_benchmark("").replace("push", "{schedule: [{cron: 61 * * * *}]}"), 1, "not a cron expression"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_broken_workflow_says_where_and_what(text, line, words):
    file = parse(text)
    assert file.workflow is None
    assert file.error.startswith(f"w.yml:{line}: ")
    assert words in file.error


def test_aliases_cannot_blow_up():
    levels = "".join(f"a{n + 1}: &a{n + 1} {json.dumps([f'*a{n}'] * 9).replace(chr(34), '')}\n" for n in range(12))
    assert "aliases expand" in parse(f"a0: &a0 x\n{levels}").error


def test_env_values_refer_to_themselves_and_to_later_keys():
    env = {"PATH": "$PATH:${ROOT}/bin", "ROOT": "$HOME/x", "A": r"\$B $NONE${NONE:-d}", "P": "$Q", "Q": "$P"}
    expected = {"PATH": "/bin:/h/x/bin", "HOME": "/h", "ROOT": "/h/x", "A": "$B d", "P": "", "Q": ""}
    assert expand_env(env, {"PATH": "/bin", "HOME": "/h"}) == expected


def test_env_values_cannot_blow_up():
    with pytest.raises(InputError, match="characters long"):
        expand_env({"V0": "x"} | {f"V{n + 1}": f"$V{n}$V{n}" for n in range(60)}, {})


def test_too_many_values_are_refused_before_they_are_built(monkeypatch):
    monkeypatch.delattr(yaml, "compose")
    assert "200,000 values" in parse("a: [" + "1," * 450_000 + "]").error


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("shift_jis", 2), ("utf-32", 1)])
def test_another_encoding_is_refused_and_never_guessed(encoding, line):
    file = parse_workflow("w.yml", "on: push\nsteps: {run: {a: {command: echo 5°}}}".encode(encoding))
    assert file.error == f"w.yml:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8."


@pytest.mark.parametrize(
    ("start", "line"),
    [
        ("", "unknown{0}: 1"),
        ("", "on: push"),
        ("steps:\n run:\n  a:\n   command: x", "   unknown{0}: 1"),
        ("steps:\n run:", "  a{0}: {{command: x, threads: many}}"),
        ("steps:\n run:", "  a{0}: {{command: x, threshold: many}}"),
    ],
    ids=["unknown", "repeated", "in a benchmark", "types", "values"],
)
def test_checking_stops_after_a_hundred_problems(start, line):
    file = parse_workflow("w.yml", "\n".join(["on: push", start, *map(line.format, range(3000))]).encode())
    assert (file.workflow, len(file.problems)) == (None, 101)
    assert "checking stopped here, after 100 problems" in file.error


def test_a_hundred_warnings_leave_a_workflow_valid():
    unknown = "".join(f"   zzz{number}: 1\n" for number in range(100))
    file = parse_workflow("w.yml", f"on: push\nsteps:\n run:\n  a:\n   command: x\n{unknown}".encode())
    assert (len(file.problems), file.workflow.benchmarks[0].command) == (100, "x")


def test_variants_cannot_multiply_a_file_without_limit():
    variants = {f"v{number}": {} for number in range(300)}
    text = json.dumps({"on": "push", "steps": {"run": {"a": {"command": "x" * 100_000, "variants": variants}}}})
    assert "expand to more than 10,000,000 characters" in parse_workflow("w.yml", text.encode()).error


@pytest.mark.parametrize("rest", ["", "\n  conda: 3.11"])
def test_a_non_breaking_space_is_named_as_the_cause(rest):
    text = f"on: push\nparameters:\n  timeout:\u00a030{rest}\nsteps: {{run: {{a: {{command: x}}}}}}"
    assert "Line 3 has a non-breaking" in parse_workflow("w.yml", text.encode()).error
