"""When a comparison ends without a verdict, and what to tell its user then."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from runner.stats.verdict import MIN_ROUNDS, Judgement
from runner.workflow.spec import DEFAULT_BUDGET_SECONDS

MAX_ROUNDS = 2000
# Without a budget of the user's, slow work gets this many rounds however long they take.
ROUNDS_FOR_SLOW_WORK = 20

# Of its share of the timeout, what is left for checking outputs when a suspect result takes all that it may.
RESERVE = 0.25

Stop = Literal["budget", "timeout", "rounds"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    threshold: float
    measurements: int | None = None
    """The least number of rounds."""
    budget: float | None = None
    patience: float = DEFAULT_BUDGET_SECONDS
    """Without a `budget`, it may go on for so long, within its `share`."""
    comparisons: int = 1
    """In the whole run."""
    remaining: Callable[[], float] = lambda: math.inf
    """Seconds until either side's timeout."""
    share: float = 1.0
    """How much of the time until then is this benchmark's, so that those after it get theirs."""

    def looks_after(self, count: int) -> bool:
        """Only when both sides have led equally often."""
        return count >= (self.measurements or 0) and count % 2 == 0

    def stops(self, count: int, spent: float, *, suspect: bool = False) -> Stop | None:
        """A `suspect` result must not pass for lack of time, so it goes on beyond the budget."""
        two_more, remaining = 2 * spent / count, self.remaining()
        over_budget = spent + two_more > (self.budget or DEFAULT_BUDGET_SECONDS)
        is_patient = not self.budget and (count < ROUNDS_FOR_SLOW_WORK or spent + two_more <= self.patience)
        if over_budget and not (suspect or is_patient):
            return "budget"
        # Each side's timeout counts its own half of the time; the other half is a reserve for slow rounds.
        share = self.share * (1 - RESERVE if suspect and not is_patient else 1)
        if two_more > remaining or (over_budget and (spent + two_more) / 2 > share * (remaining + spent / 2)):
            return "timeout"
        return "rounds" if count >= MAX_ROUNDS else None


def why_inconclusive(judgement: Judgement, plan: Plan, count: int, stop: Stop, *, shaky: bool) -> str:
    more = {
        "budget": 'Raise "budget"',
        "timeout": 'Raise "timeout"',
        "rounds": "Give each run more work",
    }[stop]
    if judgement.ratio is None:
        return "A clock read zero, so there is no ratio. Give each run more work."
    if judgement.interval is None:
        return f"A verdict needs at least {MIN_ROUNDS} rounds, and this had {count}. {more}."
    margin = judgement.interval[1] / judgement.ratio - 1
    threshold = f"the threshold of {100 * plan.threshold:.3g}%"
    if max(judgement.interval[0], 1 / judgement.interval[1]) > 1 + plan.threshold:
        return f"It has probably changed, but {count} rounds are too few to rule out a false alarm. {more}."
    if margin < plan.threshold / 2 or not plan.threshold:
        return f'The change is too close to {threshold} to tell in {count} rounds. {more}, or change "threshold".'
    threads = " Several threads, or a device, are noisier than one thread on the CPU." if shaky else ""
    return (
        f"After {count} rounds the interval still reaches to both sides of {threshold}. "
        f'{more}; or use a quieter machine or a higher "threshold".{threads}'
    )
