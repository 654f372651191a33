"""The `on` section of a checked document."""

from datetime import UTC, datetime
from typing import Any

from cronsim import CronSim, CronSimError

from runner.documents.checking import as_list
from runner.documents.problems import Key
from runner.documents.reading import Document
from runner.errors import InputError, unknown
from runner.workflow.patterns import compile_pattern
from runner.workflow.slips import EVENTS, near_miss
from runner.workflow.spec import (
    DEFAULT_PULL_REQUEST_TYPES,
    Filter,
    PullRequestTrigger,
    PushTrigger,
    Triggers,
)


def parse_triggers(document: Document) -> Triggers:
    events = _events(document)
    push = pull_request = None
    if "push" in events:
        section, key = events["push"] or {}, ("on", "push")
        push = PushTrigger(**{n: _filter(document, key, section, n) for n in ("branches", "tags", "paths")})
    if "pull_request" in events:
        section, key = events["pull_request"] or {}, ("on", "pull_request")
        pull_request = PullRequestTrigger(
            types=as_list(section.get("types")) or list(DEFAULT_PULL_REQUEST_TYPES),
            branches=_filter(document, key, section, "branches"),
            paths=_filter(document, key, section, "paths"),
        )
    schedule = [entry["cron"] for entry in events.get("schedule") or []]
    for cron, index in {cron: index for index, cron in enumerate(schedule)}.items():
        _check_cron(document, ("on", "schedule", index, "cron"), cron)
    if not (push or pull_request or schedule) and document.valid:
        message = 'no event starts this workflow, so only "daisy run" does. Add "on: [push, pull_request]".'
        document.report((), message, "warning", at=("on",))
    return Triggers(push=push, pull_request=pull_request, schedule=schedule)


def _events(document: Document) -> dict[str, Any]:
    on = document.value.get("on")
    if isinstance(on, dict):
        return on
    for name in as_list(on):
        if name == "schedule":
            document.report(("on",), 'a schedule needs its times. For example: on: {schedule: [{cron: "0 3 * * *"}]}')
        elif name not in EVENTS:
            document.report(("on",), unknown("event", name, EVENTS), "error" if near_miss(name, EVENTS) else "warning")
    return {name: None for name in as_list(on) if name in EVENTS}


def _filter(document: Document, key: Key, section: dict[str, Any], name: str) -> Filter | None:
    opposite = f"{name}-ignore"
    if name in section and opposite in section:
        message = f'"{name}" and "{opposite}" cannot be used together. Use "{name}" with "!" patterns.'
        document.report(key, message, at=(*key, opposite))
    used = name if name in section else opposite
    if used not in section:
        return None
    patterns = as_list(section[used])
    for index, pattern in enumerate(patterns):
        try:
            compile_pattern(pattern)
        except InputError as error:
            document.report((*key, used), str(error), at=(*key, used, index))
    if all(pattern.startswith("!") for pattern in patterns):
        document.report((*key, used), f'needs a pattern without "!". To only leave some out, use "{opposite}".')
    return Filter(patterns, ignore=used == opposite)


def _check_cron(document: Document, key: Key, cron: str) -> None:
    try:
        if len(cron.split()) != 5:
            raise CronSimError("it needs five fields")
        CronSim(cron, datetime.now(UTC))
    except CronSimError as error:
        document.report(key, f'"{cron}" is not a cron expression ({error}). For example: "0 3 * * *"')
