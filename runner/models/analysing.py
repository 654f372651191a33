"""The part of a model's analysis that is the same for every format: its inputs, samples and labels."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from runner.errors import DaisyError, InputError
from runner.models.checking import Checking
from runner.models.classes import read_classes
from runner.models.exchange import CHECKED_FILE, IMAGE_SUFFIXES, INPUTS_FILE
from runner.models.feeding import digest, make_feed
from runner.models.samples import Feed, Intake, Samples, stacked
from runner.models.shapes import Declared, twins_shapes, with_twins
from runner.models.static_shapes import Typed
from runner.probe.arrays import read_arrays, write_arrays
from runner.results.model import Tensor
from runner.workflow.spec import Inputs

MAX_CHECKED, MAX_CHECKED_BYTES = 16, 64_000_000


class Analysing:
    shown_as = "The model"
    advice = "Export it again."
    """For a model on which the analysis fails."""
    checking: Checking
    _intake: Intake
    _outputs: list[str]
    _shapes: dict[str, Typed]

    def take_labels(self, path: str, copy: str | None, classes: str | None, classes_copy: str) -> None:
        """`copy` is None for class folders."""
        if any(path.lower().endswith(IMAGE_SUFFIXES) for path in self._files.values()):
            from runner.models.images import require_known_depth

            require_known_depth(self._files, has_scale=self._has_scale)
        samples = Samples(self._intake, self._recipe, self._files)
        outputs = {name: self._shapes.get(name) for name in self._outputs}
        inputs = self._recipe.path if self._recipe else ""
        names = read_classes(classes_copy, classes) if classes else None
        self.checking.take_labels(samples, outputs, inputs, (copy, path) if copy else None, names)

    def write_feeds(self, file: str, calibration: str | None, files: dict[str, str], samples: int) -> int:
        """Stacked. Returns how many."""
        with self._about_it():
            feeds = list(self._calibration(calibration, files, samples))
        write_arrays(np, file, stacked(feeds))
        return len(feeds)

    def repeat_feed(self, file: str, times: int) -> None:
        write_arrays(np, file, stacked([read_arrays(np, str(self._place / INPUTS_FILE))] * times))

    def _begin(self, folder: str, inputs: object, files: dict[str, str] | None, heads: object) -> None:
        """`heads` are the head's inputs, if this is a base that must do the same work."""
        self._place, self._files = Path(folder), files or {}
        self._heads = msgspec.convert(heads or [], list[Tensor])
        self._recipe = None if inputs is None else msgspec.convert(inputs, Inputs)
        self._has_scale = bool(self._recipe and self._recipe.scale is not None)  # A format may set its own later.

    def _twinned(self, declared: list[Declared]) -> list[Declared]:
        return with_twins(declared, self._heads)

    def _timed_feed(self, labelled: bool) -> tuple[Feed, list[str]]:
        """The head's "shapes" may not say all to a base: its sizes may be fixed in its file, or have other names."""
        if wanted := twins_shapes(self._intake.declared):
            with contextlib.suppress(InputError):
                feed, notes = self._first_feed(labelled)
                if all(list(feed[name].shape) == shape for name, shape in wanted.items()):
                    return feed, notes
            self._intake = dataclasses.replace(self._intake, shapes=wanted)
        return self._first_feed(labelled)

    def _first_feed(self, labelled: bool) -> tuple[Feed, list[str]]:
        intake = self._intake
        return make_feed(intake.declared, intake.graph, intake.shapes, self._recipe, self._files, of_samples=labelled)

    def _write_checked(self, timed: Feed) -> list[str]:
        """Returns their hashes."""
        with self._about_it():
            checked = stacked([timed, *self._more_feeds(timed)])
        write_arrays(np, str(self._place / CHECKED_FILE), checked)
        return digest(checked)

    def _more_feeds(self, timed: Feed) -> list[Feed]:
        """A set's first sample may be blank, and then any model agrees on it."""
        if self._recipe is None:
            return []
        samples = Samples(self._intake, self._recipe, self._files)
        if any(samples.first[name].shape != array.shape for name, array in timed.items()):
            return []
        size = sum(array.nbytes for array in timed.values())
        size += sum(self._shapes[name].bytes for name in self._outputs if name in self._shapes)
        count = min(len(samples), MAX_CHECKED, max(1, MAX_CHECKED_BYTES // max(size, 1)))
        feeds = (samples.feed(index * len(samples) // count) for index in range(1, count))
        return [feed for feed in feeds if all(feed[name].shape == array.shape for name, array in timed.items())]

    def _calibration(self, path: str | None, files: dict[str, str], most: int) -> Iterator[Feed]:
        """Images are prepared as the inputs are."""
        recipe = None if path is None else msgspec.structs.replace(self._recipe or Inputs(path=""), path=path)
        samples = Samples(self._intake, recipe, files)
        return map(samples.feed, samples.spread(most))

    @contextlib.contextmanager
    def _about_it(self) -> Iterator[None]:
        try:
            yield
        except DaisyError as error:
            raise type(error)(f"{self.shown_as}: {error}") from None
