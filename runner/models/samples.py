"""A set of inputs, read one feed at a time. A feed is what one inference takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from runner.errors import InputError
from runner.models.exchange import IMAGE_SUFFIXES
from runner.models.feeding import make_feed
from runner.models.generating import Array
from runner.models.graph import Graph
from runner.models.input_files import in_type, is_one_for_each_sample, read_inputs
from runner.models.shapes import Declared, Given
from runner.workflow.spec import Inputs

Feed = dict[str, Array]


@dataclass(frozen=True)
class Intake:
    """What a model takes."""

    declared: list[Declared]
    graph: Graph
    shapes: Given


class Samples:
    def __init__(self, intake: Intake, recipe: Inputs | None, files: Mapping[str, str]) -> None:
        """`files` go from a copy to the user's path. Without a recipe there is one feed, which is generated."""
        self._intake, self._recipe = intake, recipe
        self.first = make_feed(intake.declared, intake.graph, intake.shapes, recipe, files, of_samples=True)[0]
        self._files = [pair for pair in files.items() if pair[1].lower().endswith(IMAGE_SUFFIXES)]
        self._per_feed = next((len(array) for array in self.first.values() if array.ndim == 4), 1)
        if not self._files and is_one_for_each_sample(files, intake.declared):
            self._files, self._per_feed = list(files.items()), 1
        arrays = read_inputs(files, intake.declared, []) if files and not self._files else {}
        self._arrays = {name: array for name, array in arrays.items() if array.size > self.first[name].size > 0}
        sizes = {name: array.size / self.first[name].size for name, array in self._arrays.items()}
        self.size = len(self._files) / self._per_feed if self._files else max(sizes.values(), default=1.0)
        """In feeds; the last may not be full."""
        if min(sizes.values(), default=self.size) != self.size:
            counts = ", ".join(f'{len(array):,} for "{name}"' for name, array in self._arrays.items())
            raise InputError(f"{recipe and recipe.path} has {counts}. Give each input the same number of samples.")

    def __len__(self) -> int:
        return math.ceil(self.size)

    def paths(self, batch: int) -> list[str] | None:
        """Return each sample's file, if they have their own. A feed has `batch` samples."""
        return [path for _, path in self._files for _ in range(max(1, batch // self._per_feed))] or None

    def require_whole_files(self) -> None:
        """Refuse a file of arrays of which a feed would take only a part."""
        for copy, path in (pair for pair in self._files if not pair[1].lower().endswith(IMAGE_SUFFIXES)):
            for name, array in read_inputs({copy: path}, self._intake.declared, []).items():
                if array.size != self.first[name].size:
                    raise InputError(
                        f"{path} has the shape {list(array.shape)}, and an inference takes "
                        f"{list(self.first[name].shape)}. Give a file for each sample, or one file with all of them."
                    )

    def feed(self, index: int) -> Feed:
        """The last one is filled up with repeats."""
        intake = self._intake
        if self._files:
            files = dict(self._files[index * self._per_feed : (index + 1) * self._per_feed])
            return make_feed(intake.declared, intake.graph, intake.shapes, self._recipe, files, of_samples=True)[0]
        feed = dict(self.first)
        for entry in (entry for entry in intake.declared if entry.name in self._arrays):
            array, shape = self._arrays[entry.name], feed[entry.name].shape
            step = math.prod(shape) * len(array) // array.size
            feed[entry.name] = in_type(np.resize(array[index * step : (index + 1) * step], shape), entry)
        return feed

    def spread(self, most: int) -> list[int]:
        """The feeds that hold about that many samples, evenly apart: sets are often sorted by class."""
        rows = next((len(array) for array in self.first.values() if array.ndim > 1), 1)
        count = min(len(self), math.ceil(most / max(rows, 1)))
        return [index * len(self) // count for index in range(count)]


def stacked(feeds: list[Feed]) -> Feed:
    return {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
