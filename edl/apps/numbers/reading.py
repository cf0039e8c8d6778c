"""Reading whole numbers: `edl.load(run).read(pictures)`, with a reader or with a classifier of digits."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.form import DigitForm
from edl.apps.numbers.decoding import MARKS, STRANGER, Columns
from edl.apps.numbers.finding import COARSEST, Places
from edl.apps.numbers.form import NumberForm, in_grey
from edl.apps.numbers.reader import Line, Networks, one_number
from edl.apps.numbers.readings import MOST_DIGITS, Reading, ReadPicture
from edl.apps.numbers.regions import COLUMN, LINE_ROWS
from edl.core.rule import Rule
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import pictures_of
from edl.formats.streams import Pixels
from edl.models.model import Model
from edl.runs.exported import ExportedModel

if TYPE_CHECKING:
    from edl.models.classifier import Classifier


class ExportedNetworks:
    """The graph always runs both, so the one that is not wanted gets the least input that it takes."""

    def __init__(self, model: ExportedModel) -> None:
        self.run = model.session.run
        self.least = {"picture": np.zeros((COARSEST,) * 2, np.uint8), "line": np.zeros((LINE_ROWS, COLUMN), np.float32)}

    def places(self, picture: Pixels) -> Places:
        return np.asarray(self.run(["places"], self.least | {"picture": picture})[0])

    def columns(self, line: NDArray[np.float32]) -> Columns:
        return np.asarray(self.run(["columns"], self.least | {"line": line})[0])


def is_reader(model: Model) -> bool:
    return isinstance(model.form, NumberForm)


def reads_numbers(model: Model) -> bool:
    has_digits = any(len(name) == 1 and name.isdecimal() for name in model.spec.class_names)
    return is_reader(model) or (isinstance(model.form, DigitForm) and has_digits)


def networks_of(reader: Model) -> Networks:
    if isinstance(reader, ExportedModel):
        return ExportedNetworks(reader)
    network = cast("Classifier", reader).member.network
    return cast(Networks, network.eval() if network.training else network)


def read_numbers(model: Model, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadPicture]:
    if not reads_numbers(model):
        raise UserError("This model cannot read numbers. Give `numbers` in its place, which is a reader that ships.")
    check_length(length)
    pictures = pictures_among(model, blocks)
    if is_reader(model):
        networks = networks_of(model)
        return (reading_of(each, *one_number(networks, in_grey(each), length), model.rule) for each in pictures)
    from edl.apps.numbers.by_pieces.reading import read_by_pieces

    return read_by_pieces(model, pictures, length)


def check_length(length: int | None) -> None:
    if length is not None and not (isinstance(length, int) and 1 <= length <= MOST_DIGITS):
        raise UserError(f"--digits is {length!r}, but it must be a whole number from 1 to {MOST_DIGITS}.")


def pictures_among(model: Model, blocks: Iterable[Block]) -> Iterator[Image.Image]:
    """The `info` of each has its source, its page, its pixels, and the scale from those to the given picture's."""
    tones = model.form.tones()
    for block in blocks:
        for name, picture in zip(block.names(), pictures_of(block, tones), strict=True):
            scale = block.scale * block.images.shape[1] / picture.height
            picture.info = {"source": name, "pixels": np.asarray(picture), "scale": scale, "page": block.page}
            yield picture


def reading_of(picture: Image.Image, line: Line | None, reason: str | None, rule: Rule) -> ReadPicture:
    """`reason` is what makes it unknown, whatever the line's doubt."""
    source, pixels, scale = (picture.info[name] for name in ("source", "pixels", "scale"))
    if line is None:
        return ReadPicture(Reading(source, "", True, 1.0, [], 1.0, reason=reason), pixels, scale, [])
    doubt = 1.0 if reason else line.decoded.doubt
    reason = reason or rule.number_reason(line.uncertainty, doubt)
    characters, written = line.characters(scale), line.decoded.written.replace(STRANGER, "")
    digits = [digit for digit, _ in characters if digit.label.isdecimal()]
    marks = tuple(mark for mark, _ in characters if mark.label in MARKS)
    reading = Reading(source, written, bool(reason), line.uncertainty, digits, doubt, written, reason, marks)
    return ReadPicture(reading, pixels, scale, [shown for digit, shown in characters if digit.label.isdecimal()])
