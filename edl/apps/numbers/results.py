"""The result of reading an image. Nothing here needs torch."""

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
    uncertainty: float  # the largest u along the line
    digits: list[Digit]
    doubt: float  # from 0 to 1: the belief that goes to other readings, or to anything out-of-distribution
    written: str = ""  # everything that was read on the paper
    reason: str | None = None  # why it is unknown
    marks: tuple[Digit, ...] = ()  # the sign and separators


class CharacterView(NamedTuple):
    """A character as the network saw it."""

    pixels: Pixels
    belief: list[float]  # in each of the model's classes


class ReadImage(NamedTuple):
    """A reading, together with the image that it came from."""

    reading: Reading
    image: Pixels
    scale: float  # the original image's pixels per pixel of this one
    digit_views: list[CharacterView]
