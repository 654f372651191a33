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


def test_a_board_may_be_written_as_for_ssh_and_sizes_and_gpus_as_people_do(daisy):
    daisy.partitions(
        a={"host": "ci@jetson.lab:2222", "image": "a:1", "memory": "8GB", "gpus": "0, 1"},
        b={"kind": "ssh", "host": "[::1]:22", "gpus": False, "memory": "1GiB"},
        c={"kind": "fleet", "cpus": 1},
    )
    settings = load_settings(Home(daisy.home))
    a, b, _ = settings.partitions.values()
    assert (a.user, a.host, a.port, a.memory, a.gpus, a.containers) == (
        "ci",
        "jetson.lab",
        2222,
        8e9,
        ["0", "1"],
        "run",
    )
    assert (b.host, b.gpus, b.containers) == ("::1", [], "refuse")
    assert [warning.split(": ")[1] for warning in settings.warnings] == ["partitions.b.memory", "partitions.c.cpus"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("partitions: {a: {kind: ssh}}", '"host" is missing'),
        ("partitions: {a: {kind: ssh, host: -oProxyCommand=x}}", "not the name or address"),
        ("partitions: {a: {kind: docker, memory: 8}}", "with a unit"),
        ("partitions: {a: {kind: docker, memory: lots}}", "not a quantity"),
        ("partitions: {a: {kind: local, host: b}}", 'is for "kind: ssh"'),
        ("partitions: {a: {at_once: 2}}", 'is for "kind: fleet"'),
        ("partitions: {a: {host: 'b:99999'}}", "not the name or address"),
        ("fleet: {tsl: true}", 'unknown key "tsl"'),
    ],
)
def test_a_partition_that_cannot_work_is_refused(daisy, text, words):
    daisy.configure(text)
    with pytest.raises(InputError, match=f"config.yml:1: .*{words}"):
        load_settings(Home(daisy.home))
