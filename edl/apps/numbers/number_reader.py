"""Reading whole numbers: `edl.load("numbers").read(images)`. Nothing here needs torch."""

from collections.abc import Iterable, Iterator
from typing import NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.alphabet import GAP, OOD_SYMBOL, alphabet_of, class_names_of, number_text
from edl.apps.numbers.decoding import ColumnOpinions
from edl.apps.numbers.detection import COARSEST_STRIDE, DetectorMap
from edl.apps.numbers.inputs import SourceImage, images_among, reader_decoding
from edl.apps.numbers.main_line import Recognizers, Verdict, fault_in, one_number
from edl.apps.numbers.pretrained import PretrainedRecognizer
from edl.apps.numbers.recognition import Networks
from edl.apps.numbers.regions import COLUMN_WIDTH, LINE_ROWS
from edl.apps.numbers.results import MOST_DIGITS, ReadImage, Reading
from edl.apps.numbers.rule import ReaderRule
from edl.apps.numbers.second_opinion import SecondOpinion
from edl.data.formats.blocks import Block
from edl.data.formats.image_files import DecodeSettings
from edl.data.formats.sources import ImageLoader, Inputs
from edl.data.formats.streams import Pixels
from edl.errors import UserError
from edl.models.drift import DriftWatch
from edl.models.exported import OnnxFile
from edl.parallel import in_threads

CANNOT_CLASSIFY = "This model reads whole numbers, and has no classes. Use edl read, or `digits` for single digits."


class NumberReader:
    """What `edl.load` returns for a reader: a detector, a line recognizer, and a decision rule."""

    def __init__(self, networks: Networks, rule: ReaderRule, valid_uncertainty: list[float], coverage: float) -> None:
        """`valid_uncertainty` is the sorted u of validation numbers, of which the threshold accepts `coverage`."""
        self.networks, self.rule = networks, rule
        self.valid_uncertainty, self.coverage = valid_uncertainty, coverage
        self.second_opinion: SecondOpinion | None = None
        # A guarantee was found without any help from a column's form, so under one the form only makes cells unknown.
        self.columns_may_help = not rule.guarantees
        self._drift = DriftWatch(rule.calibration_unknowns)

    @classmethod
    def of_export(cls, file: OnnxFile, recognizer: str = "") -> Self:
        with file.reading_facts():
            facts = file.facts
            reader = cls(_OnnxNetworks(file), ReaderRule.of_facts(facts), facts["valid_uncertainty"], facts["coverage"])
        if recognizer:
            reader.second_opinion = SecondOpinion(PretrainedRecognizer(recognizer))
        reader.require_guarantee_holds(was_made_with_a_recognizer=False)
        return reader

    @property
    def class_names(self) -> list[str]:
        """What the recognizer can say of each column of a line."""
        return class_names_of(self.networks.alphabet)

    @property
    def recognizers(self) -> Recognizers:
        return Recognizers(self.networks, self.rule.looks_again, self.second_opinion)

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    def require_guarantee_holds(self, was_made_with_a_recognizer: bool) -> None:
        """Refuse a second opinion that the reader's guarantee was not found with."""
        if self.second_opinion and self.rule.guarantees and not was_made_with_a_recognizer:
            raise UserError(
                "This run was calibrated without a recognizer, so its guarantee would not hold with one. Leave out "
                "--recognizer, or calibrate again with it."
            )

    def read(self, images: Inputs, digits: int | None = None) -> list[Reading]:
        """Read the number in each image. `digits` is its length, where that is known."""
        return [each.reading for each in self.stream(ImageLoader(decoding=self.decoding()).read(images), digits)]

    def predict(self, images: Inputs, prepare: str = "auto") -> NoReturn:
        raise UserError(CANNOT_CLASSIFY)

    def decoding(self) -> DecodeSettings:
        """Return the settings with which image files are decoded for this model."""
        return reader_decoding()

    def stream(self, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadImage]:
        """Read decoded images one at a time, and warn if the model's guarantee may not hold for them."""
        for each in self.answer(blocks, length):
            self._drift.record([each.reading.unknown])
            yield each
        self._drift.check()

    def answer(self, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadImage]:
        """Read decoded images in order, without any warning."""
        check_length(length)

        def read_one(image: SourceImage) -> ReadImage:
            return reading_of(image, one_number(self.recognizers, image.pixels, length), self.rule)

        if isinstance(self.networks, _OnnxNetworks):  # torch's settings are global, so its networks take one at a time
            yield from (read for _, read in in_threads(read_one, images_among(blocks)))
        else:
            yield from map(read_one, images_among(blocks))


class _OnnxNetworks:
    """An exported reader's networks. Its graph always runs both, so the unwanted one gets a minimal input."""

    def __init__(self, file: OnnxFile) -> None:
        self.run, self.alphabet = file.session.run, alphabet_of(file.facts["class_names"])
        self.minimal = {
            "picture": np.zeros((COARSEST_STRIDE,) * 2, np.uint8),
            "line": np.zeros((LINE_ROWS, COLUMN_WIDTH), np.float32),
        }

    def detect(self, image: Pixels) -> DetectorMap:
        return np.asarray(self.run(["places"], self.minimal | {"picture": image})[0])

    def recognize(self, line: NDArray[np.float32]) -> ColumnOpinions:
        return np.asarray(self.run(["columns"], self.minimal | {"line": line})[0])


def check_length(length: int | None) -> None:
    if length is not None and not (isinstance(length, int) and 1 <= length <= MOST_DIGITS):
        raise UserError(f"--digits is {length!r}, but it must be a whole number from 1 to {MOST_DIGITS}.")


def reading_of(image: SourceImage, verdict: Verdict, rule: ReaderRule) -> ReadImage:
    """Apply the decision rule to the main line of an image or a cell."""
    source, pixels, scale, _ = image
    line, reason = verdict
    if line is None:
        return ReadImage(Reading(source, "", True, 1.0, [], 1.0, reason=reason), pixels, scale, [])
    reason = reason or (None if line.is_words else fault_in(line.written))
    # Our u says that words are no digits, which is no reason to refuse them once another recognizer has read them.
    uncertainty = 0.0 if line.is_words and not reason else line.uncertainty
    doubt = 1.0 if reason else line.decoded.doubt
    reason = reason or rule.reason_for(uncertainty, doubt)
    characters = [] if line.is_words else line.characters(scale)
    digits = [digit for digit, _ in characters if digit.label.isdecimal()]
    marks = tuple(mark for mark, _ in characters if not (mark.label.isdecimal() or mark.label in (GAP, OOD_SYMBOL)))
    written = line.written.replace(OOD_SYMBOL, "")
    text = "" if line.is_words else number_text(written)
    reading = Reading(source, text, bool(reason), uncertainty, digits, doubt, written, reason, marks)
    return ReadImage(reading, pixels, scale, [view for digit, view in characters if digit.label.isdecimal()])
