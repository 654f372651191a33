"""What the probe and the runner agree on.

The runner writes one JSON line, {"call": NAME, ...arguments}, and the probe answers with one line, MARK and
then {"result": ...} or {"error": TEXT, ...}: see `runner.calls`.
"""

# An interpreter's wrapper script or sitecustomize may print before the probe has its pipe to itself.
MARK = b"\x1edaisy:"


class RefusalError(Exception):
    """A failure whose message is already meant for the user."""

    def __init__(self, message: str, bad_input: bool = False) -> None:
        super().__init__(message)
        self.bad_input = bad_input


class NotInstalledError(RefusalError):
    """The runtime cannot be imported."""


def launcher(folder: str, package: str, module: str) -> str:
    """Return code for `python -c` that runs a probe module. A numpy.py in the working folder is never imported."""
    return f"import sys; sys.path[:1] = [{folder!r}]; from {package}.{module} import main; main()"


def runs_probe(version: str) -> bool:
    """Return whether the probe runs on a Python version such as "3.9" or "3.12.1". A plain "3" is the newest."""
    return [int(part) for part in f"{version}.99".split(".")[:2]] >= [3, 10]
