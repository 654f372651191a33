import numpy as np
import pytest

from runner.errors import InputError
from runner.models.tasks.classification import Classification, Classifier

NAMES = ["cat", "dog", "eel", "fox"]


def score(answers, *, is_order_assumed=True, each=5):
    """Of a model that gives `answers[label]` for every sample of a class."""
    task = Classification(Classifier("y", 2, len(NAMES)), "labels.csv", NAMES, None, is_order_assumed)
    for label in list(range(len(NAMES))) * each:
        task.update({"y": np.eye(len(NAMES))[[answers[label], 0]]}, [label])  # The second row only fills the batch.
    return task.compute(None)


def test_names_whose_order_is_not_the_models_are_refused():
    with pytest.raises(InputError, match=r'another order than that of their names.*"classes"'):
        score([2, 3, 0, 1])


@pytest.mark.parametrize(
    ("answers", "keys", "top1"),
    [
        ([0, 1, 2, 3], {}, 1),
        ([1, 0, 2, 3], {}, 0.5),
        ([2, 2, 2, 2], {}, 0.25),
        ([2, 3, 0, 1], {"is_order_assumed": False}, 0),
        ([2, 3, 0, 1], {"each": 1}, 0),
    ],
)
def test_a_model_that_is_right_or_simply_wrong_gets_its_score(answers, keys, top1):
    assert score(answers, **keys).top1 == top1
