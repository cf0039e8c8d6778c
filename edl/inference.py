"""Using a trained model: `edl.load(run).predict(images)`."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from edl.console import say, warn
from edl.core.guarantees import has_drifted
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.data.form import INVERTED, check_prepare_mode
from edl.errors import printable
from edl.formats.blocks import Block
from edl.formats.pictures import Depth
from edl.formats.sources import Inputs, OnError, Reader
from edl.formats.streams import Pixels
from edl.hardware import choose_device
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.options import Options
from edl.runs.contents import open_model

BATCH_SIZE = 256


class Answers(NamedTuple):
    """A stretch of inputs: as they were given, as the network saw them, and what it said."""

    blocks: list[Block]
    seen: Pixels
    prediction: Prediction


class DriftWatch:
    """Says once that there are far more unknowns than when the promise was made."""

    def __init__(self, rule: Rule) -> None:
        self.before, self.unknown, self.count = rule.calibration_unknowns, 0, 0

    def count_in(self, answers: Prediction) -> None:
        self.unknown, self.count = self.unknown + int(answers.unknown.sum()), self.count + len(answers)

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
        self._classifier, self._drift = classifier, DriftWatch(classifier.rule)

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
        self._drift.count_in(answers := Prediction.join(parts))
        self._drift.check()
        return answers


def load(run: str | os.PathLike[str], device: str = "cpu", coverage: float | None = None) -> Predictor:
    """Open a run's folder or a `model.safetensors`. `coverage` moves the threshold for "unknown"."""
    return Predictor(ready_classifier(run, device, coverage))


def ready_classifier(run: str | os.PathLike[str], device: str, coverage: float | None) -> Classifier:
    options = Options().changed({"device": device} | ({} if coverage is None else {"coverage": coverage}))
    classifier = open_model(run).to(choose_device(options.device))
    for network in classifier.modules():
        if isinstance(network, Network):
            network.fold_batch_norm()
    if coverage is not None:
        if classifier.rule.promises.keys() - {"sets"}:
            warn('Another coverage replaces the calibrated rule for "unknown", so its promise does not hold here.')
        classifier.rule = classifier.rule.with_threshold(classifier.threshold_for(options.coverage))
    return classifier


def stream_answers(
    classifier: Classifier, images: Inputs, prepare: str, on_error: OnError | None = None
) -> Iterator[Answers]:
    reader, blocks, may_hint = Reader(on_error, Depth(classifier.form.white)), list[Block](), prepare == "auto"

    def answer(blocks: list[Block]) -> Answers:
        nonlocal may_hint
        seen = np.concatenate([classifier.form.of(block, prepare) for block in blocks])
        if may_hint and classifier.form.looks_inverted(seen):
            may_hint = False
            warn(INVERTED)
        return Answers(blocks, seen, classifier.predict(torch.from_numpy(seen), BATCH_SIZE))

    check_prepare_mode(prepare)
    for block in reader.read(images):
        blocks.append(block)
        if len(blocks) == 32 or len(block.images) > 1:
            yield answer(blocks)
            blocks = []
    if blocks:
        yield answer(blocks)
    if skipped := reader.skipped.line():
        say(printable(skipped))
