import pytest


@pytest.fixture(autouse=True)
def _known_peak_everywhere(known_peak):
    """Most of these tests measure a model."""
