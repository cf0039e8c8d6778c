"""Cutting upright ink into more fragments than there are digits, so that the true cuts are among them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

HEIGHT = 32  # a digit's, in pixels, while cutting
MOST_FRAGMENTS = 160
SPECK, SMALLEST_PART = 3, 0.045 * HEIGHT**2  # areas, in pixels
WIDE, TALL, CAP = 0.55 * HEIGHT, 0.4 * HEIGHT, 0.35 * HEIGHT  # only a piece that is both wide and tall is cut
CUTS_PER_HEIGHT = 3.2  # of a piece's width
HOLE_COST, SIDESTEP_COST, MOST_COST = 0.5, 0.12, 0.9 * HEIGHT  # of a cut, where a pixel of ink costs 1


def fragments_of(inked: NDArray[np.uint8]) -> tuple[NDArray[np.int32], list[int]]:
    """Each pixel's fragment, numbered from 1 at the left; and the connected piece that each fragment is part of."""
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(inked)
    found: list[tuple[float, int, NDArray[Any], NDArray[Any]]] = []
    for number in range(1, count):
        left, top, width, height, area = stats[number].tolist()
        if len(found) > MOST_FRAGMENTS:
            break
        if area <= SPECK:
            continue
        own = pieces[top : top + height, left : left + width] == number
        parts = _parts_of(own) if width > WIDE and height > TALL else own.astype(int)
        for part in np.unique(parts[own]):
            rows, columns = np.nonzero(parts == part)
            # The loose top of a 5 or a 7 reaches over the next digit, and belongs where it starts.
            is_cap = height < CAP < width
            found.append((left + (2 if is_cap else columns.mean()), number, rows + top, columns + left))
    found.sort(key=lambda fragment: fragment[0])
    fragments = np.zeros(inked.shape, np.int32)
    for place, (_, _, rows, columns) in enumerate(found, 1):
        fragments[rows, columns] = place
    return fragments, [number for _, number, _, _ in found]


def holes_of(piece: NDArray[np.bool_]) -> NDArray[np.bool_]:
    regions = cv2.connectedComponents(np.pad(~piece, 1, constant_values=True).view(np.uint8), connectivity=4)[1]
    return np.asarray(regions[1:-1, 1:-1] > 1)


def _parts_of(piece: NDArray[np.bool_]) -> NDArray[Any]:
    """Parted by the cheapest paths from top to bottom, each the best through its own column."""
    # Digits meet between their loops, and ink that is thicker than the pen is two strokes that part along its middle.
    depth = cv2.distanceTransform(np.pad(piece, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    thickness = depth / np.quantile(depth[piece], 0.8)  # 1 along the middle of a single stroke
    cost = (piece + HOLE_COST * holes_of(piece)) * (1 - 1.8 * (thickness - 0.7).clip(0, 0.5))
    middle, width = len(piece) // 2, piece.shape[1]
    above, from_above = _cheapest_paths(cost[: middle + 1])
    below, from_below = _cheapest_paths(cost[middle:][::-1])
    total = above + below - cost[middle]
    sides = [np.zeros_like(piece), piece]  # the ink to the right of each end, and then of each path
    for column in np.argsort(total, kind="stable").tolist():
        if total[column] > MOST_COST or len(sides) - 2 > CUTS_PER_HEIGHT * width / HEIGHT:
            break
        path = np.array([*_traced(from_above, column)[::-1], *_traced(from_below, column)[1:]])
        right = (np.arange(width) > path[:, None]) & piece
        # It must leave a fair share of ink between itself and each end, and each other path.
        if all(np.count_nonzero(right ^ side) > SMALLEST_PART for side in sides):
            sides.append(right)
    return np.asarray(np.sum(sides, 0))


def _cheapest_paths(cost: NDArray[Any]) -> tuple[NDArray[Any], list[NDArray[Any]]]:
    """From the first row to each pixel of the last, with the steps sideways that lead back."""
    total = cost[0]
    steps = []
    sideways = np.array([[SIDESTEP_COST], [0], [SIDESTEP_COST]], np.float32)
    for row in cost[1:]:
        padded = np.concatenate([[np.inf], total, [np.inf]])
        options = np.stack([padded[:-2], padded[1:-1], padded[2:]]) + sideways * (1 + 4 * row)
        steps.append(options.argmin(0) - 1)
        total = options.min(0) + row
    return total, steps


def _traced(steps: list[NDArray[Any]], column: int) -> list[int]:
    path = [column]
    for step in reversed(steps):
        path.append(path[-1] + int(step[path[-1]]))
    return path
