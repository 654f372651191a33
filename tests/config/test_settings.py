import pytest

from runner.config.home import Home
from runner.config.loading import load_settings
from runner.errors import InputError


def test_partitions_are_read(daisy):
    daisy.configure('partitions: {a: {cpus: "0,2-3", mounts: /srv}, b: {cpus: [1, 4], sandbox: no}, c: {cpu: 1}}')
    settings = load_settings(Home(daisy.home))
    assert [partition.cpus for partition in settings.partitions.values()] == [[0, 2, 3], [1, 4], None]
    assert (settings.partition("a").mounts, settings.partition("b").sandbox) == (["/srv"], False)
    assert settings.partitions_for([]) == ["a"]
    assert 'did you mean "cpus"' in settings.warnings[0]


def test_a_bad_setting_gives_its_line(daisy):
    daisy.configure("partitions:\n  a:\n    cpus: first\n")
    with pytest.raises(InputError, match=r'config.yml:3: partitions.a.cpus: "first" .* "2-3"'):
        load_settings(Home(daisy.home))
