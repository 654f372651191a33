"""A machine made of seeded numbers, on which the real pairing runs in no time."""

import math
import random

from runner.deadline import Stopwatch
from runner.measure.paired import Pairing, Plan, Turns
from runner.measure.rounds import Batch, Rounds, TimeShare
from runner.probe.replies import Sample


class Machine:
    """Its speed drifts, and in a burst other processes take the core for up to a sample's own length."""

    def __init__(self, seed, noise=0.015, drift=0.005, bursts=0.0):
        self.random, self.now = random.Random(seed), 0.0
        self._noise, self._drift, self._bursts = noise, drift, bursts
        self._speed, self._in_burst = 0.0, False

    def sample(self, seconds, waiting):
        self._speed = 0.999 * self._speed + self.random.gauss(0, self._drift)
        if self.random.random() < 0.05:
            self._in_burst = self.random.random() < self._bursts
        cpu = seconds * math.exp(self._speed + self.random.gauss(0, self._noise))
        wall = cpu + waiting + (self.random.random() * cpu if self._in_burst and self.random.random() < 0.6 else 0)
        self.now += wall
        return Sample(wall, cpu)


class Work:
    """A subject that is its own sampler. Each process differs a little, and the one that leads is favoured."""

    has_layers = False

    def __init__(self, machine, seconds, waiting=0.0, samples=20):
        self.rounds, self.batch, self.steady = Rounds(), Batch(samples, samples), samples > 1
        self._machine, self._seconds, self._waiting = machine, seconds, waiting

    def start(self, *, profiled, paired):
        self._machine.now += 0.2 if self.steady else 0.004
        self._luck = math.exp(self._machine.random.gauss(0, 0.003))
        return self

    def settle(self, core):
        self._luck *= 0.997 if core is None else 1
        return 0

    def sample(self):
        return self._machine.sample(self._seconds * self._luck, self._waiting)

    def warm_up(self): ...

    def close(self): ...

    def finish(self):
        return {}


def compare(machine, base, head, is_suspect=lambda _: False, **plan):
    turns = Turns(Stopwatch(), Stopwatch())
    time_share = TimeShare(wall=lambda: machine.now)
    steps = Pairing(
        base, head, turns, Plan(**{"threshold": 0.02} | plan), lambda _: None, time_share, is_suspect=is_suspect
    ).run()
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
