"""Correct a page's perspective and scale, for the boxes of its writing and for its ruling lines."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from edl.apps.numbers.detection import MAP_STRIDE, MAX_HEIGHT, PADDING, Detection
from edl.apps.numbers.regions import Region
from edl.data.formats.streams import Array

HEIGHT = 10  # the page's median digit height, in straightened pixels
MAX_SLOPE = 0.25  # of rows and of columns
MAX_CONVERGENCE = 0.2  # how much nearer to the camera an edge of the page may be than its middle
SEARCHES = [(61, 17), (9, 9), (9, 9)]  # how many slopes and convergences each round tries, around the best so far
PRIOR_WIDTH = 0.3  # a slope or convergence this far from the expected one must fit twice as well
MIN_RULING_PROBABILITY = 0.3
RULING_REACH = 2  # digit heights; ruling lines further from the writing are ignored
MAX_POINTS = 3000  # that the search aligns
BINS_PER_HEIGHT = 4  # of the histogram that measures alignment
# Of ruling lines, in straightened pixels.
SHORTEST_RULING = 2 * HEIGHT + 1
WIDEST_BREAK = HEIGHT + 1
MAX_BEND = 3


class Straightened(NamedTuple):
    boxes: Array  # [lines, 2, 2]: each line's horizontal and vertical extent
    horizontals: Array  # a mask of the horizontal ruling lines
    verticals: Array  # and of the vertical ones
    from_page: Array  # the homography from the page's pixels
    scale: float  # straightened pixels per pixel of the page, at its middle

    def box_of(self, region: Region) -> Array:
        """Return a region's horizontal and vertical extent."""
        ends = transformed(_points_along(region)[[0, -1]], self.from_page)
        return np.array([ends[:, 0], ends[:, 1].mean() + np.array([-0.5, 0.5]) * self.scale * region.height])


def straightened(regions: list[Region], found: Detection, shape: tuple[int, ...]) -> Straightened:
    """Map a page's lines and ruling lines to where they would lie on a flat page that faces the camera.

    The rows meet in one vanishing point and the columns in another. Each is chosen to align the most points.
    """
    height = float(np.median([region.height for region in regions]))
    scale = min((each for each in found.maps if height / each < MAX_HEIGHT), default=max(found.maps))
    probabilities = np.ascontiguousarray(found.maps[scale][..., 5:])
    middle = np.array(shape[::-1]) / 2
    from_map = np.diag([scale * MAP_STRIDE, scale * MAP_STRIDE, 1])
    from_map[:2, 2] = scale * (MAP_STRIDE / 2 - np.array(PADDING[::-1])) - middle

    writing = np.concatenate([_points_along(region) for region in regions]) - middle
    horizontals, verticals = (
        transformed(np.argwhere(probabilities[..., kind].T > MIN_RULING_PROBABILITY), from_map) for kind in (0, 1)
    )
    weights = [(each.right - each.left) ** 2 for each in regions]
    mean_slope = float(np.average([each.slope for each in regions], weights=weights))
    rows = _with_rulings(writing, horizontals, height)
    slope, left_nearer = _fit_perspective(rows, middle[0], height, mean_slope)
    columns = _with_rulings(writing[:, ::-1], verticals[:, ::-1], height)
    lean, top_nearer = _fit_perspective(columns, middle[1], height, -slope)
    straightening = np.diag([HEIGHT / height, HEIGHT / height, 1]) @ [
        [1, -lean, 0],
        [-slope, 1, 0],
        [left_nearer, top_nearer, 1],
    ]
    corners = transformed(np.array(list(product((-1, 1), repeat=2))) * middle, straightening)
    straightening[:2] -= np.outer(corners.min(0), straightening[2])
    size = np.ptp(corners, axis=0).astype(int).tolist()

    warped = cv2.warpPerspective(probabilities, straightening @ from_map, (size[0] + 1, size[1] + 1))
    is_ruling = warped > MIN_RULING_PROBABILITY
    rulings = _long_runs(is_ruling[..., 0]), _long_runs(is_ruling[..., 1].T).T
    centring = np.array([[1, 0, -middle[0]], [0, 1, -middle[1]], [0, 0, 1]])
    page = Straightened(np.zeros(0), *rulings, straightening @ centring, HEIGHT / height)
    return page._replace(boxes=np.array([page.box_of(region) for region in regions]))


def _points_along(region: Region) -> Array:
    columns = np.linspace(region.left, region.right, 2 + int(2 * (region.right - region.left) / region.height))
    return np.column_stack([columns, [region.middle_at(column) for column in columns]])


def transformed(points: Array, transform: Array) -> Array:
    """Apply a homography to points [N, 2]."""
    moved = points @ transform[:, :2].T + transform[:, 2]
    return np.asarray(moved[:, :2] / moved[:, 2:])


def _with_rulings(writing: Array, rulings: Array, height: float) -> Array:
    """Join the points of writing with those of nearby ruling lines.

    Distant lines are left out: one long edge of a desk, or of the image, would outweigh all the rows.
    """
    top, bottom = writing[:, 1].min() - RULING_REACH * height, writing[:, 1].max() + RULING_REACH * height
    return np.vstack([writing, rulings[(top < rulings[:, 1]) & (rulings[:, 1] < bottom)]])


def _fit_perspective(points: Array, reach: float, height: float, expected_slope: float) -> tuple[float, float]:
    """Return the slope and convergence for which (y − slope · x) / (1 + convergence · x) is most clustered."""
    x, y = np.random.default_rng(0).permutation(points)[:MAX_POINTS].T

    def fit(candidate: tuple[float, float]) -> float:
        slope, convergence = candidate
        bins = (y - slope * x) / (1 + convergence * x / reach) * BINS_PER_HEIGHT / height
        counts = np.convolve(np.bincount((bins - bins.min()).astype(int)), [1, 2, 1])
        return float(counts @ counts / (PRIOR_WIDTH**2 + (slope - expected_slope) ** 2 + convergence**2))

    best, spans = (0.0, 0.0), np.array([MAX_SLOPE, MAX_CONVERGENCE])
    for counts in SEARCHES:
        slopes, convergences = (best[axis] + spans[axis] * np.linspace(-1, 1, counts[axis]) for axis in (0, 1))
        best = max(product(slopes, convergences), key=fit)
        spans = spans * 3 / counts
    return best[0], best[1] / reach


def _long_runs(is_ruling: Array) -> Array:
    """Keep the long horizontal runs of a mask. Pen strokes are shorter; a ruling line may be broken or bent."""
    mask = cv2.dilate(np.ascontiguousarray(is_ruling, np.uint8), np.ones((MAX_BEND, 1), np.uint8))
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((1, SHORTEST_RULING), np.uint8))
    return np.asarray(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((1, WIDEST_BREAK), np.uint8)) > 0)
