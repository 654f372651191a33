"""Something wrong with a document, and where."""

from typing import Literal

from runner.results.record import Record

Key = tuple[str | int, ...]
Severity = Literal["error", "warning"]


class Problem(Record):
    line: int
    severity: Severity
    message: str
    """The message. It starts with the dotted key, if there is one."""

    def at(self, path: str) -> str:
        return f"{path}:{self.line}: {self.message}"


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def errors_in(problems: list[Problem], path: str) -> str:
    """Return the errors among `problems`, one a line, or "" if there are none."""
    return "\n".join(problem.at(path) for problem in problems if problem.severity == "error")
