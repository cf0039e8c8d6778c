"""Using a trained model: `edl.load(run).predict(images)`."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from edl.console import say, warn
from edl.core.guarantees import has_drifted
from edl.core.prediction import Prediction
from edl.errors import printable
from edl.evaluation.promises import promises_under
from edl.formats.sources import Inputs, OnError, Reader
from edl.formats.streams import Pixels
from edl.loading.preparing import prepared_batches
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.options import Options
from edl.runs.contents import open_on

if TYPE_CHECKING:
    from edl.apps.numbers.readings import Reading

DRIFT_MEMORY, DRIFT_WINDOWS = 2000, (480, 240, 120, 60, 30)  # the latest images: for a slow change, and a sudden one


class Answers(NamedTuple):
    """A batch of images: where from, as they were given, as the network saw them, and what it said."""

    sources: list[str]
    given: list[Pixels]
    inputs: Pixels
    prediction: Prediction


class DriftWatch:
    """Says once that there are far more unknowns than when the promise was made."""

    def __init__(self, before: list[int] | None) -> None:
        self.before = before
        self.recent = bytearray()

    def count_in(self, unknown: list[bool]) -> None:
        self.recent.extend(unknown)

    def check(self) -> None:
        """Between whole inputs only: a folder that is sorted by class may start with its hardest."""
        for window in (len(self.recent), *DRIFT_WINDOWS):
            last, is_sudden = self.recent[-window:], window < len(self.recent)
            if self.before and has_drifted(last.count(1), len(last), self.before[0], self.before[1], is_sudden):
                warn(
                    f"{last.count(1):,} of {len(last):,} images are unknown, against "
                    f"{self.before[0] / self.before[1]:.1%} at calibration. The data has changed, so the promise may "
                    "not hold. Calibrate on images like these."
                )
                self.before = None
        del self.recent[:-DRIFT_MEMORY]


class Predictor:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._drift = DriftWatch(classifier.rule.calibration_unknowns)
        self._number_drift = DriftWatch(classifier.rule.number_unknowns)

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
        promises_under(self._classifier.rule, prepare)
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

        blocks = Reader(tones=self._classifier.form.tones()).read(images)
        readings = [shown.reading for shown in read_numbers(self._classifier, blocks, digits)]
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
    reader = Reader(on_error, classifier.form.tones())
    warning = several = ""
    for blocks in prepared_batches(reader.read(images), classifier.form, prepare):
        sources = [name for block in blocks for name in block.names()]
        inputs = np.concatenate([block.inputs for block in blocks])
        answers = classifier.answer_blocks(blocks)
        yield Answers(sources, [image for block in blocks for image in block.images], inputs, answers)

        if prepare == "auto":
            warning = warning or classifier.form.warning_about(inputs)
        suspect = np.concatenate([block.may_be_several for block in blocks]) & answers.unknown.numpy()
        if suspect.any() and not several:
            several = sources[suspect.argmax()]
    reader.skipped.tell()
    if warning:
        warn(warning)
    if several:
        say(f"If an unknown picture has several digits, as {printable(several)} may, use edl read for it.")
