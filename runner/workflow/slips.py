"""Which unknown or repeated keys are slips. A slip is an error, because ignoring it could switch a gate off."""

from collections.abc import Collection

from runner.documents.checking import load_schema
from runner.documents.problems import Key
from runner.errors import closest

EVENTS = ("push", "pull_request", "schedule")
# Higher than for a mere suggestion, so that "comment" is not taken for "command".
_MIN_SIMILARITY = 0.75
_GITHUB_EVENTS = ("pull_request_target", "pull_request_review", "pull_request_review_comment", "pull_request_comment")
_GATE_KEYS = ("threshold", "gate", "limits", "higher_is_better")
_SUBJECT_KEYS = ("command", "model")


def near_miss(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is a misspelling of."""
    if name in _GITHUB_EVENTS:
        return None
    plain, by_plain = _plain(name), {_plain(each): each for each in known}
    anagrams = (each for each in by_plain if sorted(each) == sorted(plain))
    close = closest(plain, by_plain, _MIN_SIMILARITY) or next(anagrams, None)
    return by_plain[close] if close else None


def explain_slip(key: Key, value: object, known: Collection[str]) -> str | None:
    """Say why an unknown key is a slip, or return None if it can be ignored. `known` are the keys allowed there."""
    name, inner = str(key[-1]), value if isinstance(value, dict) else {}
    in_benchmark = _within_benchmark(key)
    if meant := near_miss(name, known):
        return f'unknown key "{name}"; did you mean "{meant}"?'
    if name in _GATE_KEYS or (len(in_benchmark) > 1 and name in _benchmark_keys()):
        place = "directly under a benchmark's name"
    elif name in EVENTS and not in_benchmark:
        place = 'directly under "on"'
    elif len(key) == 1:  # It may hold an anchor.
        return None
    elif inner.keys() & {"min", "max"}:
        place = 'under a benchmark\'s "limits"'
    elif any(isinstance(inner.get(each), str) for each in _SUBJECT_KEYS):
        place = 'directly under "run" or "variants"'
    else:
        return None
    return f'"{name}" has no effect here. It belongs {place}; check its indentation.'


def must_be_unique(key: Key) -> bool:
    """Return whether setting this key a second time could drop an event, a benchmark or a gate."""
    if key[0] == "on":
        return len(key) <= 2
    if key[:2] != ("steps", "run"):
        return key == ("steps",)
    in_benchmark = _within_benchmark(key)
    return not in_benchmark or in_benchmark[0] in (*_GATE_KEYS, *_SUBJECT_KEYS, "variants")


def _within_benchmark(key: Key) -> Key:
    """Return the part of a key below its benchmark or variant."""
    rest = key[3:] if key[:2] == ("steps", "run") else ()
    return rest[2:] if len(rest) > 1 and rest[0] == "variants" else rest


def _benchmark_keys() -> Collection[str]:
    return list(load_schema("workflow")["$defs"]["benchmark"]["properties"])


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")
