"""Seeded random input for our own parsers: each gives the right answer or a clear error, and never anything else."""

import contextlib
import io
import json
import random
import re

import pytest
import yaml

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.documents.quantities import read_quantity
from runner.errors import DaisyError
from runner.measure.command.manual_mode import read_reported
from runner.measure.profilers.sampling import read_folded, read_perf
from runner.resources import resource_folder
from runner.runtimes.compilers import tidl_logs
from runner.workflow.amounts import parse_shape
from runner.workflow.environment import expand_env
from runner.workflow.parse import parse_workflow
from runner.workflow.patterns import selects

ODD = [None, "", " ", "x", "0", "-1", "1e999", "nan", "3.5", "true", "5ms", "é", "$A", "a,b", "9" * 5000, "²", "../x"]
ODD += [[], [None], ["a", "b"], [[]], ["1", "2"], {}, {"a": None}, {"max": "1"}, {"a": {"b": ["c"]}}]
TOKENS = {
    "a": "a",
    "b": "b",
    "/": "/",
    "*": "[^/]*",
    "**": ".*",
    "**/": "(.*/)?",
    "a?": "a?",
    "b+": "b+",
    "[a-b]": "[ab]",
}


@pytest.fixture(params=range(3))
def chance(request):
    return random.Random(request.param)


def text_of(chance, pieces, most):
    return "".join(chance.choices(pieces, k=chance.randrange(most)))


def value_for(chance, schema, root):
    """Mostly of the schema's shape, so that it gets past the first checks."""
    while "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    keys = schema.get("properties", {})
    if keys and chance.random() < 0.95:
        chosen = {*chance.sample(sorted(keys), min(2, len(keys))), *schema.get("required", [])}
        return {key: value_for(chance, keys[key], root) for key in sorted(chosen)}
    if isinstance(others := schema.get("additionalProperties"), dict) and chance.random() < 0.9:
        return {chance.choice(["a", "latency", "energy"]): value_for(chance, others, root)}
    return chance.choice(schema.get("enum") or schema.get("examples") or ["1"] if chance.random() < 0.4 else ODD)


def schema_of(name):
    return json.loads((resource_folder("schemas") / f"{name}.schema.json").read_text())


def test_a_workflow_is_understood_or_has_an_error_on_one_of_its_lines(chance):
    schema, understood = schema_of("workflow"), 0
    for _ in range(400):
        keys = value_for(chance, schema["$defs"]["benchmark"], schema)
        keys = {chance.choice(["command", "model"]): "x"} | keys if isinstance(keys, dict) else keys
        name = chance.choice(["on", "parameters"])
        other = {name: value_for(chance, schema["properties"][name], schema)} if chance.random() < 0.3 else {}
        text = bytearray(json.dumps({"on": "push", "steps": {"run": {"b": keys}}} | other, indent=1).encode())
        if chance.random() < 0.2:
            text[chance.randrange(len(text))] = chance.choice(b"\t\0\xff*&!|>:-#%@`")
        file = parse_workflow("w.yml", bytes(text))
        assert file.workflow or file.error or file.switched_off
        assert all(1 <= problem.line <= text.count(b"\n") + 2 for problem in file.problems)
        understood += file.workflow is not None
    assert understood > 20


def test_a_workflow_means_the_same_however_it_is_saved(chance):
    for _ in range(30):
        names = chance.sample(["no", "3.10", "é", "模型", "a b", "010", "1e3"], 3)
        run = {name: {"model": f"{name}.onnx", "threads": chance.randint(1, 9)} for name in names}
        text = yaml.safe_dump(
            {"on": "push", "steps": {"run": run}},
            sort_keys=False,
            allow_unicode=chance.random() < 0.7,
            default_flow_style=chance.choice([False, True, None]),
            default_style=chance.choice([None, '"', "'"]),
            indent=chance.randint(2, 6),
            explicit_start=chance.random() < 0.3,
            line_break=chance.choice(["\n", "\r\n", "\r"]),
        )
        padding = "#" * chance.choice([0, 9, 110_000])  # A large file goes to another parser.
        mark, encoding = chance.choice([("", "utf-8"), *(("\ufeff", f"utf-{x}") for x in ("8", "16-le", "16-be"))])
        file = parse_workflow("w.yml", f"{mark}{padding}\n{text}".encode(encoding))
        assert file.problems == [], text
        assert {x.name: {"model": x.model, "threads": x.threads} for x in file.workflow.benchmarks} == run


def test_settings_load_or_name_their_file(chance, tmp_path):
    schema = schema_of("config")
    for _ in range(400):
        (tmp_path / "config.yml").write_text(json.dumps(value_for(chance, schema, schema)))
        try:
            error = load_settings(Home(tmp_path)) and "config.yml"
        except DaisyError as refusal:
            error = str(refusal)
        assert "config.yml" in error


def test_filters_match_as_their_regular_expressions_do(chance):
    for _ in range(2000):
        tokens = chance.choices(sorted(TOKENS), k=chance.randint(1, 5))
        pattern, name = "".join(tokens), text_of(chance, "ab/", 7)
        if re.findall(r"\*\*/|\*+|\[.*?\]|.[?+]?", pattern) == tokens:
            expected = re.fullmatch("".join(map(TOKENS.get, tokens)), name) is not None
            assert selects([pattern], name) == expected, (pattern, name)
            assert selects(["**", f"!{pattern}"], name) != expected


def test_quantities_and_shapes_come_back_as_written(chance):
    for _ in range(300):
        number, (word, scale) = (
            round(chance.uniform(0, 999), 3),
            chance.choice([("MB", 1e6), ("kiB", 1024), ("g", 1e9)]),
        )
        assert read_quantity(f"{number}{chance.choice(['', ' '])}{word}", "B") == pytest.approx(number * scale)
        dims = [chance.randint(1, 999) for _ in range(chance.randint(2, 5))]
        assert parse_shape(chance.choice("x,").join(map(str, dims))) == dims


@pytest.mark.parametrize(
    ("read", "pieces"),
    [
        (parse_shape, ["1", "x", ",", "-", " ", "[", "]", "²", "9" * 5000]),
        (lambda text: expand_env({"A": text, "B": text[::-1]}, {}), ["$", "{", "}", "A", "B", ":-", "\\"]),
        (
            lambda text: read_reported(io.StringIO(text)),
            ["duration_time,s,", "a,b,", ",", "1", "\n", '"', "e999", "#", "\r"],
        ),
        (lambda text: read_perf(text.splitlines()), ["\t", "1f ", "f", " (", ")", "\n", "[unknown]"]),
        (lambda text: read_folded(text.splitlines()), ["f", " (", ")", ";", '"', " ", "1", "²", "\n"]),
        (tidl_logs.cycle_tables, ["Layer,", "Layer Cycles", ",", "1", "\n", "Sum of Layer Cycles"]),
        (tidl_logs.net_layers, ["Num|TIDL Layer Name|Out Data Name|MACS\n", "|", "|1", "1", "x|", "\n"]),
    ],
    ids=["shape", "env", "reported", "perf", "py-spy", "cycles", "net"],
)
def test_garbage_gives_a_result_or_our_own_error(chance, read, pieces):
    results = 0
    for _ in range(3000):
        with contextlib.suppress(DaisyError):
            results += read(text_of(chance, pieces, 12)) is not None
    assert results
