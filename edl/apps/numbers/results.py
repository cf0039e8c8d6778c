"""What is read in an image. Nothing here needs torch."""

from dataclasses import dataclass
from typing import NamedTuple

from edl.data.formats.streams import Pixels

MOST_DIGITS = 32


class Digit(NamedTuple):
    label: str
    uncertainty: float
    box: tuple[int, ...]  # left, top, right and bottom, in the upright image's pixels


@dataclass(frozen=True)
class Reading:
    source: str
    text: str  # the best reading with its sign and separators, even where it is unknown: -4.5, 12,50
    unknown: bool
    uncertainty: float  # the largest u along it
    digits: list[Digit]
    doubt: float  # from 0 to 1: how much other readings, or anything strange, speak against it
    written: str = ""  # all that was read on the paper
    reason: str | None = None  # why it is unknown
    marks: tuple[Digit, ...] = ()  # a reader's, as `digits` has the digits


class CharacterView(NamedTuple):
    """A character as the network saw it."""

    pixels: Pixels
    belief: list[float]  # in each of the model's classes


class ReadImage(NamedTuple):
    reading: Reading
    image: Pixels
    scale: float  # from this image's pixels to the given one's
    shown: list[CharacterView]  # for each digit
