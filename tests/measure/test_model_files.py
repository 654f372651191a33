import pytest

from runner.errors import InputError
from runner.measure.model.files import choose_samples


def test_a_labelled_set_is_taken_from_every_folder_and_the_rest_is_named():
    notes, samples = [], ["set/0/a.npy", "set/1/b.npy"]
    assert choose_samples([*samples, "set/1/.c.npy", "set/README"], "set", notes, labelled=True, nested=True) == samples
    assert all(name in notes[0] for name in ("set/1/.c.npy", "set/README"))


@pytest.mark.parametrize(
    ("other", "words"),
    [("set/b.npy", "both arrays"), ("set/b.HEIC", "kind of image that is not read"), ("set/x/y/", "link within")],
)
def test_a_labelled_set_with_samples_that_would_be_left_out_is_refused(other, words):
    with pytest.raises(InputError, match=words):
        choose_samples(["set/a.png", other], "set", [], labelled=True, nested=True)
