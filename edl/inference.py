"""Using a trained model: `edl.load(run).predict(images)`."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from edl.core.prediction import Prediction
from edl.data.form import PREPARE_MODES
from edl.data.imageset import Pixels
from edl.data.sources import Block, Inputs, OnError, read_inputs
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.runs.contents import open_model
from edl.runs.options import parse_options
from edl.training.hardware import choose_device

BATCH_SIZE = 256


class Answers(NamedTuple):
    """A stretch of inputs: as they were given, as the network saw them, and what it said."""

    blocks: list[Block]
    seen: Pixels
    prediction: Prediction


class Predictor:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def class_names(self) -> list[str]:
        return list(self._classifier.spec.class_names)

    @property
    def threshold(self) -> float:
        """An input whose uncertainty is above this is unknown."""
        return self._classifier.threshold

    def predict(self, images: Inputs, prepare: str = "auto") -> Prediction:
        """Answer an array or tensor, a path, a PIL image, or a list of these.

        Arrays of the model's image size are taken as they are, and other pictures are prepared as the
        training images were. `prepare="always"` or `"never"` forces either way.
        """
        parts = [answers.prediction for answers in self._stream(images, prepare)]
        if not parts:
            return self._classifier.predict(torch.empty(0, *self._classifier.form.shape, dtype=torch.uint8))
        return Prediction.join(parts)

    def _stream(self, images: Inputs, prepare: str, on_error: OnError | None = None) -> Iterator[Answers]:
        if prepare not in PREPARE_MODES:
            raise UserError(f"prepare cannot be {prepare!r}. Choose from: {', '.join(PREPARE_MODES)}.")
        blocks: list[Block] = []
        for block in read_inputs(images, on_error):
            blocks.append(block)
            if len(blocks) == 32 or len(block.images) > 1:
                yield self._answer(blocks, prepare)
                blocks = []
        if blocks:
            yield self._answer(blocks, prepare)

    def _answer(self, blocks: list[Block], prepare: str) -> Answers:
        seen = np.concatenate([block.in_form(self._classifier.form, prepare) for block in blocks])
        return Answers(blocks, seen, self._classifier.predict(torch.from_numpy(seen), BATCH_SIZE))


def load(run: str | os.PathLike[str], device: str = "cpu", coverage: float | None = None) -> Predictor:
    """Open a run's folder or a `model.safetensors`. `coverage` moves the threshold for "unknown"."""
    checked = parse_options({"device": device} | ({} if coverage is None else {"coverage": str(coverage)}))
    classifier = open_model(run).to(choose_device(checked["device"]))
    for network in classifier.modules():
        if isinstance(network, Network):
            network.fold_batch_norm()
    if coverage is not None:
        classifier.set_coverage(checked["coverage"])
    return Predictor(classifier)
