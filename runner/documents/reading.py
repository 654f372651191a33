"""YAML to plain values, with the line of every key.

Scalars stay the text that was typed (or None). YAML 1.1's guesses would turn the key `on` into True and the
version `3.10` into 3.1; the schema says later which texts are numbers.
"""

import codecs
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from runner.documents.problems import Key, Problem, Severity, dotted

MOST_BYTES = 1_000_000
MOST_VALUES = 200_000
MOST_DEPTH = 30

_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
_HINTS = {
    "'\\t'": "Indent with spaces; YAML does not allow tabs.",
    "alias": 'Put a value that starts with "*" in quotes.',
    "mapping values": 'Check the indentation, and put a value that contains ": " in quotes.',
}


@dataclass
class Document:
    value: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @property
    def valid(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)

    def line_of(self, key: Key) -> int:
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines.get(key, 1)

    def report(self, key: Key, message: str, severity: Severity = "error", *, at: Key | None = None) -> None:
        problem = Problem(self.line_of(at or key), severity, f"{dotted(key)}: {message}" if key else message)
        if problem not in self.problems:
            self.problems.append(problem)


class _RefusedError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.problem = Problem(line, "error", message)


def read_document(content: bytes, must_be_unique: Callable[[Key], bool] = lambda _: False) -> Document:
    """Never raises: what cannot be read becomes a problem, and the value None.

    A repeated key is a warning, but an error if it `must_be_unique` and its values differ.
    """
    document = Document()
    try:
        root = _compose(_decode(content))
        if root is not None:
            document.value = _Converter(document, must_be_unique).convert(root, ())
    except _RefusedError as refusal:
        document.problems.append(refusal.problem)
    return document


def _decode(content: bytes) -> str:
    if len(content) > MOST_BYTES:
        raise _RefusedError(1, f"the file is over {MOST_BYTES:,} bytes. Split it, or use YAML anchors.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _RefusedError(line, "this is not UTF-8 text. Save the file as UTF-8.") from None


def _screen(text: str) -> None:
    """libyaml finds a large file to be over the limits many times sooner. Other faults are left to `_compose`."""
    depth = values = 0
    with contextlib.suppress(yaml.YAMLError):
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            values += isinstance(event, yaml.NodeEvent)
            _admit(event.start_mark.line + 1 if event.start_mark else 1, depth - 1, values)


def _admit(line: int, depth: int, values: int) -> None:
    if depth > MOST_DEPTH:
        raise _RefusedError(line, f"values or aliases are nested more than {MOST_DEPTH} deep.")
    if values > MOST_VALUES:
        raise _RefusedError(line, f"its values and aliases expand to more than {MOST_VALUES:,} values.")


def _compose(text: str) -> yaml.Node | None:
    if yaml.__with_libyaml__:
        _screen(text)
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        what = ", ".join(filter(None, [error.context, error.problem]))
        hints = (hint for sign, hint in _HINTS.items() if sign in what)
        hint = next(hints, "Check the indentation, quotes and brackets here and just above.")
        mark = error.problem_mark or error.context_mark
        raise _RefusedError(mark.line + 1 if mark else 1, f"not valid YAML: {what}. {hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _RefusedError(line, "a control character is not allowed. Save the file as UTF-8.") from None
    except RecursionError:
        raise _RefusedError(1, f"values are nested more than {MOST_DEPTH} deep.") from None
    return root


class _Converter:
    def __init__(self, document: Document, must_be_unique: Callable[[Key], bool]) -> None:
        self.document = document
        self.must_be_unique = must_be_unique
        self.count = 0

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
        self.count += 1
        _admit(_line(node), depth, self.count)

    def _entries(self, node: yaml.Node, key: Key, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries with merge keys resolved: its own win, then earlier merged ones."""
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
        line, message = _line(second[0]), f"{dotted(key)}: also set on line {_line(first[0])}"
        if self.must_be_unique(key) and self.convert(first[1], key) != self.convert(second[1], key):
            problem = Problem(line, "error", f"{message}, which would be lost. Join the two, or rename or remove one.")
        else:
            problem = Problem(line, "warning", f"{message}, which is ignored.")
        if problem not in self.document.problems:
            self.document.problems.append(problem)


def _text(node: yaml.Node) -> str:
    text: str = node.value
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text):
        raise _RefusedError(_line(node), "an escape here is not a character that text can hold. Remove it.")
    return text


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
