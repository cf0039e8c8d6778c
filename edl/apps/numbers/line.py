"""Finding the one line of writing in a picture."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edl.apps.handwriting.ink import ink_of
from edl.apps.handwriting.pieces import pieces_of, widened, within
from edl.apps.handwriting.ruling import Plane
from edl.apps.numbers.fragments import HEIGHT

MOST_DIGITS, MOST_PIECES = 32, 400


class Line(NamedTuple):
    darkness: Plane
    inked: NDArray[np.uint8]
    origin: tuple[int, int]  # in the picture
    scale: float
    is_alone: bool  # or there is other writing, off this line


def line_of(picture: Image.Image) -> Line | None:
    """The line of writing that has the main mark, at the working height."""
    ink = ink_of(picture)
    if (pieces := pieces_of(ink, 0.45)) is None or not pieces.is_writing([pieces.main]):
        return None
    boxes, heights = pieces.boxes, pieces.boxes[:, 3] - pieces.boxes[:, 1]
    peaks = np.zeros(len(boxes))
    np.maximum.at(peaks, pieces.numbers[pieces.numbers > 0], ink.darkness[pieces.numbers > 0])
    is_ink = (peaks > 0.55 * pieces.darkness) & (pieces.areas > 0.004 * heights[pieces.main] ** 2)
    if not ink.is_cutting:
        is_ink &= [number == pieces.main or not pieces.is_at_edge(number) for number in range(len(boxes))]
    if is_ink.sum() > MOST_PIECES:
        return None
    boxes = _with_broken_parts(boxes, np.flatnonzero(is_ink))
    heights = boxes[:, 3] - boxes[:, 1]
    is_tall = is_ink & (heights > 0.45 * heights[pieces.main])
    if is_tall.sum() > 2 * MOST_DIGITS:
        return None
    height = float(np.average(heights[is_tall], weights=pieces.areas[is_tall]))
    # Follow the line from piece to piece, since it may rise or fall.
    centres, on_line = (boxes[:, :2] + boxes[:, 2:]) / 2, [pieces.main]
    for number in sorted(
        np.flatnonzero(is_tall).tolist(), key=lambda each: abs(centres[each, 0] - centres[pieces.main, 0])
    ):
        nearest = min(on_line, key=lambda each: abs(centres[each, 0] - centres[number, 0]))
        on_line += [number] * bool(abs(centres[number, 1] - centres[nearest, 1]) < 0.75 * height)
    (left, top), (right, bottom) = boxes[on_line, :2].min(0), boxes[on_line, 2:].max(0)
    is_near = (centres[:, 1] > top - 0.2 * height) & (centres[:, 1] < bottom + 0.2 * height)
    is_near &= (boxes[:, 2] > left - 4 * height) & (boxes[:, 0] < right + 4 * height)
    chosen = np.flatnonzero(is_ink & is_near).tolist()
    box, scale = widened(pieces.box_of(chosen), 2), HEIGHT / height
    if (box[2] - box[0]) * scale > 2 * MOST_DIGITS * HEIGHT:
        return None
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    darkness, inked = (
        cv2.resize(plane, None, fx=scale, fy=scale, interpolation=method)
        for plane in (within(ink.darkness, box), pieces.mask_of(chosen, box).astype(np.float32))
    )
    is_alone = set(np.flatnonzero(is_tall & (heights > 0.6 * height)).tolist()) <= set(chosen)
    origin = max(box[0], 0), max(box[1], 0)
    return Line(np.asarray(darkness), (inked > min(0.4, 0.6 * scale)).view(np.uint8), origin, scale, is_alone)


def _with_broken_parts(boxes: NDArray[Any], numbers: NDArray[Any]) -> NDArray[Any]:
    """Each box as tall as its digit, where the pen skipped and left a like part just above or below."""
    left, top, right, bottom = boxes[numbers].T[:, :, None]
    overlap, gap = (
        np.minimum(right, right.T) - np.maximum(left, left.T),
        np.maximum(top, top.T) - np.minimum(bottom, bottom.T),
    )
    shorter, taller = np.minimum(bottom - top, (bottom - top).T), np.maximum(bottom - top, (bottom - top).T)
    is_part = (
        (overlap > 0.5 * np.minimum(right - left, (right - left).T)) & (gap < 0.2 * shorter) & (shorter > 0.5 * taller)
    )
    whole = boxes.copy()
    whole[numbers, 1], whole[numbers, 3] = (
        np.where(is_part, top.T, top).min(1),
        np.where(is_part, bottom.T, bottom).max(1),
    )
    return whole
