import math
import random
from collections import Counter

import pytest
import scipy.stats

from runner.gates.changes import is_suspect
from runner.stats.verdict import estimate, judge
from runner.workflow.spec import COMMAND_BUDGET_SECONDS
from tests.support.simulation import Machine, Work, compare


def simulate(ratio, trials, plan=None, **noise):
    machines = (Machine(seed, **noise) for seed in range(trials))
    return [compare(m, Work(m, 0.005), Work(m, 0.005 * ratio), **plan or {}) for m in machines]


@pytest.mark.parametrize("bursts", [0, 0.5])
@pytest.mark.parametrize(("ratio", "verdict"), [(1, "unchanged"), (1.03, "slower"), (0.97, "faster")])
def test_with_drift_and_bursts_the_verdict_is_right_and_the_interval_covers(ratio, verdict, bursts):
    found = simulate(ratio, 400, bursts=bursts)
    counts = Counter(each.verdict for each in found)
    assert set(counts) <= {verdict, "inconclusive"}
    assert counts[verdict] >= 390
    assert sum(each.interval[0] <= ratio <= each.interval[1] for each in found) >= 388


@pytest.mark.parametrize(
    ("deviation", "true", "most"), [(0.006, 0, 40), (0.012, 0.02, 40), (0.03, 0, 40), (0.1, 0, 300)]
)
def test_looking_again_and_again_keeps_the_intervals_promise(deviation, true, most):
    chance, misses, trials = random.Random(0), 0, 60_000 // most
    for _ in range(trials):
        figures = []
        while len(figures) < most and (found := judge(figures, 0.02)).verdict == "inconclusive":
            figures += [chance.gauss(true, deviation) for _ in range(2)]
        misses += not found.interval[0] <= math.exp(true) <= found.interval[1]
    assert scipy.stats.binomtest(misses, trials, 0.05 if true else 0.02, alternative="greater").pvalue > 0.05


def test_many_benchmarks_share_one_risk_of_a_false_alarm():
    def runs_with_an_alarm(comparisons):
        chance = random.Random(0)
        runs = ([[chance.gauss(0, 0.2) for _ in range(6)] for _ in range(20)] for _ in range(500))
        verdicts = ({judge(x, 0.02, comparisons=comparisons, repeated=False).verdict for x in run} for run in runs)
        return sum(bool(found & {"slower", "faster"}) for found in verdicts)

    assert runs_with_an_alarm(20) <= 5 < 40 < runs_with_an_alarm(1)


@pytest.mark.parametrize(
    ("centre", "spread", "verdict"),
    [
        (0.021, 0.001, "slower"),
        (0.015, 0.001, "unchanged"),
        (0.019, 0.005, "inconclusive"),
        (0.03, 0.03, "inconclusive"),
        (-0.021, 0.001, "faster"),
    ],
)
def test_a_verdict_needs_both_size_and_certainty(centre, spread, verdict):
    assert judge([centre + spread * step for step in (-1, 0, 1) * 2], 0.02).verdict == verdict


@pytest.mark.parametrize("figures", [[], [1], [1, 1, 1], [1, 1, math.nan, 1], [1, 1, 1, math.inf], [-300, 300] * 2])
def test_too_few_rounds_or_broken_figures_are_inconclusive(figures):
    assert judge(figures, 0.02).verdict == "inconclusive"


def test_the_estimate_agrees_with_scipy():
    values = [random.Random(seed).expovariate(1) for seed in range(9)]
    assert estimate(values[:6]).error == pytest.approx(scipy.stats.sem(values[:6]))
    assert estimate(values).centre == pytest.approx(scipy.stats.trim_mean(values, 0.12))


def test_a_slowdown_made_of_waiting_is_not_filtered_away():
    machine = Machine(0)
    assert compare(machine, Work(machine, 0.005), Work(machine, 0.005, waiting=0.001)).verdict == "slower"


class TwoSpeeds(Machine):
    """As when a core's sibling is busy now and then. Other processes also take the core itself."""

    _slow = False

    def sample(self, seconds, waiting):
        self._slow ^= self.random.random() < 0.4
        return super().sample(seconds * (1.7 if self._slow else 1), waiting)


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "unchanged"), (1.03, "slower")])
def test_a_command_on_a_machine_with_two_speeds_gets_its_verdict(ratio, verdict):
    machines = (TwoSpeeds(seed, bursts=0.5) for seed in range(100))
    sides = ((m, Work(m, 0.03, samples=1), Work(m, 0.03 * ratio, samples=1)) for m in machines)
    counts = Counter(compare(*each, patience=COMMAND_BUDGET_SECONDS).verdict for each in sides)
    assert set(counts) <= {verdict, "inconclusive"}
    assert counts[verdict] >= 99


def test_a_command_that_waits_in_half_of_its_runs_is_not_called_unchanged():
    class Sometimes(Work):
        def sample(self):
            self._waiting = self._machine.random.choice((0, 0.03))
            return super().sample()

    machines = (Machine(seed, bursts=0.5) for seed in range(50))
    found = {compare(m, Work(m, 0.03, samples=1), Sometimes(m, 0.03, samples=1)).verdict for m in machines}
    assert found <= {"slower", "inconclusive"}


@pytest.mark.parametrize(
    ("seconds", "plan", "rounds", "words"),
    [
        (0.005, {"budget": 3}, 4, 'Raise "budget"'),
        (0.005, {"measurements": 7, "budget": 0.1}, 8, 'Raise "budget"'),
        (10, {}, 20, 'Raise "budget"'),
        (1.5, {"patience": 120}, 32, 'Raise "budget"'),
        (1.5, {"patience": 120, "remaining": lambda: 600, "share": 0.01}, 8, 'Raise "timeout"'),
        (10, {"remaining": lambda: 30}, 2, 'Raise "timeout"'),
        (0, {"budget": 3}, 6, "A clock read zero"),
    ],
)
def test_inconclusive_says_why_and_slow_work_gets_its_rounds(seconds, plan, rounds, words):
    machine = Machine(1, noise=0.5)
    base, head = (Work(machine, seconds, samples=1 if seconds > 1 else 20) for _ in range(2))
    found = compare(machine, base, head, **plan)
    assert (found.verdict, len(head.rounds.samples)) == ("inconclusive", rounds)
    assert words in found.reason


@pytest.mark.parametrize(("seconds", "goes_on"), [(0.0115, True), (0.009, False)])
def test_a_result_that_looks_slower_goes_on_beyond_the_budget_but_within_the_timeout(seconds, goes_on):
    machine = Machine(seed=3, noise=0.5)
    base, head = (Work(machine, each, samples=1) for each in (0.01, seconds))
    plan = {"budget": 1, "remaining": lambda: 4 - machine.now / 2}
    found = compare(machine, base, head, lambda judgement: is_suspect(judgement, 0.02), **plan)
    assert (found.verdict, machine.now > 3, machine.now < 8) == ("inconclusive", goes_on, True)
