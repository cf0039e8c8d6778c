"""A reader's training examples. Each is a page for the detector, and a strip of cropped lines for the recognizer.

All have one size, and all the cropping is done in making them, so that worker processes can keep a GPU busy.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from edl.apps.numbers.alphabet import ALPHABET, OOD_SYMBOL
from edl.apps.numbers.detection import BAND, INSET, MAP_STRIDE, REFERENCE_HEIGHT
from edl.apps.numbers.regions import COLUMN_WIDTH, LINE_ROWS, MAX_DEVIATIONS, Region
from edl.data.formats.streams import Pixels

PAGE = (128, 256)  # rows and columns
STRIP_WIDTH = PAGE[0] // LINE_ROWS * PAGE[1]  # the strip is folded to the size of a page
LINE_GAP = 8  # pixels between two lines of a strip
MAX_LINES = 32  # in a strip
LONGEST_TEXT = 48  # characters
LEVELS = 127 / MAX_DEVIATIONS  # bytes per unit of a crop's values
# The record of a line in a strip. `start` and `length` are in the recognizer's columns. An unused one has no length.
LINE = np.dtype([("start", "i2"), ("length", "i2"), ("text", f"U{LONGEST_TEXT}"), ("is_free", "?", len(ALPHABET))])
# An example's label. `targets` is the page's `DetectorMap`.
LABEL = np.dtype([("targets", "f2", (PAGE[0] // MAP_STRIDE, PAGE[1] // MAP_STRIDE, 7)), ("lines", LINE, MAX_LINES)])
Labels = NDArray[Any]  # of LABEL


class TrainingLine(NamedTuple):
    crop: NDArray[np.float32]
    text: str
    free: str = ""  # the characters that the text leaves unspecified


class TrainingPage(NamedTuple):
    image: Pixels
    writing: list[Region]
    ruling_lines: list[tuple[int, ...]]  # x and y of one end, then of the other
    is_photo: bool = False


class Example(NamedTuple):
    images: Pixels  # [2, *PAGE]: the page, and the folded strip
    label: Labels


def line_record(start: int, length: int, text: str, free: str, alphabet: str) -> tuple[int, int, str, list[bool]]:
    """Return the fields of a `LINE`. Characters that `alphabet` lacks become OOD symbols."""
    spelt = "".join(character if character in alphabet else OOD_SYMBOL for character in text)
    return start, length, spelt, [character in free for character in ALPHABET]


def example_of(page: TrainingPage | None, lines: Iterable[TrainingLine], alphabet: str) -> Example:
    """Pack a page with as many of the lines as fit."""
    label, strip = np.zeros((), LABEL), np.zeros((LINE_ROWS, STRIP_WIDTH), np.float32)
    left = count = misfits = 0
    for crop, text, free in lines:
        if left + crop.shape[1] > STRIP_WIDTH:
            misfits += 1
        else:
            strip[:, left : left + crop.shape[1]] = crop
            columns = left // COLUMN_WIDTH, crop.shape[1] // COLUMN_WIDTH
            label["lines"][count] = line_record(*columns, text, free, alphabet)
            left, count = left + crop.shape[1] + LINE_GAP, count + 1
        if count == MAX_LINES or (count and misfits > 1) or STRIP_WIDTH - left < 2 * LINE_ROWS:
            break
    folded = np.concatenate(np.hsplit(strip, STRIP_WIDTH // PAGE[1]))
    images = np.zeros((2, *PAGE), np.uint8)
    images[1] = np.rint(128 + LEVELS * folded)
    if page:
        images[0], label["targets"] = page.image, _target_map(page)
    return Example(images, label)


def stacked(examples: Sequence[Example]) -> tuple[torch.Tensor, torch.Tensor]:
    """Stack examples into the trainer's images and labels. A label is a `LABEL` record, viewed as bytes."""
    images, labels = (np.stack(parts) for parts in zip(*examples, strict=True))
    return torch.from_numpy(images), torch.from_numpy(labels[:, None].view(np.uint8))


def unfolded(folded: torch.Tensor) -> torch.Tensor:
    """Turn folded strips [N, *PAGE] from 0 to 1 back into the recognizer's input [N, 1, LINE_ROWS, STRIP_WIDTH]."""
    return (255 * torch.cat(folded.split(LINE_ROWS, 1), 2).unsqueeze(1) - 128) / LEVELS


def _target_map(page: TrainingPage) -> NDArray[np.float32]:
    """Return a page's target `DetectorMap`. A position that a line's band partly covers is partly writing."""
    targets = np.zeros(LABEL["targets"].shape, np.float32)
    if page.is_photo:
        targets[..., 2] = 1
        return targets
    y, x = (MAP_STRIDE * (np.arange(side // MAP_STRIDE, dtype=np.float32) + 0.5) for side in PAGE)
    for left, right, middle, height, slope in page.writing:
        centre, reach = (left + right) / 2, max((right - left) / 2 - INSET * height, BAND * height)
        down = middle + slope * (x - centre) - y[:, None]
        along = ((reach - np.abs(x - centre)) / MAP_STRIDE + 0.5).clip(0, 1)
        share = along * ((BAND * height - np.abs(down)) / MAP_STRIDE + 0.5).clip(0, 1)
        is_own = share > targets[..., 1]
        targets[is_own, 1], targets[is_own, 3] = share[is_own], down[is_own] / REFERENCE_HEIGHT
        targets[is_own, 4] = np.log(height / REFERENCE_HEIGHT)
    targets[..., 0] = 1 - targets[..., 1]
    rulings = np.zeros((2, *PAGE), np.uint8)
    for left, top, right, bottom in page.ruling_lines:
        is_vertical = abs(bottom - top) > abs(right - left)
        cv2.line(rulings[int(is_vertical)], (left, top), (right, bottom), 255, MAP_STRIDE)
    targets[..., 5:] = cv2.resize(cv2.merge(list(rulings)), targets.shape[1::-1], interpolation=cv2.INTER_AREA) / 255
    return targets
