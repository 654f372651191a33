import math
import random

import pytest

from runner.results.history import Point
from runner.stats.trend import Trend


def trend(levels, seed=0, paired=True, days=0.1, settings=None):
    """`days` is how much the machine itself varies between commits; pairing sees through that."""
    chance, points = random.Random(seed), []
    for at, level in enumerate(levels):
        point = Point(sha=str(at), depth=at + 1, seconds=level * math.exp(chance.gauss(0, days)))
        point.setting = (settings or {}).get(at, {"hardware": "a", "data": "a"})
        if paired and at:
            ratio = level / levels[at - 1] * math.exp(chance.gauss(0, 0.003))
            point.base_sha, point.base_depth, point.ratio, point.error = str(at - 1), at, ratio, 0.003
            point.interval = (ratio / 1.012, ratio * 1.012)
            point.verdict = "slower" if ratio > 1.025 else "faster" if ratio < 0.975 else "unchanged"
        points.append(point)
    return Trend(points, 0.02)


WAYS = pytest.mark.parametrize("way", [{}, {"paired": False, "days": 0.005}], ids=["paired", "unpaired"])


@WAYS
def test_a_step_is_marked_and_a_spike_is_not(way):
    for seed in range(50):
        steps = trend([1] * 8 + [1.3] + [1] * 8 + [1.1] * 10, seed, **way).steps()
        assert steps == {17: pytest.approx(1.1, abs=0.02)}


@WAYS
def test_ten_commits_of_one_percent_are_creep(way):
    found = [trend([1] * 10 + [1.01**n for n in range(1, 11)], seed, **way) for seed in range(50)]
    assert all(each.creep().ratio == pytest.approx(1.1, abs=0.05) for each in found)
    assert sum(bool(each.steps()) for each in found) <= (5 if way else 0)


@WAYS
@pytest.mark.parametrize("levels", [[1] * 40, [1] * 20 + [1.1] * 10, [0.99**n for n in range(20)]])
def test_noise_a_step_and_getting_faster_are_no_creep(levels, way):
    assert sum(trend(levels, seed, **way).creep() is not None for seed in range(200)) <= 3


def test_a_slow_week_of_the_machine_is_no_step_and_does_not_move_the_line():
    found = trend([1] * 20, days=0.002)
    for point in found.points[10:]:
        point.seconds *= 1.3
    assert found.steps() == {}
    assert max(found.levels()) / min(found.levels()) < 1.03


def test_other_hardware_is_marked_and_is_no_step():
    moved = {at: {"hardware": "b", "data": "a"} for at in range(10, 20)}
    found = trend([1] * 10 + [2] * 10, paired=False, days=0.005, settings=moved)
    assert {at: found.marks(at) for at in range(20) if found.marks(at)} == {10: ["hardware"]}
    assert (found.steps(), found.creep()) == ({}, None)
    assert found.levels()[-1] == pytest.approx(2, rel=0.03)


def test_creep_that_was_won_back_is_over_and_a_partial_revert_leaves_its_steps():
    assert trend([1.01**n for n in range(11)] + [1, 1.001, 1.002, 1.003]).creep() is None
    assert list(trend([1] * 5 + [2] + [1.16] * 5).steps()) == [5, 6]
