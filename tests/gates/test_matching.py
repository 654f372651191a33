"""Which benchmark continues which, and whose rules it gets."""

import json

import pytest

from runner.gates.coverage import Commits, cover
from runner.workflow.parse import parse_workflow

NET, LIMIT = {"model": "net.onnx"}, {"limits": {"latency": {"max": "15ms"}}}


def workflow(run):
    return parse_workflow("w.yml", json.dumps({"on": "pull_request", "steps": {"run": run}}).encode()).workflow


def covered(base, head, target=None, moved=None):
    sides = {"head": head, "base": base, "target": target or base}
    commits = Commits(**{side: [workflow(run)] for side, run in sides.items()}, moved=moved or {})
    return cover("w.yml", commits, lambda _: True)


def command(text, **keys):
    return {"command": text} | keys


@pytest.mark.parametrize(
    ("base", "head", "pairs", "removed"),
    [
        ({"a": NET}, {"b": NET}, {"b": "a"}, []),
        ({"a": NET}, {"b": {"model": "./net.onnx", "shapes": {"n": 2}}}, {"b": "a"}, []),
        ({"a": NET}, {"a": {"model": "large.onnx"}}, {"a": "a"}, []),
        ({"a": NET}, {"b": {"model": "large.onnx"}}, {"b": None}, ["a"]),
        ({"a": NET}, {"a": command("./run")}, {"a": "a"}, []),
        ({"a": NET}, {"a": NET, "b": NET}, {"a": "a", "b": None}, []),
        ({"a": NET}, {"a": {"model": "large.onnx"}, "copy": NET}, {"a": "a", "copy": "a"}, []),
        ({"a": NET}, {"a": NET | {"variants": {"q": {"quantize": "int8"}, "f": {}}}}, {"a/q": None, "a/f": "a"}, []),
        ({"a": NET}, {"a": {"variants": {"x": {"model": "x.onnx"}}}}, {"a/x": "a"}, []),
        ({"a": NET | {"variants": {"q": {"quantize": "int8"}, "f": {}}}}, {"a": NET}, {"a": "a/f"}, ["a/q"]),
        ({"a": NET, "b": NET | {"threads": 4}}, {"b": NET | {"threads": 4}}, {"b": "b"}, ["a"]),
        ({"a": NET, "b": NET | {"threads": 4}}, {"y": NET | {"threads": 4}, "x": NET}, {"y": "b", "x": "a"}, []),
        ({"a": NET, "b": NET}, {"a": NET}, {"a": "a"}, ["b"]),
        ({"a": command("x"), "b": command("y")}, {"a": command("y"), "b": command("x")}, {"a": "b", "b": "a"}, []),
        ({"a": command("x"), "b": command("y")}, {"a": command("y")}, {"a": "b"}, ["a"]),
        ({"a": command("./x  1")}, {"b": command("./x 1\n")}, {"b": "a"}, []),
        ({"a": command("./x", cwd="one")}, {"b": command("./x", cwd="two")}, {"b": None}, ["a"]),
    ],
)
def test_a_benchmark_is_matched_by_what_it_runs(base, head, pairs, removed):
    found = covered(base, head)
    assert {duty.head.spec.name: duty.base and duty.base.spec.name for duty in found.duties} == pairs
    assert [spec.name for spec in found.removed] == removed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NET, {"model": "models/new.onnx"}),
        ({"model": "/workspace/net.onnx"}, {"model": "new.onnx", "cwd": "models"}),
        (command("./run --model ./net.onnx"), command("./run --model ./models/new.onnx")),
    ],
)
def test_a_file_that_git_saw_renamed_is_the_same_file(old, new):
    assert covered({"a": old}, {"b": new}, moved={"net.onnx": "models/new.onnx"}).removed == []
    assert [spec.name for spec in covered({"a": old}, {"b": new}).removed] == ["a"]


@pytest.mark.parametrize(
    ("head", "target"),
    [
        ({"b": NET}, {"a": NET | LIMIT}),
        ({"a": NET}, {"renamed-there": NET | LIMIT}),
        ({"b": NET}, {"a": {"model": "other.onnx"} | LIMIT}),
        ({"a": NET | {"variants": {"f": {}}}}, {"a": NET | LIMIT}),
        ({"a": NET | {"limits": {"latency": {"max": "1s"}}}}, {"a": NET | LIMIT}),
    ],
)
def test_the_targets_limit_follows_a_benchmark_under_any_name(head, target):
    found = covered({"a": NET}, head, target)
    assert ([duty.rules.limits["latency"].max for duty in found.duties], found.on_merge) == ([0.015], [])


def test_a_pull_request_can_give_itself_more_time_but_cannot_loosen_a_rule():
    theirs = NET | {"gate": ["latency", "peak_memory"], "budget": 60, "labels": "y.npy", "inputs": "x.npy"}
    [less] = covered({"a": theirs}, {"a": NET | {"gate": False, "threshold": "50%", "budget": 1, "timeout": 1}}).duties
    rules = less.rules
    assert (rules.gate, rules.gated, rules.threshold) == (True, ["latency", "peak_memory"], 0.02)
    assert (rules.budget, rules.timeout, rules.labels) == (60, None, "y.npy")
    assert covered({"a": theirs}, {"a": NET | {"budget": 90}}).duties[0].rules.budget == 90
