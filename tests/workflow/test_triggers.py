import pytest

from runner.results.run import Commit, Event
from runner.workflow.parse import parse_workflow
from runner.workflow.triggers import decide


def push(ref):
    return Event(kind="push", repository="r", commit=Commit(sha="0"), ref=f"refs/{ref}")


def pull(action="opened", target="main"):
    return Event(kind="pull_request", repository="r", commit=Commit(sha="0"), action=action, target=target)


@pytest.mark.parametrize(
    ("on", "event", "changed", "decision"),
    [
        ("push", push("heads/x"), [], "run"),
        ("push", push("tags/v1"), [], "run"),
        ("push", pull(), [], "ignore"),
        ("[push, pull_request]", pull(), [], "run"),
        ("{push: {branches: main}}", push("heads/main"), [], "run"),
        ("{push: {branches: [1.10]}}", push("heads/1.10"), [], "run"),
        ("{push: {branches: [main]}}", push("heads/x"), [], "ignore"),
        ("{push: {branches: ['**']}}", push("tags/v1"), [], "ignore"),
        ("{push: {tags: [v*]}}", push("heads/v1"), [], "ignore"),
        ("{push: {tags: [v*], branches: [main]}}", push("tags/v1"), [], "run"),
        ("{push: {branches-ignore: [x]}}", push("heads/x"), [], "ignore"),
        ("{push: {branches-ignore: [x]}}", push("heads/y"), [], "run"),
        ("{push: {tags-ignore: [x]}}", push("heads/y"), [], "ignore"),
        ("{push: {paths: [src/**]}}", push("heads/x"), ["a", "src/a"], "run"),
        ("{push: {paths: [src/**]}}", push("heads/x"), ["a"], "skip"),
        ("{push: {paths: [src/**]}}", push("heads/x"), [], "skip"),
        ("{push: {paths: [src/**]}}", push("heads/x"), None, "run"),
        ("{push: {paths: [src/**]}}", push("tags/v1"), ["a"], "run"),
        ("{push: {paths-ignore: [docs/**]}}", push("heads/x"), ["docs/a"], "skip"),
        ("{push: {paths-ignore: [docs/**]}}", push("heads/x"), ["docs/a", "b"], "run"),
        ("pull_request", pull("ready_for_review"), [], "ignore"),
        ("{pull_request: {types: ready_for_review}}", pull("ready_for_review"), [], "run"),
        ("{pull_request: {branches: [main]}}", pull(target="dev"), [], "ignore"),
    ],
)
def test_events_start_workflows_by_githubs_rules(on, event, changed, decision):
    file = parse_workflow("w.yml", f"on: {on}\nsteps: {{run: {{a: {{command: x}}}}}}".encode())
    assert decide(file.workflow.on, event, lambda: changed) == decision
