"""Reading whole numbers: `edl.load(run).read(pictures)`, with a reader or with a classifier of digits."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from edl.apps.handwriting.form import DigitForm
from edl.apps.numbers.decoding import MARKS, STRANGER, digits_of
from edl.apps.numbers.form import in_grey
from edl.apps.numbers.networks import ReaderNetwork
from edl.apps.numbers.reader import one_number
from edl.apps.numbers.readings import MOST_DIGITS, Reading, ReadPicture
from edl.core.rule import Rule
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import pictures_of
from edl.models.classifier import Classifier


def is_reader(classifier: Classifier) -> bool:
    return isinstance(classifier.member.network, ReaderNetwork)


def reads_numbers(classifier: Classifier) -> bool:
    has_digits = any(len(name) == 1 and name.isdecimal() for name in classifier.spec.class_names)
    return is_reader(classifier) or (isinstance(classifier.form, DigitForm) and has_digits)


def read_numbers(classifier: Classifier, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadPicture]:
    if not reads_numbers(classifier):
        raise UserError("This model cannot read numbers. Give `numbers` in its place, which is a reader that ships.")
    if length is not None and not (isinstance(length, int) and 1 <= length <= MOST_DIGITS):
        raise UserError(f"--digits is {length!r}, but it must be a whole number from 1 to {MOST_DIGITS}.")
    pictures, network = _pictures(classifier, blocks), classifier.member.network
    if isinstance(network, ReaderNetwork):
        if network.training:
            network.eval()
        return (_read(network, classifier.rule, picture, length) for picture in pictures)
    from edl.apps.numbers.by_pieces.reading import read_by_pieces

    return read_by_pieces(classifier, pictures, length)


def _pictures(classifier: Classifier, blocks: Iterable[Block]) -> Iterator[Image.Image]:
    tones = classifier.form.tones()
    for block in blocks:
        for name, picture in zip(block.names(), pictures_of(block, tones), strict=True):
            picture.info = {"source": name, "scale": block.scale * block.images.shape[1] / picture.height}
            yield picture


def _read(network: ReaderNetwork, rule: Rule, picture: Image.Image, length: int | None) -> ReadPicture:
    source, scale = picture.info["source"], picture.info["scale"]
    line, reason = one_number(network, in_grey(picture), length)
    if line is None:
        return ReadPicture(Reading(source, "", True, 1.0, [], 1.0, reason=reason), np.asarray(picture), scale, [])
    doubt = 1.0 if reason else line.decoded.doubt
    reason = reason or rule.number_reason(line.uncertainty, doubt)
    characters, written = line.characters(scale), line.decoded.written.replace(STRANGER, "")
    digits = [digit for digit, _ in characters if digit.label.isdecimal()]
    marks = tuple(mark for mark, _ in characters if mark.label in MARKS)
    reading = Reading(source, digits_of(written), bool(reason), line.uncertainty, digits, doubt, written, reason, marks)
    return ReadPicture(
        reading, np.asarray(picture), scale, [shown for digit, shown in characters if digit.label.isdecimal()]
    )
