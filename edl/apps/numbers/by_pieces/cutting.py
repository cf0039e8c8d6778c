"""Every way in which a line of writing might be cut into digits: each short run of fragments is a proposal."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.marks import set_as_mnist
from edl.apps.handwriting.pieces import Box, levels_of
from edl.apps.handwriting.ruling import Plane
from edl.apps.numbers.by_pieces.fragments import HEIGHT, MOST_FRAGMENTS, fragments_of, holes_of
from edl.apps.numbers.by_pieces.line import line_of

LONGEST_RUN = 7  # fragments
WIDEST, SHORTEST, SMALLEST_RING = 1.7, 0.3, 0.2  # in digits' heights
SLANTS, USUAL_SLANT = np.linspace(-0.3, 0.9, 13), 0.3  # in columns per row


class Shape(NamedTuple):
    """In digits' heights."""

    width: float
    height: float
    drop: float  # of its middle, below the line's
    gap: float  # the widest run of empty columns within it
    cuts: int  # of its two sides, how many go through ink
    lean: float  # in columns per row, beyond the line's slant
    spread: float  # of its ink, across that lean: a straight stroke's is only its thickness
    is_ring: bool = False  # as a small zero is, and a dot is not


class Proposal(NamedTuple):
    start: int  # its fragments, as a range
    stop: int
    box: tuple[int, ...]  # left, top, right and bottom, in the picture
    image: NDArray[np.uint8]  # in MNIST's form
    shape: Shape


class Cutting(NamedTuple):
    proposals: list[Proposal]
    fragments: list[Shape]
    fragment_boxes: list[tuple[int, ...]]  # in the picture
    size: tuple[int, int]  # the picture's
    is_one_line: bool = True


def propose_cuts(picture: Image.Image) -> Cutting:
    line = line_of(picture)
    if line is None or not line.inked.any():
        return Cutting([], [], [], picture.size)
    slant = _slant(line.inked)
    # The ink is cut upright, and the model reads it with no more than a usual slant.
    upright = _shifts(slant, len(line.inked))
    eased = _shifts(slant - np.clip(slant, -USUAL_SLANT, USUAL_SLANT), len(line.inked))
    darkness = _sheared(line.darkness, eased)
    fragments, wholes = fragments_of(_sheared(line.inked, upright))
    if not 0 < len(wholes) <= MOST_FRAGMENTS:
        return Cutting([], [], [], picture.size)
    rows, columns = np.nonzero(fragments)
    owners = fragments[rows, columns] - 1
    middle = rows.mean()

    proposals, singles, single_boxes = [], [], []
    for start in range(len(wholes)):
        for stop in range(start + 1, min(start + LONGEST_RUN, len(wholes)) + 1):
            own = (owners >= start) & (owners < stop)
            y, x = rows[own], columns[own]
            box = _box_around(x, y)
            gap = np.diff(np.unique(x)).max(initial=0)
            cuts = sum(wholes[end] in wholes[:start] + wholes[stop:] for end in (start, stop - 1))
            lean = -np.mean((x - x.mean()) * (y - y.mean())) / max(y.var(), 1)
            spread = np.std(x + lean * y) / HEIGHT
            drop = (y.mean() - middle) / HEIGHT
            shape = Shape(box.width / HEIGHT, box.height / HEIGHT, drop, gap / HEIGHT, cuts, lean, spread)
            in_picture = line.in_picture(_box_around(x - upright[y], y))
            if stop == start + 1:
                singles.append(shape._replace(is_ring=_is_ring(box.crop(fragments) == stop)))
                single_boxes.append(in_picture)
            elif shape.width > WIDEST:
                break
            if shape.height >= SHORTEST:
                image = _image_of(darkness, x - upright[y] + eased[y], y)
                proposals.append(Proposal(start, stop, in_picture, image, shape))
    return Cutting(proposals, singles, single_boxes, picture.size, line.is_alone)


def _image_of(darkness: Plane, columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.uint8]:
    box = _box_around(columns, rows).widened(1)
    mask = np.zeros(box.crop(darkness).shape, np.uint8)
    mask[rows - max(box.top, 0), columns - max(box.left, 0)] = 1
    levels = levels_of(box.crop(darkness), mask)
    if levels.shape[1] > len(levels):  # on a line, people write wider than in a box
        levels = np.asarray(cv2.resize(levels, (len(levels),) * 2, interpolation=cv2.INTER_AREA))
    return set_as_mnist(levels)


def _is_ring(fragment: NDArray[np.bool_]) -> bool:
    height, width = fragment.shape
    is_open_ring = fragment.mean() < 0.62 and 0.6 < width / height < 1.7
    return min(width, height) > SMALLEST_RING * HEIGHT and bool(is_open_ring or holes_of(fragment).any())


def _slant(inked: NDArray[np.uint8]) -> float:
    """The shear under which the ink stands in the fewest columns."""
    rows, columns = np.nonzero(inked)
    counts = (np.bincount(columns + _shifts(slant, len(inked))[rows]) for slant in SLANTS)
    return float(SLANTS[np.argmax([np.square(each).sum() for each in counts])])


def _shifts(slant: float, height: int) -> NDArray[Any]:
    shifts = np.round(slant * np.arange(height)).astype(int)
    return np.asarray(shifts - shifts.min())


def _sheared(plane: NDArray[Any], shifts: NDArray[Any]) -> NDArray[Any]:
    sheared = np.zeros((len(plane), plane.shape[1] + shifts.max()), plane.dtype)
    sheared[np.arange(len(plane))[:, None], np.arange(plane.shape[1]) + shifts[:, None]] = plane
    return sheared


def _box_around(columns: NDArray[Any], rows: NDArray[Any]) -> Box:
    return Box(int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)
