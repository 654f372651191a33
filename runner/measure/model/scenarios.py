"""The seam for scenarios: what a model is fed, and which phases of its work are timed."""

from dataclasses import dataclass
from typing import Any, Protocol

from runner.measure.model.staging import StagedModel


@dataclass(frozen=True)
class Phase:
    name: str
    inputs: str
    """The file in the workspace with the feed that is timed."""


class Scenario(Protocol):
    def phases(self, model: StagedModel[Any]) -> list[Phase]:
        """Return the phases of a prepared model, or none if the scenario is not for it."""


class OneInference:
    def phases(self, model: StagedModel[Any]) -> list[Phase]:
        return [Phase("inference", model.inputs)]


SCENARIOS: list[Scenario] = [OneInference()]
"""The known scenarios. A model gets the first one that has phases for it."""


def phases_of(model: StagedModel[Any]) -> list[Phase]:
    return next(phases for scenario in SCENARIOS if (phases := scenario.phases(model)))
