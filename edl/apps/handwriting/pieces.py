"""The connected pieces of ink that belong to the writing."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.apps.handwriting.ink import CLEAR_INK, Ink, quantiles
from edl.apps.handwriting.ruling import Plane

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are one past the end
SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Pieces:
    ink: Ink
    numbers: NDArray[Any]  # each pixel's piece, and 0 for paper
    boxes: NDArray[Any]  # by number
    areas: NDArray[Any]
    main: int  # the one most like a written mark
    darkness: float  # of that one's core

    def box_of(self, chosen: list[int]) -> Box:
        lefts, tops, rights, bottoms = self.boxes[chosen].T.tolist()
        return min(lefts), min(tops), max(rights), max(bottoms)

    def mask_of(self, chosen: list[int], box: Box) -> NDArray[np.uint8]:
        wanted = np.zeros(len(self.areas), np.uint8)
        wanted[chosen] = 1
        return np.asarray(wanted[within(self.numbers, box)])

    def is_at_edge(self, number: int) -> bool:
        return bool(_at_edge(self.boxes, self.numbers.shape)[number])

    def is_writing(self, chosen: list[int]) -> bool:
        """Not a speck, a stain or the paper's grain."""
        size, area, side = extent(self.box_of(chosen)), self.areas[chosen].sum(), max(self.numbers.shape)
        side = min(side, 2 * min(self.numbers.shape))
        is_speck = size < 0.08 * side and area > 0.4 * size**2
        is_stain = self.darkness < CLEAR_INK and area > 0.45 * size**2
        is_large = size >= max(min(12, side / 4), 0.045 * side)
        return bool(is_large and self.darkness >= self.ink.least and not (is_speck or is_stain))


def pieces_of(ink: Ink, share: float = 0.38) -> Pieces | None:
    """Judged by the writing's own darkness, which parts it from shadows, patterns and remains of ruling."""
    if ink.is_cutting:  # which has little else in it
        darkness = quantiles(inked, 0.95)[0] if len(inked := ink.darkness[ink.darkness > ink.faint]) else 0
    else:
        darkness = rough.darkness if (rough := _labelled(ink, ink.faint)) else 0
    return _labelled(ink, max(ink.faint, (0.25 if ink.faint < 0.06 else share) * darkness)) if darkness else None


def levels_of(darkness: Plane, mask: NDArray[np.uint8]) -> Plane:
    """The ink under a mask and on its rim, from 0 to 1."""
    faintest, usual = quantiles(darkness[mask > 0], 0, 0.7)
    floor = 0.5 * faintest
    return np.asarray(((darkness - floor) / (max(usual - floor, 1e-3))).clip(0, 1) * cv2.dilate(mask, SQUARE))


def within(plane: NDArray[Any], box: Box) -> NDArray[Any]:
    return plane[max(box[1], 0) : box[3], max(box[0], 0) : box[2]]


def widened(box: Box, margin: int) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def extent(box: Box | NDArray[Any]) -> int:
    return int(max(box[2] - box[0], box[3] - box[1]))


def _labelled(ink: Ink, level: float) -> Pieces | None:
    inked = ink.darkness > level
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(inked.view(np.uint8))
    if count < 2:
        return None
    boxes, owners, values = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]), numbers[inked], ink.darkness[inked]
    if count == 2 and ink.is_cutting and stats[1, 2:4].min() > 0.15 * min(numbers.shape):  # nothing to choose from
        return Pieces(ink, numbers, boxes, stats[:, 4], 1, quantiles(values, 0.95)[0])
    weights = np.bincount(owners, values * values, count) * stats[:, 2:4].max(1)
    # At the edge it is the paper's edge or a shadow, unless it reaches the middle, as in a tight crop.
    middle = numbers[tuple(slice(side // 4, -(side // 4) or None) for side in numbers.shape)]
    is_central = np.bincount(middle.ravel(), minlength=count) > 0
    if ink.is_cutting:
        is_central |= stats[:, 2:4].min(1) > 0.15 * min(numbers.shape)
    weights *= np.where(_at_edge(boxes, numbers.shape), (0.5 if ink.is_cutting else 0.02) * is_central, 1)
    if not weights.any():
        return None
    main = int(weights.argmax())
    return Pieces(ink, numbers, boxes, stats[:, 4], main, quantiles(values[owners == main], 0.95)[0])


def _at_edge(boxes: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    return np.asarray((boxes[:, :2].min(1) < 2) | (boxes[:, 2] > shape[1] - 2) | (boxes[:, 3] > shape[0] - 2))
