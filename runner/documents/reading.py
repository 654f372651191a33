"""YAML to plain values, with the line of every key.

Scalars stay the text that was typed (or None). YAML 1.1's guesses would turn the key `on` into True and the
version `3.10` into 3.1; the schema says later which texts are numbers.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from runner.documents.problems import Key, Problem, Severity, dotted
from runner.text import NOT_TEXT, decode

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_CHARACTERS = 10_000_000
MAX_DEPTH = 30
MAX_PROBLEMS = 100
_MAX_MESSAGE_CHARACTERS = 2000
_LARGE_CHARACTERS = 100_000
"""A larger file is parsed by libyaml. That is many times quicker, but refuses a few forms such as `{push:}`."""

_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
_NO_TEXT = re.compile("[\0\ud800-\udfff]")
_ODD_SPACE = re.compile("[\u00a0\u202f\u3000]")
_HINTS = {
    "'\\t'": "Indent with spaces; YAML does not allow tabs.",
    "cannot start any token": "Put the value in quotes, and indent with spaces.",
    "alias": 'Put a value that starts with "*" in quotes.',
    "mapping values": 'Check the indentation, and put a value that contains ": " in quotes.',
}


@dataclass
class Document:
    value: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    is_cut_short: bool = False
    """Whether checking ended early with an error, so that the rest is not known to be right."""
    odd_spaces: set[int] = field(default_factory=set)
    """The lines with a character that looks like a space, but that YAML does not treat as one."""
    root: Key = ()
    """The start of a key that messages leave out, because the user did not write it."""
    keys_with_errors: set[Key] = field(default_factory=set)
    _reports: int = 0

    @property
    def valid(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)

    def line_of(self, key: Key) -> int:
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines.get(key, 1)

    def report(self, key: Key, message: str, severity: Severity = "error", *, at: Key | None = None) -> None:
        self.add(self.line_of(at or key), key, severity, message)

    def add(self, line: int, key: Key, severity: Severity, message: str) -> None:
        """Record a problem. Beyond MAX_PROBLEMS, this ends the enclosing `checking` block."""
        if severity == "error":
            self.keys_with_errors.add(key)
        shown = key[len(self.root) :] if key[: len(self.root)] == self.root else key
        message = f"{dotted(shown)}: {message}" if shown else message
        self._reports += 1
        if self._reports > MAX_PROBLEMS:
            raise _RefusedError(line, f"checking stopped here, after {MAX_PROBLEMS} problems. Correct those first.")
        if len(message) > _MAX_MESSAGE_CHARACTERS:
            message = f"{message[: _MAX_MESSAGE_CHARACTERS // 2]}…{message[-_MAX_MESSAGE_CHARACTERS // 2 :]}"
        if (problem := self._problem(line, severity, message)) not in self.problems:
            self.problems.append(problem)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Run a block that may report problems. It is left early, with an error, if the file is beyond a limit."""
        try:
            yield
        except _RefusedError as refusal:
            self.problems.append(self._problem(refusal.line, "error", refusal.message))
            self.is_cut_short = True

    def _problem(self, line: int, severity: Severity, message: str) -> Problem:
        if near := self.odd_spaces & {line - 1, line, line + 1}:
            message += f" Line {min(near)} has a non-breaking or wide space; type a plain one."
        return Problem(line, severity, message)


class Expansion:
    """Counts what aliases, merge keys and variants make of a file, and refuses too much."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def add(self, line: int, text: object = None, depth: int = 0) -> None:
        """Count one value."""
        self._values += 1
        self._characters += len(text) if isinstance(text, str) else 0
        if depth > MAX_DEPTH:
            raise _RefusedError(line, f"values or aliases are nested more than {MAX_DEPTH} deep.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if self._values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            raise _RefusedError(line, f"its values, variants and aliases expand to more than {limit}. Split the file.")

    def add_all(self, line: int, value: object) -> None:
        """Count a value and all that it holds."""
        self.add(line, value)
        for item in (*value, *value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ():
            self.add_all(line, item)


class _RefusedError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def read_document(content: bytes, must_be_unique: Callable[[Key], bool] = lambda _: False) -> Document:
    """Parse YAML without ever raising. What cannot be read becomes a problem, and the value is then None.

    A repeated key is a warning, but an error if it `must_be_unique` and its values differ.
    """
    document = Document()
    with document.checking():
        if len(content) > MAX_BYTES:
            raise _RefusedError(1, f"the file is over {MAX_BYTES:,} bytes. Split it, or use YAML anchors.")
        text = _decode(content)
        document.odd_spaces = {at for at, line in enumerate(text.splitlines(), start=1) if _ODD_SPACE.search(line)}
        if (root := _compose(text)) is not None:
            document.value = _Converter(document, must_be_unique).convert(root, ())
    return document


def _decode(content: bytes) -> str:
    try:
        return decode(content)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _RefusedError(line, f"this {NOT_TEXT}. Save the file as UTF-8.") from None


def _screen(text: str) -> None:
    """Refuse a file that is over the limits before libyaml builds it, which it would do to any depth."""
    depth, expansion = 0, Expansion()
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.NodeEvent):
            expansion.add(event.start_mark.line + 1 if event.start_mark else 1, depth=depth - 1)


def _compose(text: str) -> yaml.Node | None:
    is_large = yaml.__with_libyaml__ and len(text) > _LARGE_CHARACTERS
    try:
        if is_large:
            _screen(text)
        root: yaml.Node | None = yaml.compose(text, yaml.CSafeLoader if is_large else yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        what = ", ".join(filter(None, [error.context, error.problem]))
        hints = (hint for sign, hint in _HINTS.items() if sign in what)
        hint = next(hints, "Check the indentation, quotes and brackets here and just above.")
        mark = error.problem_mark or error.context_mark
        raise _RefusedError(mark.line + 1 if mark else 1, f"not valid YAML: {what}. {hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise _RefusedError(line, "a control character is not allowed. Save the file as UTF-8.") from None
    except RecursionError:
        raise _RefusedError(1, f"values are nested more than {MAX_DEPTH} deep.") from None
    return root


class _Converter:
    def __init__(self, document: Document, must_be_unique: Callable[[Key], bool]) -> None:
        self.document = document
        self.must_be_unique = must_be_unique
        self.expansion = Expansion()

    def convert(self, node: yaml.Node, key: Key) -> Any:
        self._admit(node, len(key))
        if node.tag.startswith("!"):
            message = f'{dotted(key)}: YAML reads "{node.tag}" as a tag. Put the value in quotes.'
            raise _RefusedError(_line(node), message)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else _text(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*key, index)) for index, item in enumerate(node.value)]
        entries = self._entries(node, key, len(key))
        return {name: self._child(at, value, (*key, name)) for name, (at, value) in entries.items()}

    def _child(self, at: yaml.Node, node: yaml.Node, key: Key) -> Any:
        self.document.lines[key] = _line(at)
        return self.convert(node, key)

    def _admit(self, node: yaml.Node, depth: int) -> None:
        self.expansion.add(_line(node), node.value, depth)

    def _entries(self, node: yaml.Node, key: Key, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Return a mapping's entries with merge keys resolved. Its own entries win, then those merged earlier."""
        if not isinstance(node, yaml.MappingNode):
            raise _RefusedError(_line(node), f'{dotted(key)}: "<<" can only merge mappings.')
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for name, value in node.value:
            self._admit(name, depth)
            if name.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._admit(source, depth)
                    merged |= {k: v for k, v in self._entries(source, key, depth + 1).items() if k not in merged}
                continue
            if not isinstance(name, yaml.ScalarNode):
                raise _RefusedError(_line(name), f"{dotted(key)}: a key must be plain text. Put it in quotes.")
            if name.value in own:
                self._report_repeat((*key, name.value), own[name.value], (name, value))
            own[_text(name)] = name, value
        return merged | own

    def _report_repeat(self, key: Key, first: tuple[yaml.Node, yaml.Node], second: tuple[yaml.Node, yaml.Node]) -> None:
        line, message = _line(second[0]), f"also set on line {_line(first[0])}"
        if self.must_be_unique(key) and self.convert(first[1], key) != self.convert(second[1], key):
            message += ", which would be lost. Join the two, or rename or remove one."
            self.document.add(line, key, "error", message)
        else:
            self.document.add(line, key, "warning", f"{message}, which is ignored.")


def _text(node: yaml.Node) -> str:
    text: str = node.value
    if _NO_TEXT.search(text):
        raise _RefusedError(_line(node), "an escape here is not a character that text can hold. Remove it.")
    return text


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
