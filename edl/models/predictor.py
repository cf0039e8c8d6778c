"""Classifying images with a trained model. Python, the command line and the server all answer through this."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple, NoReturn

import numpy as np

from edl.console import say, warn
from edl.core.prediction import Prediction
from edl.data.formats.blocks import Block
from edl.data.formats.image_files import DecodeSettings
from edl.data.formats.sources import ImageLoader, Inputs
from edl.data.formats.streams import Pixels
from edl.data.preprocessing.batches import prepared_batches
from edl.errors import UserError, printable
from edl.models.drift import DriftWatch
from edl.models.model import Model

CANNOT_READ_NUMBERS = (
    "This model is a classifier, and cannot read whole numbers. Use the bundled reader, `numbers`, in its place."
)


class Answers(NamedTuple):
    """A batch of images, and the model's prediction for each."""

    sources: list[str]
    given: list[Pixels]  # before preprocessing
    inputs: Pixels  # after preprocessing
    may_be_several: list[bool]  # whether each may show more than one digit
    prediction: Prediction


class Predictor:
    """What `edl.load` returns for a classifier."""

    def __init__(self, model: Model, coverage: float | None = None) -> None:
        self.model = model
        if coverage is not None:
            if model.rule.guarantees.keys() & {"risk", "coverage"}:
                warn(
                    'Another coverage replaces the calibrated rule for "unknown", so its guarantee does not hold here.'
                )
            model.rule = model.rule.with_threshold(model.threshold_for(coverage))
        self._drift = DriftWatch(model.rule.calibration_unknowns)
        self._has_mentioned_read = False

    @property
    def class_names(self) -> list[str]:
        return list(self.model.spec.class_names)

    @property
    def threshold(self) -> float:
        """An input whose uncertainty is above this is unknown."""
        return self.model.rule.threshold

    def predict(self, images: Inputs, prepare: str = "auto") -> Prediction:
        """Classify an array or tensor, a path, a PIL image, or a list of these.

        Arrays of the model's image size are taken as they are, and other images are preprocessed as the
        training images were. `prepare="always"` or `"never"` forces either way.
        """
        blocks = ImageLoader(decoding=self.decoding()).read(images)
        parts = [answers.prediction for answers in self.stream(blocks, prepare)]
        if not parts:
            return self.model.answer(np.empty((0, *self.model.preprocessing.shape), np.uint8))
        return Prediction.join(parts)

    def read(self, images: Inputs, digits: int | None = None) -> NoReturn:
        raise UserError(CANNOT_READ_NUMBERS)

    def decoding(self) -> DecodeSettings:
        """Return the settings with which image files are decoded for this model."""
        return self.model.preprocessing.decoding()

    def stream(self, blocks: Iterable[Block], prepare: str = "auto") -> Iterator[Answers]:
        """Classify decoded images a batch at a time, and warn if the model's guarantees may not hold for them."""
        self.model.rule.for_prepare_mode(prepare)  # only for its warning
        several: list[str] = []  # the first unknown images that may show several digits
        for answers in self.answer(blocks, prepare):
            unknown = answers.prediction.unknown.tolist()
            self._drift.record(unknown)
            if not several:
                several = list(compress(answers.sources, np.logical_and(answers.may_be_several, unknown)))
            yield answers
        if several and not self._has_mentioned_read:
            self._has_mentioned_read = True
            say(f"If an unknown image has several digits, as {printable(several[0])} may, use edl read numbers for it.")
        self._drift.check()

    def answer(self, blocks: Iterable[Block], prepare: str = "auto") -> Iterator[Answers]:
        """Classify decoded images a batch at a time, without any warning."""
        for batch in prepared_batches(blocks, self.model.preprocessing, prepare):
            sources = [name for block in batch for name in block.names()]
            given = [image for block in batch for image in block.images]
            inputs = np.concatenate([block.inputs for block in batch])
            may_be_several = [each for block in batch for each in block.may_be_several]
            prediction = self.model.answer(inputs)
            # Preprocessing leaves the input blank if the image clearly shows several digits.
            is_blank = [reason == "blank" for reason in prediction.reason]
            are_several = prediction.column_of(np.logical_and(may_be_several, is_blank).tolist()) > 0
            yield Answers(sources, given, inputs, may_be_several, prediction.with_unknown(are_several, "several"))
