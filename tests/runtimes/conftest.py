import pytest


@pytest.fixture(autouse=True)
def known_peak(daisy, tmp_path_factory):
    """A home measures its machine's peak once, which takes longer than most of these tests. So they share it."""
    (shared := tmp_path_factory.getbasetemp() / "peaks").mkdir(exist_ok=True)
    daisy.home.mkdir()
    (daisy.home / "peaks").symlink_to(shared)
