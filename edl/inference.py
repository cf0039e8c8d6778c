"""Using a trained model: `edl.load(run).predict(images)`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from edl.applications import form_class
from edl.console import say, warn
from edl.core.guarantees import has_drifted
from edl.core.prediction import Prediction
from edl.data.form import MNIST_SHAPE
from edl.errors import UserError, printable
from edl.formats.sources import Inputs, Reader
from edl.formats.streams import Pixels
from edl.loading.preparing import prepared, prepared_batches
from edl.models.model import Model
from edl.options import Options
from edl.runs.exported import ExportedModel, is_exported

if TYPE_CHECKING:
    from edl.apps.numbers.readings import Reading
    from edl.evaluation.neighbours import Neighbours
    from edl.models.classifier import Classifier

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
    def __init__(self, model: Model) -> None:
        self._model = model
        self._drift = DriftWatch(model.rule.calibration_unknowns)
        self._number_drift = DriftWatch(model.rule.number_unknowns)

    @property
    def class_names(self) -> list[str]:
        return list(self._model.spec.class_names)

    @property
    def threshold(self) -> float:
        """An input whose uncertainty is above this is unknown."""
        return self._model.rule.threshold

    def predict(self, images: Inputs, prepare: str = "auto") -> Prediction:
        """Answer an array or tensor, a path, a PIL image, or a list of these.

        Arrays of the model's image size are taken as they are, and other pictures are prepared as the
        training images were. `prepare="always"` or `"never"` forces either way.
        """
        self._model.rule.under(prepare)
        parts = [answers.prediction for answers in stream_answers(self._model, images, prepare)]
        if not parts:
            return self._model.answer(np.empty((0, *self._model.form.shape), np.uint8))
        answers = Prediction.join(parts)
        self._drift.count_in(answers.unknown.tolist())
        self._drift.check()
        return answers

    def read(self, images: Inputs, digits: int | None = None) -> list["Reading"]:
        """Read the number in each picture. `digits` is its length, where that is known."""
        from edl.apps.numbers.reading import read_numbers  # OpenCV loads only when a picture needs it

        blocks = Reader(tones=self._model.form.tones()).read(images)
        readings = [shown.reading for shown in read_numbers(self._model, blocks, digits)]
        self._number_drift.count_in([reading.unknown for reading in readings])
        self._number_drift.check()
        return readings


def load(run: str | os.PathLike[str], device: str = "cpu", coverage: float | None = None) -> Predictor:
    """Open a run's folder, a `model.safetensors` or an `.onnx` file. `coverage` moves the threshold for "unknown"."""
    return Predictor(ready_model(run, device, coverage))


def prepare(images: Inputs, prepare: str = "auto", *, model: str | os.PathLike[str] | None = None) -> Pixels:
    """A model's input, exactly as `edl predict` makes it. Without a model, that of one of digits: [N, 28, 28]."""
    form = form_class("digit")(MNIST_SHAPE) if model is None else ready_model(model).form
    blocks = prepared(Reader(tones=form.tones()).read(images), form, prepare)
    return np.concatenate([np.empty((0, *form.shape), np.uint8), *(block.inputs for block in blocks)])


def ready_model(run: str | os.PathLike[str], device: str = "cpu", coverage: float | None = None) -> Model:
    options = Options().changed({} if coverage is None else {"coverage": coverage})
    if not is_exported(run):
        from edl.runs.contents import open_on  # which loads torch

        model: Model = open_on(run, device).with_batch_norm_folded()
    elif device in ("cpu", "auto"):
        model = ExportedModel(Path(run))
    else:
        raise UserError(f"An exported model answers on the CPU. For device={device}, give its run.")
    if coverage is not None:
        if model.form.name == "number":
            raise UserError("coverage is for a classifier. For a reader, use: edl calibrate RUN PATH --coverage SHARE")
        if model.rule.promises.keys() & {"risk", "coverage"}:
            warn('Another coverage replaces the calibrated rule for "unknown", so its promise does not hold here.')
        model.rule = model.rule.with_threshold(model.threshold_for(options.coverage))
    return model


def neighbours_of(model: Model, run: str, data: Path | None = None) -> "Neighbours | None":
    if isinstance(model, ExportedModel):
        warn("The nearest training images cannot be shown, as an exported model has none. Give its run for those.")
        return None
    from edl.evaluation.neighbours import Neighbours

    return Neighbours.of_run(cast("Classifier", model), run, data)


def stream_answers(model: Model, images: Inputs, prepare: str, reader: Reader | None = None) -> Iterator[Answers]:
    """Answer a few images at a time. A `reader` with `on_error` goes on past an unreadable file."""
    reader = reader or Reader(tones=model.form.tones())
    several = ""
    for blocks in prepared_batches(reader.read(images), model.form, prepare):
        sources = [name for block in blocks for name in block.names()]
        inputs = np.concatenate([block.inputs for block in blocks])
        answers = model.answer_blocks(blocks)
        yield Answers(sources, [image for block in blocks for image in block.images], inputs, answers)

        suspect = np.concatenate([block.may_be_several for block in blocks]) & np.array(answers.unknown.tolist())
        if suspect.any() and not several:
            several = sources[suspect.argmax()]
    if several:
        say(f"If an unknown picture has several digits, as {printable(several)} may, use edl read for it.")
