"""Using a trained model: `edl.load(run).predict(images)`."""

import os
from collections.abc import Iterator
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from edl.console import say, warn
from edl.core.guarantees import has_drifted
from edl.core.prediction import Prediction
from edl.data.form import INVERTED, check_prepare_mode
from edl.errors import printable
from edl.formats.blocks import Block
from edl.formats.pictures import Depth
from edl.formats.sources import Inputs, OnError, Reader
from edl.formats.streams import Pixels
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.options import Options
from edl.runs.contents import open_on

if TYPE_CHECKING:
    from edl.apps.numbers.reading import Reading

BATCH_SIZE = 256


class Answers(NamedTuple):
    """A stretch of inputs: as they were given, as the network saw them, and what it said."""

    blocks: list[Block]
    seen: Pixels
    prediction: Prediction


class DriftWatch:
    """Says once that there are far more unknowns than when the promise was made."""

    def __init__(self, before: list[int] | None) -> None:
        self.before, self.unknown, self.count = before, 0, 0

    def count_in(self, unknown: list[bool]) -> None:
        self.unknown, self.count = self.unknown + sum(unknown), self.count + len(unknown)

    def check(self) -> None:
        """Between whole inputs only: a folder that is sorted by class may start with its hardest."""
        if self.before and has_drifted(self.unknown, self.count, *self.before):
            warn(
                f"{self.unknown:,} of {self.count:,} images are unknown, against {self.before[0] / self.before[1]:.1%} "
                "at calibration. The data has changed, so the promise may not hold. Calibrate on images like these."
            )
            self.before = None


class Predictor:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier, rule = classifier, classifier.rule
        self._drift, self._number_drift = DriftWatch(rule.calibration_unknowns), DriftWatch(rule.number_unknowns)

    @property
    def class_names(self) -> list[str]:
        return list(self._classifier.spec.class_names)

    @property
    def threshold(self) -> float:
        """An input whose uncertainty is above this is unknown."""
        return self._classifier.rule.threshold

    def predict(self, images: Inputs, prepare: str = "auto") -> Prediction:
        """Answer an array or tensor, a path, a PIL image, or a list of these.

        Arrays of the model's image size are taken as they are, and other pictures are prepared as the
        training images were. `prepare="always"` or `"never"` forces either way.
        """
        parts = [answers.prediction for answers in stream_answers(self._classifier, images, prepare)]
        if not parts:
            return self._classifier.predict(torch.empty(0, *self._classifier.form.shape, dtype=torch.uint8))
        answers = Prediction.join(parts)
        self._drift.count_in(answers.unknown.tolist())
        self._drift.check()
        return answers

    def read(self, images: Inputs, digits: int | None = None) -> list["Reading"]:
        """Read the number in each picture. `digits` is its length, where that is known."""
        from edl.apps.numbers.reading import read_numbers  # OpenCV loads only when a picture needs it

        readings = [seen.reading for seen in read_numbers(self._classifier, Reader().read(images), digits)]
        self._number_drift.count_in([reading.unknown for reading in readings])
        self._number_drift.check()
        return readings


def load(run: str | os.PathLike[str], device: str = "cpu", coverage: float | None = None) -> Predictor:
    """Open a run's folder or a `model.safetensors`. `coverage` moves the threshold for "unknown"."""
    return Predictor(ready_classifier(run, device, coverage))


def ready_classifier(run: str | os.PathLike[str], device: str, coverage: float | None) -> Classifier:
    options = Options().changed({} if coverage is None else {"coverage": coverage})
    classifier = open_on(run, device)
    for network in classifier.modules():
        if isinstance(network, Network):
            network.fold_batch_norm()
    if coverage is not None:
        if classifier.rule.promises.keys() & {"risk", "coverage"}:
            warn('Another coverage replaces the calibrated rule for "unknown", so its promise does not hold here.')
        classifier.rule = classifier.rule.with_threshold(classifier.threshold_for(options.coverage))
    return classifier


def stream_answers(
    classifier: Classifier, images: Inputs, prepare: str, on_error: OnError | None = None
) -> Iterator[Answers]:
    form, reader = classifier.form, Reader(on_error, Depth(classifier.form.white))
    is_inverted, numbers = False, list[str]()
    for stretch in form.stream(reader.read(images), check_prepare_mode(prepare)):
        answers = classifier.predict(torch.from_numpy(stretch.images), BATCH_SIZE)
        is_inverted = is_inverted or (prepare == "auto" and form.looks_inverted(stretch.images))
        if not numbers and any(stretch.may_be_several):
            names = (name for block in stretch.blocks for name in block.names())
            numbers = list(compress(names, np.logical_and(stretch.may_be_several, answers.unknown.numpy())))
        yield Answers(stretch.blocks, stretch.images, answers)
    reader.skipped.tell()
    if is_inverted:
        warn(INVERTED)
    if numbers:
        say(f"If an unknown picture has several digits, as {printable(numbers[0])} may, use edl read for it.")
