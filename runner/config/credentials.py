"""Tokens and webhook secrets. They are only ever in the runner's environment; what is stored is a variable's name."""

import os

from runner.errors import DaisyError


def from_environment(variable: str) -> str:
    """Without the line end that a value read from a file brings along."""
    if value := os.environ.get(variable, "").strip():
        return value
    raise DaisyError(f"The variable {variable} is not set. Set it in the environment that daisy runs in.")
