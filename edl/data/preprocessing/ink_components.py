"""The connected components of an ink map, and which of them is the main written mark."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.data.preprocessing.ink import CLEAR_INK, Ink, quantile
from edl.data.preprocessing.ruling_lines import SMOOTH_PAPER, Plane, kernel

CORE_QUANTILE = 0.95  # of a component's darkness: its "core" darkness
FULL_INK_QUANTILE = 0.7  # of a mark's darkness: the level that is normalised to 1
# A component ends where the ink falls to this share of the core darkness, on grainy and on smooth paper.
OUTLINE, SMOOTH_OUTLINE = 0.38, 0.25
EDGE_PIXELS = 2  # a component this close to the image's edge touches it
# In choosing the main component, one that touches the edge has this weight instead of 1, on a page and in a crop.
EDGE_WEIGHT, CROP_EDGE_WEIGHT = 0.02, 0.5
# Lengths, as shares of the image's side.
MIN_MARK_SIZE = 0.045
MAX_SPECK_SIZE = 0.08
MAX_MARGIN_WIDTH = 0.15
SPANNING = 0.9  # anything longer spans the image
OFF_CENTRE = 0.1
# A speck or a stain fills more than this share of its bounding square. Pen strokes fill less.
SPECK_FILL, STAIN_FILL = 0.4, 0.45


class Box:
    """A bounding box in pixels. `right` and `bottom` are exclusive."""

    def __init__(self, left: int, top: int, right: int, bottom: int) -> None:
        self.left, self.top, self.right, self.bottom = left, top, right, bottom
        self.centre_x = (left + right) / 2
        self.width, self.height = right - left, bottom - top
        self.size = max(self.width, self.height)

    def widened(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def crop(self, plane: NDArray[Any]) -> NDArray[Any]:
        return plane[max(self.top, 0) : self.bottom, max(self.left, 0) : self.right]

    def is_tall_and_off_centre(self, width: int, height: int) -> bool:
        """Return whether the box spans the image's height off centre, like a ruling line or a page's edge.

        A digit that fills the image is in its middle.
        """
        return self.height > SPANNING * height and abs(self.centre_x - width / 2) > OFF_CENTRE * width

    def vertical_overlap(self, other: "Box") -> int:
        """Return the number of rows that both boxes cover, or minus the gap between them."""
        return min(self.bottom, other.bottom) - max(self.top, other.top)


class InkComponents(NamedTuple):
    """An ink map's connected components. Each is known by its label, which indexes the arrays."""

    ink: Ink
    labels: NDArray[Any]  # each pixel's component, or 0 for paper
    corners: NDArray[Any]  # left, top, right and bottom
    areas: NDArray[Any]
    is_at_edge: NDArray[np.bool_]
    main: int  # the component that looks most like a written mark
    darkness: float  # the main component's core darkness

    def box_of(self, chosen: list[int]) -> Box:
        lefts, tops, rights, bottoms = self.corners[chosen].T.tolist()
        return Box(min(lefts), min(tops), max(rights), max(bottoms))

    def mask_of(self, chosen: list[int], box: Box) -> NDArray[np.uint8]:
        wanted = np.zeros(len(self.areas), np.uint8)
        wanted[chosen] = 1
        return np.asarray(wanted[box.crop(self.labels)])

    def values_in(self, label: int, plane: NDArray[Any]) -> NDArray[Any]:
        """Return the values of `plane` at one component's pixels."""
        box = self.box_of([label])
        return np.asarray(box.crop(plane)[box.crop(self.labels) == label])

    def is_writing(self, chosen: list[int]) -> bool:
        """Return whether the components are writing, rather than a speck, a stain, the page's edge or paper grain."""
        size, area = self.box_of(chosen).size, self.areas[chosen].sum()
        side = min(max(self.labels.shape), 2 * min(self.labels.shape))
        is_speck = size < MAX_SPECK_SIZE * side and area > SPECK_FILL * size**2
        is_stain = self.darkness < CLEAR_INK and area > STAIN_FILL * size**2
        is_large = size >= max(min(12, side / 4), MIN_MARK_SIZE * side)
        is_page_edge = self.ink.has_dark_margin and self.is_at_edge[chosen].any()
        return bool(is_large and self.darkness >= self.ink.min_core and not (is_speck or is_stain or is_page_edge))


def find_components(ink: Ink) -> InkComponents | None:
    """Return the ink's components, or None if there is no mark.

    The threshold is relative to the writing's own darkness, which separates it from shadows, patterns and the remains
    of ruling lines.
    """
    if ink.is_crop:  # a crop holds little besides the writing
        inked = ink.darkness[ink.darkness > ink.noise_floor]
        core = quantile(inked, CORE_QUANTILE) if len(inked) else 0
    else:
        rough = _components_above(ink, ink.noise_floor)
        core = rough.darkness if rough else 0
    if not core:
        return None
    outline = SMOOTH_OUTLINE if ink.noise_floor < SMOOTH_PAPER else OUTLINE
    return _components_above(ink, max(ink.noise_floor, outline * core))


def normalised_ink(darkness: Plane, mask: NDArray[np.uint8]) -> Plane:
    """Return the ink within a mask and one pixel around it, scaled to run from 0 to 1."""
    inked = darkness[mask > 0]
    floor = float(inked.min()) / 2
    levels = (darkness - floor) / max(quantile(inked, FULL_INK_QUANTILE) - floor, 1e-3)
    return np.asarray(levels.clip(0, 1) * cv2.dilate(mask, kernel(3)))


def _components_above(ink: Ink, threshold: float) -> InkComponents | None:
    """Label the ink that is darker than `threshold`, and choose the main component by its darkness and size."""
    inked = ink.darkness > threshold
    count, labels, stats, _ = cv2.connectedComponentsWithStats(inked.view(np.uint8))
    if count < 2:
        return None
    height, width = labels.shape
    starts, sides, areas = stats[:, :2], stats[:, 2:4], stats[:, 4]
    ends = starts + sides
    is_at_edge = ((starts < EDGE_PIXELS) | (ends > (width - EDGE_PIXELS, height - EDGE_PIXELS))).any(1)
    # A component at the edge is the paper's edge or a shadow, unless it reaches the middle, as in a tight crop.
    middle = labels[height // 4 : height - height // 4, width // 4 : width - width // 4]
    is_central = np.bincount(middle.ravel(), minlength=count) > 0
    if ink.is_crop:
        is_central |= sides.min(1) > MAX_MARGIN_WIDTH * min(height, width)
    pixel_labels, values = labels[inked], ink.darkness[inked]
    weights = np.bincount(pixel_labels, values * values, count) * sides.max(1)
    weights[is_at_edge] *= CROP_EDGE_WEIGHT if ink.is_crop else EDGE_WEIGHT
    weights[is_at_edge & ~is_central] = 0
    if not weights.any():
        return None
    main = int(weights.argmax())
    core = quantile(values[pixel_labels == main], CORE_QUANTILE)
    return InkComponents(ink, labels, np.hstack([starts, ends]), areas, np.asarray(is_at_edge), main, core)
