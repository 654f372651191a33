"""Timing two sides in alternation until there is a verdict."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from runner.measure.rounds import Batch, Rounds
from runner.measure.sampler import Sample, Sampler
from runner.measure.seat import Seat, Steps
from runner.measure.side import Progress
from runner.measure.stopping import Plan, why_inconclusive
from runner.measure.subject import PROFILED_BATCH, PROFILED_ROUNDS, Subject
from runner.measure.turns import BaseSampler, Turns
from runner.results.comparison import Comparison, Verdict
from runner.stats.pairs import clean_figure, raw_figure, undisturbed_figures
from runner.stats.verdict import Judgement, judge

PROFILED_FOR_BLAME = 5
MIN_SAMPLING_SECONDS = 0.45
# On a machine that switches between two speeds, a few short runs can agree closely, and wrongly, by chance.
MIN_RUNS, MIN_RUNS_SECONDS = 16, 10


def take_pairs(samplers: tuple[Sampler, Sampler], rounds: tuple[Rounds, Rounds], batch: Batch) -> None:
    """One round. The first side leads, and they alternate strictly: in ABBA order every other sample follows
    its own side and finds warmer caches, which made a round's figure four times as noisy."""
    (leader, follower), started = samplers, time.monotonic()
    follower.settle(leader.settle(None))
    leader.warm_up()
    follower.warm_up()
    samples: tuple[list[Sample], list[Sample]] = [], []
    # Samples and rounds reduce the error about equally, so the samples get as long as the round's start took.
    seconds = min(batch.seconds, max(MIN_SAMPLING_SECONDS, time.monotonic() - started))
    for _ in replace(batch, seconds=seconds).turns():
        for side in (0, 1):
            samples[side].append(samplers[side].sample())
    readings = leader.finish(), follower.finish()
    for side in (0, 1):
        rounds[side].add(samples[side], readings[side])


@dataclass
class Pairing:
    base: Subject
    head: Subject
    turns: Turns
    plan: Plan
    progress: Progress
    seat: Seat
    goes_on: Callable[[Verdict], bool] = lambda verdict: verdict == "inconclusive"
    """Whether more rounds are wanted, given the verdict on time so far."""
    is_suspect: Callable[[Judgement], bool] = lambda _: False
    """Whether a gate is undecided and may well trip, given the judgement on time so far."""

    def __post_init__(self) -> None:
        self.clock = self.seat.clock
        self._steady = False
        self._profiled = 0
        self._raw: list[float] = []
        self._figures: list[float] = []

    def run(self) -> Steps[Comparison]:
        plan, started = self.plan, self.clock()
        while True:
            self._take_plain()
            count = len(self._figures)
            if self.head.has_layers and count <= min(plan.measurements or 1, PROFILED_ROUNDS):
                self._take_profiled()
            yield from self.seat.give_way()
            if not plan.looks_after(count):
                continue
            judgement = self._judge()
            stop = plan.stops(count, self.clock() - started, suspect=self.is_suspect(judgement))
            hasty = self.head.batch.most == 1 and count < MIN_RUNS and self.clock() - started < MIN_RUNS_SECONDS
            if stop or not (hasty or self.goes_on(judgement.verdict)):
                break
        if self.head.has_layers and judgement.verdict in ("slower", "faster"):
            each = (self.clock() - started) / count
            while self._profiled < PROFILED_FOR_BLAME and 2 * each < plan.remaining():
                self._take_profiled()
        inconclusive = judgement.verdict == "inconclusive"
        shaky = self.head.has_layers and not self._steady
        return Comparison(
            verdict=judgement.verdict,
            ratio=judgement.ratio,
            interval=judgement.interval,
            threshold=plan.threshold,
            reason=why_inconclusive(judgement, plan, count, stop, shaky=shaky) if inconclusive and stop else None,
            rounds=[math.exp(figure) for figure in self._figures if math.isfinite(figure)],
            standard_error=judgement.error,
            raw_ratio=judge(self._raw, plan.threshold).ratio,
            base_seconds=self.base.rounds.latency().median,
            base_raw=self.base.rounds.latency().raw,
        )

    def _take_plain(self) -> None:
        count = len(self._figures)
        self.progress(f"round {count + 1} beside the base")
        self._take(count, (self.base.rounds, self.head.rounds), self.head.batch, profiled=False)
        samples = self.base.rounds.samples[-1], self.head.rounds.samples[-1]
        self._raw.append(raw_figure(*samples))
        self._figures.append(clean_figure(*samples, head_led=bool(count % 2)) if self._steady else self._raw[-1])

    def _take_profiled(self) -> None:
        if len(self._figures) > self._profiled + 1:
            self.progress(f"round {self._profiled + 1} for the layers")
        self._take(self._profiled, (Rounds(), Rounds()), PROFILED_BATCH, profiled=True)
        self._profiled += 1

    def _take(self, index: int, rounds: tuple[Rounds, Rounds], batch: Batch, *, profiled: bool) -> None:
        """Order alone moves the figure, so the sides take turns to lead. The base is first: if it cannot run at
        all, the head has not run in vain."""
        with contextlib.ExitStack() as stack:
            with self.turns.of_base():
                base = BaseSampler(self.base.start(profiled=profiled, paired=True), self.turns)
            stack.callback(base.close)
            head = stack.enter_context(contextlib.closing(self.head.start(profiled=profiled, paired=True)))
            self._steady = base.steady and head.steady
            if index % 2:
                take_pairs((head, base), (rounds[1], rounds[0]), batch)
            else:
                take_pairs((base, head), rounds, batch)

    def _judge(self) -> Judgement:
        """Leaving out preempted pairs would hide a slowdown that is made of waiting, so the raw figures count too."""
        raw = self._judge_on(self._raw)
        if self.head.batch.most > 1:
            clean = self._judge_on(self._figures)
            return raw if raw.verdict == "slower" and clean.verdict != "slower" else clean
        if raw.verdict != "inconclusive" or raw.interval is None:
            return raw
        runs = ([run for [run] in side.rounds.samples] for side in (self.base, self.head))
        clean = self._judge_on(undisturbed_figures(*runs))
        agrees = clean.ratio is not None and raw.interval[0] <= clean.ratio <= raw.interval[1]
        return clean if agrees and clean.verdict != "inconclusive" else raw

    def _judge_on(self, figures: list[float]) -> Judgement:
        return judge(figures, self.plan.threshold, comparisons=self.plan.comparisons)
