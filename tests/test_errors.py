import pytest

from runner.errors import did_you_mean


@pytest.mark.parametrize("known", [["conv", "Conv"], ["Conv", "conv"]])
def test_a_suggestion_follows_the_case_that_was_typed(known):
    assert [did_you_mean(word, known) for word in ("cnov", "Cnov")] == [
        '; did you mean "conv"?',
        '; did you mean "Conv"?',
    ]
