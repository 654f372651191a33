import io
import itertools
from types import SimpleNamespace

import pytest

from runner.measure.log import HEAD_BYTES, TAIL_BYTES, Log
from runner.measure.rounds import Rounds, TimeShare, schedule
from runner.probe.replies import Sample
from runner.probe.session import Session
from runner.workflow.spec import BenchmarkSpec


@pytest.mark.parametrize(
    ("keys", "figures", "count", "settled"),
    [
        ({"measurements": 7}, [1, 9], 7, True),
        ({}, [1.0, 1.001], 5, True),
        ({"budget": 10}, [1, 2, 3], 10, False),
        ({"budget": 0.1}, [1], 1, False),
    ],
)
def test_rounds_go_on_as_asked_or_until_stable_or_out_of_budget(keys, figures, count, settled):
    side = SimpleNamespace(progress=lambda _: None, deadline=SimpleNamespace(remaining=1e9))
    rounds, notes, values = Rounds(), [], itertools.cycle(figures)
    for _ in schedule(
        BenchmarkSpec(name="b", **keys), side, rounds, notes, TimeShare(wall=lambda: len(rounds.samples))
    ):
        rounds.samples.append([Sample(next(values), 0)])
    assert (len(rounds.samples), not notes) == (count, settled)


def test_latency_is_the_median_of_the_rounds_not_of_all_samples():
    latency = Rounds([[Sample(value, 0) for value in values] for values in ([1] * 9, [2, 4], [5])]).latency()
    assert (latency.median, latency.samples, latency.spread) == (3, [1, 3, 5], (2, 4))


def test_a_log_keeps_the_start_and_the_end_of_endless_output():
    file = io.BytesIO()
    log = Log(file)
    for chunk in (b"first\n", *[b"x" * 50_000] * 100, b"\nlast\n"):
        log.write(chunk)
    log.end_section()
    kept = file.getvalue()
    assert (kept[:6], kept[-5:]) == (b"first\n", b"last\n")
    assert b"bytes of output left out" in kept
    assert len(kept) < HEAD_BYTES + TAIL_BYTES + 100


def test_an_interrupted_warm_up_does_not_shorten_the_bursts():
    class Scripted(Session):
        _import = _open = _infer = dict

        def _time(self):
            return 0.02 if self._runs == 5 else 0.0005

    session = Scripted()
    session.warm_up(4)
    session.sample()
    assert len(session._timed) == 8
