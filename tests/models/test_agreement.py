import numpy as np
import pytest

from runner.models.agreement import compare
from runner.results.correctness import EXACT, NO_MATCH


@pytest.mark.parametrize(
    ("expected", "found", "sqnr"),
    [
        ([3, 4], [3, 4.5], 20),
        ([0, 0], [0, 0], EXACT),
        ([0, 0], [0, 1], NO_MATCH),
        ([1, -np.inf, np.nan], [1, -np.inf, np.nan], EXACT),
        ([1, 2], [1, np.nan], NO_MATCH),
        ([1, 2], [[1, 2]], NO_MATCH),
        ([], [], EXACT),
    ],
)
def test_sqnr_is_the_signal_over_the_error(expected, found, sqnr):
    assert compare("y", np.array(expected, np.float32), np.array(found, np.float32)).sqnr == sqnr
