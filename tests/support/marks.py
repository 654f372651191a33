"""Marking single cases of a parametrized test. pyproject.toml says what the markers mean."""

import pytest


def part(*values):
    return pytest.param(*values, marks=pytest.mark.part)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


plain_is_slow = pytest.mark.parametrize("either_way", ["sandboxed", slow("plain")], indirect=True)
