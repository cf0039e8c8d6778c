"""A page's writing and rules as they would lie if it were flat and square to the camera, and of one size."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from edl.apps.numbers.detection import FRAME, HIGHEST, PLACE, Detection
from edl.apps.numbers.regions import Region
from edl.data.formats.streams import Array

HEIGHT = 10  # of the page's usual digit, in straightened pixels
MOST_SLOPE, MOST_CONVERGENCE = 0.25, 0.2  # of rows and of columns; and how much nearer one edge is than the middle
SEARCHES = [(61, 17), (9, 9), (9, 9)]  # slopes and convergences that are tried, each time around the best so far
UNLIKELY = 0.3  # a slope or convergence this far from the expected one must fit twice as well
LIKELY = 0.3  # the least chance of a rule that counts
RULE_REACH = 2  # heights beyond the writing
MOST_POINTS, BINS_A_HEIGHT = 3000, 4
SHORTEST_RULE, WIDEST_BREAK, BEND = 2 * HEIGHT + 1, HEIGHT + 1, 3  # in straightened pixels


class Straightened(NamedTuple):
    boxes: Array  # [lines, 2, 2]: each one's span across, and its span down
    levels: Array  # true where there is such a rule
    uprights: Array


def straightened(regions: list[Region], found: Detection, shape: tuple[int, ...]) -> Straightened:
    """The rows meet in one vanishing point and the columns in another. Each is found as that which aligns the most."""
    height = float(np.median([region.height for region in regions]))
    scale = min((each for each in found.places if height / each < HIGHEST), default=max(found.places))
    chances = np.ascontiguousarray(found.places[scale][..., 5:])
    middle = np.array(shape[::-1]) / 2
    from_places = np.diag([scale * PLACE, scale * PLACE, 1])
    from_places[:2, 2] = scale * (PLACE / 2 - np.array(FRAME[::-1])) - middle

    writing = np.concatenate([_points_along(region) for region in regions]) - middle
    levels, uprights = (_moved(np.argwhere(chances[..., kind].T > LIKELY), from_places) for kind in (0, 1))
    usual = np.average([each.slope for each in regions], weights=[(each.right - each.left) ** 2 for each in regions])
    slope, left_nearer = _pencil(_with_rules(writing, levels, height), middle[0], height, float(usual))
    columns = _with_rules(writing[:, ::-1], uprights[:, ::-1], height)
    lean, top_nearer = _pencil(columns, middle[1], height, -slope)
    straightening = np.diag([HEIGHT / height, HEIGHT / height, 1]) @ [
        [1, -lean, 0],
        [-slope, 1, 0],
        [left_nearer, top_nearer, 1],
    ]
    corners = _moved(np.array(list(product((-1, 1), repeat=2))) * middle, straightening)
    straightening[:2] -= np.outer(corners.min(0), straightening[2])
    size = np.ptp(corners, axis=0).astype(int).tolist()

    is_rule = cv2.warpPerspective(chances, straightening @ from_places, (size[0] + 1, size[1] + 1)) > LIKELY
    boxes = []
    for region in regions:
        ends = _moved(_points_along(region)[[0, -1]] - middle, straightening)
        boxes.append([ends[:, 0], ends[:, 1].mean() + np.array([-0.5, 0.5]) * HEIGHT * region.height / height])
    return Straightened(np.array(boxes), _long_runs(is_rule[..., 0]), _long_runs(is_rule[..., 1].T).T)


def _points_along(region: Region) -> Array:
    columns = np.linspace(region.left, region.right, 2 + int(2 * (region.right - region.left) / region.height))
    return np.column_stack([columns, [region.middle_at(column) for column in columns]])


def _moved(points: Array, transform: Array) -> Array:
    moved = points @ transform[:, :2].T + transform[:, 2]
    return np.asarray(moved[:, :2] / moved[:, 2:])


def _with_rules(writing: Array, rules: Array, height: float) -> Array:
    """Only those about the writing: one long edge of a desk, or of the image, would outweigh all the rows."""
    top, bottom = writing[:, 1].min() - RULE_REACH * height, writing[:, 1].max() + RULE_REACH * height
    return np.vstack([writing, rules[(top < rules[:, 1]) & (rules[:, 1] < bottom)]])


def _pencil(points: Array, reach: float, height: float, usual_slope: float) -> tuple[float, float]:
    """The slope and convergence under which (y − slope · x) / (1 + convergence · x) takes the fewest values."""
    x, y = np.random.default_rng(0).permutation(points)[:MOST_POINTS].T

    def fit(candidate: tuple[float, float]) -> float:
        slope, convergence = candidate
        bins = (y - slope * x) / (1 + convergence * x / reach) * BINS_A_HEIGHT / height
        counts = np.convolve(np.bincount((bins - bins.min()).astype(int)), [1, 2, 1])
        return float(counts @ counts / (UNLIKELY**2 + (slope - usual_slope) ** 2 + convergence**2))

    best, spans = (0.0, 0.0), np.array([MOST_SLOPE, MOST_CONVERGENCE])
    for counts in SEARCHES:
        slopes, convergences = (best[axis] + spans[axis] * np.linspace(-1, 1, counts[axis]) for axis in (0, 1))
        best = max(product(slopes, convergences), key=fit)
        spans = spans * 3 / counts
    return best[0], best[1] / reach


def _long_runs(is_rule: Array) -> Array:
    """Level ones. A stroke of writing is shorter, and a rule may be worn through or a little bent."""
    mask = cv2.dilate(np.ascontiguousarray(is_rule, np.uint8), np.ones((BEND, 1), np.uint8))
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((1, SHORTEST_RULE), np.uint8))
    return np.asarray(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((1, WIDEST_BREAK), np.uint8)) > 0)
