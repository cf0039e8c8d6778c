"""The connected pieces of ink that belong to the writing."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.data.preprocessing.ink import CLEAR_INK, Ink, quantile
from edl.data.preprocessing.ruling_lines import SMOOTH_PAPER, Plane, kernel

CORE, USUAL = 0.95, 0.7  # quantiles of a piece's darkness
OUTLINE, SMOOTH_OUTLINE = 0.38, 0.25  # of the core's darkness: where a piece ends, on grainy and on smooth paper
EDGE = 2  # pixels
EDGE_WEIGHT, CROP_EDGE_WEIGHT = 0.02, 0.5  # of a piece at the edge, against 1 for any other
SMALLEST_MARK, LARGEST_SPECK, THICKEST_MARGIN = 0.045, 0.08, 0.15  # of the image's side
SPANNING, OFF_CENTRE = 0.9, 0.1  # of the image's side
SPECK_FILL, STAIN_FILL = 0.4, 0.45  # of the square around it, that a blot covers and strokes do not


class Box:
    """In pixels. `right` and `bottom` are one past the end."""

    def __init__(self, left: int, top: int, right: int, bottom: int) -> None:
        self.left, self.top, self.right, self.bottom = left, top, right, bottom
        self.centre_x, self.centre_y = (left + right) / 2, (top + bottom) / 2
        self.width, self.height = right - left, bottom - top
        self.size = max(self.width, self.height)

    @classmethod
    def around(cls, boxes: list["Box"]) -> "Box":
        left, top = min(box.left for box in boxes), min(box.top for box in boxes)
        return cls(left, top, max(box.right for box in boxes), max(box.bottom for box in boxes))

    def widened(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def crop(self, plane: NDArray[Any]) -> NDArray[Any]:
        return plane[max(self.top, 0) : self.bottom, max(self.left, 0) : self.right]

    def is_edge_of(self, width: int, height: int) -> bool:
        """As a rule or a page's edge is, in an image of this size. A digit that fills the image is in its middle."""
        return self.height > SPANNING * height and abs(self.centre_x - width / 2) > OFF_CENTRE * width

    def shared_height(self, other: "Box") -> int:
        """Negative across a gap."""
        return min(self.bottom, other.bottom) - max(self.top, other.top)


class InkComponents(NamedTuple):
    ink: Ink
    labels: NDArray[Any]  # each pixel's piece, and 0 for paper
    corners: NDArray[Any]  # by label: left, top, right and bottom
    areas: NDArray[Any]
    is_at_edge: NDArray[np.bool_]
    main: int  # the one most like a written mark
    darkness: float  # of that one's core

    def box_of(self, chosen: list[int]) -> Box:
        lefts, tops, rights, bottoms = self.corners[chosen].T.tolist()
        return Box(min(lefts), min(tops), max(rights), max(bottoms))

    def mask_of(self, chosen: list[int], box: Box) -> NDArray[np.uint8]:
        wanted = np.zeros(len(self.areas), np.uint8)
        wanted[chosen] = 1
        return np.asarray(wanted[box.crop(self.labels)])

    def under(self, label: int, plane: NDArray[Any]) -> NDArray[Any]:
        box = self.box_of([label])
        return np.asarray(box.crop(plane)[box.crop(self.labels) == label])

    def is_writing(self, chosen: list[int]) -> bool:
        """Not a speck, a stain, the page's edge or the paper's grain."""
        size, area = self.box_of(chosen).size, self.areas[chosen].sum()
        side = min(max(self.labels.shape), 2 * min(self.labels.shape))
        is_speck = size < LARGEST_SPECK * side and area > SPECK_FILL * size**2
        is_stain = self.darkness < CLEAR_INK and area > STAIN_FILL * size**2
        is_large = size >= max(min(12, side / 4), SMALLEST_MARK * side)
        is_page_edge = self.ink.has_margin and self.is_at_edge[chosen].any()
        return bool(is_large and self.darkness >= self.ink.least and not (is_speck or is_stain or is_page_edge))


def components_of(ink: Ink, outline: float = OUTLINE) -> InkComponents | None:
    """Judged by the writing's own darkness, which parts it from shadows, patterns and remains of ruling."""
    if ink.is_crop:  # which has little else in it
        inked = ink.darkness[ink.darkness > ink.faint]
        core = quantile(inked, CORE) if len(inked) else 0
    else:
        rough = _labelled(ink, ink.faint)
        core = rough.darkness if rough else 0
    if ink.faint < SMOOTH_PAPER:
        outline = SMOOTH_OUTLINE
    return _labelled(ink, max(ink.faint, outline * core)) if core else None


def levels_of(darkness: Plane, mask: NDArray[np.uint8]) -> Plane:
    """The ink under a mask and on its rim, from 0 to 1."""
    inked = darkness[mask > 0]
    floor = float(inked.min()) / 2
    levels = (darkness - floor) / max(quantile(inked, USUAL) - floor, 1e-3)
    return np.asarray(levels.clip(0, 1) * cv2.dilate(mask, kernel(3)))


def _labelled(ink: Ink, level: float) -> InkComponents | None:
    inked = ink.darkness > level
    count, labels, stats, _ = cv2.connectedComponentsWithStats(inked.view(np.uint8))
    if count < 2:
        return None
    height, width = labels.shape
    starts, sides, areas = stats[:, :2], stats[:, 2:4], stats[:, 4]
    ends = starts + sides
    is_at_edge = ((starts < EDGE) | (ends > (width - EDGE, height - EDGE))).any(1)
    # At the edge it is the paper's edge or a shadow, unless it reaches the middle, as in a tight crop.
    middle = labels[height // 4 : height - height // 4, width // 4 : width - width // 4]
    is_central = np.bincount(middle.ravel(), minlength=count) > 0
    if ink.is_crop:
        is_central |= sides.min(1) > THICKEST_MARGIN * min(height, width)
    owners, values = labels[inked], ink.darkness[inked]
    weights = np.bincount(owners, values * values, count) * sides.max(1)
    weights[is_at_edge] *= CROP_EDGE_WEIGHT if ink.is_crop else EDGE_WEIGHT
    weights[is_at_edge & ~is_central] = 0
    if not weights.any():
        return None
    main = int(weights.argmax())
    core = quantile(values[owners == main], CORE)
    return InkComponents(ink, labels, np.hstack([starts, ends]), areas, np.asarray(is_at_edge), main, core)
