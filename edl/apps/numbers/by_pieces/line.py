"""Finding the one line of writing in a picture."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.ink import ink_of
from edl.apps.handwriting.pieces import SPANNING, Box, Pieces, pieces_of
from edl.apps.handwriting.ruling import Plane
from edl.apps.numbers.by_pieces.fragments import HEIGHT
from edl.apps.numbers.readings import MOST_DIGITS

MOST_PIECES = 400
OUTLINE, PALEST = 0.45, 0.55  # of the main piece's darkness: where a piece ends, and the least that its peak may be
TALL, SMALLEST_AREA = 0.45, 0.004  # of the main piece's height, and of its square
MOST_STEP, REACH_ABOVE, REACH_BESIDE, OTHER_WRITING = 0.75, 0.2, 4, 0.6  # in digits' heights
TALLEST = 1.6  # likewise
ENLARGED, CROP_HEIGHT = 140, 60  # pixels: a picture taller than the first is reduced to the second
FILLING = 0.3  # but only if its writing fills this share of its height


class Line(NamedTuple):
    darkness: Plane
    inked: NDArray[np.uint8]
    origin: tuple[int, int]  # in the picture
    scale: float
    zoom: float  # of the picture, before the line was found in it
    is_alone: bool  # or there is other writing, off this line

    def in_picture(self, box: Box) -> tuple[int, ...]:
        corners = np.array([[box.left, box.top], [box.right, box.bottom]]) / self.scale + self.origin
        return tuple(round(side / self.zoom) for side in corners.flat)


def line_of(picture: Image.Image, zoom: float = 1) -> Line | None:
    """The line of writing that has the main mark, at the working height."""
    pieces = pieces_of(ink_of(picture), OUTLINE)
    if pieces is None or not pieces.is_writing([pieces.main]):
        return None
    main_height = pieces.box_of([pieces.main]).height
    if zoom == 1 and picture.height > ENLARGED and main_height > FILLING * picture.height:
        zoom = CROP_HEIGHT / picture.height  # the rules for ink are in pixels, and were made for such crops
        return line_of(
            picture.resize((max(1, round(zoom * picture.width)), CROP_HEIGHT), Image.Resampling.LANCZOS), zoom
        )
    written = _written(pieces)
    if len(written) > MOST_PIECES:
        return None
    parts = {label: pieces.box_of([label]) for label in written}
    boxes = {label: _with_broken_parts(box, parts.values()) for label, box in parts.items()}
    main = boxes.get(pieces.main, pieces.box_of([pieces.main]))
    tall = {label: box for label, box in boxes.items() if box.height > TALL * main.height}
    if len(tall) > 2 * MOST_DIGITS:
        return None
    height = float(np.average([box.height for box in tall.values()], weights=pieces.areas[list(tall)]))
    line = _followed(main, tall.values(), height)
    chosen = [label for label, box in boxes.items() if _is_near(box, line, height)]
    is_alone = all(label in chosen for label, box in tall.items() if box.height > OTHER_WRITING * height)

    is_page_edge = pieces.ink.has_margin and line.height > SPANNING * picture.height
    is_alone = is_alone and not (is_page_edge or _has_dropped_writing(pieces, chosen, line, height))

    box = pieces.box_of(chosen).widened(2)
    scale = HEIGHT / height
    if box.width * scale > 2 * MOST_DIGITS * HEIGHT:
        return None
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    darkness = cv2.resize(box.crop(pieces.ink.darkness), None, fx=scale, fy=scale, interpolation=method)
    cover = cv2.resize(pieces.mask_of(chosen, box).astype(np.float32), None, fx=scale, fy=scale, interpolation=method)
    inked = cover > min(0.4, 0.6 * scale)  # a thin stroke covers less of a pixel, the more that it shrinks
    return Line(np.asarray(darkness), inked.view(np.uint8), (max(box.left, 0), max(box.top, 0)), scale, zoom, is_alone)


def _written(pieces: Pieces) -> list[int]:
    """The pieces that are dark and large enough, and that are not a page's edge."""
    inked = pieces.labels > 0
    peaks = np.zeros(len(pieces.areas))
    np.maximum.at(peaks, pieces.labels[inked], pieces.ink.darkness[inked])
    is_large = pieces.areas > SMALLEST_AREA * pieces.box_of([pieces.main]).height ** 2
    labels = np.flatnonzero(is_large & (peaks > PALEST * pieces.darkness)).tolist()
    return [label for label in labels if pieces.ink.is_crop or label == pieces.main or not pieces.is_at_edge[label]]


def _has_dropped_writing(pieces: Pieces, chosen: list[int], line: Box, height: float) -> bool:
    """A piece of a digit's size, level with the line, that was too pale or at the edge."""
    for label in set(range(1, len(pieces.areas))) - set(chosen):
        box = pieces.box_of([label])
        if OTHER_WRITING * height < box.height < TALLEST * height and _is_near(box, line, height):
            return True
    return False


def _with_broken_parts(box: Box, others: Iterable[Box]) -> Box:
    """As tall as its digit, where the pen skipped and left a like part just above or below."""
    top, bottom = box.top, box.bottom
    for other in others:
        if min(box.right, other.right) - max(box.left, other.left) > min(box.width, other.width) / 2:
            shorter, taller = sorted([box.height, other.height])
            gap = -box.shared_height(other)
            if gap < 0.2 * shorter and shorter > taller / 2:
                top, bottom = min(top, other.top), max(bottom, other.bottom)
    return Box(box.left, top, box.right, bottom)


def _followed(main: Box, digits: Iterable[Box], height: float) -> Box:
    """The line's box. It is followed from piece to piece, since it may rise or fall."""
    found = [main]
    for box in sorted(digits, key=lambda box: abs(box.centre_x - main.centre_x)):
        nearest = min(found, key=lambda other: abs(other.centre_x - box.centre_x))
        if abs(box.centre_y - nearest.centre_y) < MOST_STEP * height:
            found.append(box)
    return Box.around(found)


def _is_near(box: Box, line: Box, height: float) -> bool:
    is_level = line.top - REACH_ABOVE * height < box.centre_y < line.bottom + REACH_ABOVE * height
    return is_level and box.right > line.left - REACH_BESIDE * height and box.left < line.right + REACH_BESIDE * height
