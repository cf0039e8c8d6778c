"""Find the ruled grids of a page, so that tables side by side, and text beside a table, are kept apart.

Lengths are in straightened pixels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from edl.apps.numbers.tables.straightening import HEIGHT
from edl.data.formats.streams import Array

MIN_LINES = 3  # ruling lines each way, in a grid
MIN_DENSITY = 0.25  # within a grid, at least this share of its ruling lines is present at each position
BORDER_REACH = HEIGHT  # a side of a grid is closed if a ruling line runs along it this near
MIN_BORDER_SHARE = 0.4  # of the side's length
FADED_LENGTH = 3 * HEIGHT + 1  # a vertical ruling line may fade for this long, and its grid go on
MIN_CONTINUED_SHARE = 0.8  # of the vertical lines, that must go on
MARGIN = HEIGHT // 2  # kept around a grid, so that its outer lines are part of it


class Frame(NamedTuple):
    rows: slice
    columns: slice

    def holds(self, x: float, y: float) -> bool:
        return bool(self.rows.start <= y < self.rows.stop and self.columns.start <= x < self.columns.stop)


def ruled_frames(horizontals: Array, verticals: Array) -> Iterator[Frame]:
    """Yield the extent of each grid. On a side that no ruling line closes, it runs on to the edge of the page."""
    verticals = _with_faded_stretches(verticals)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((horizontals | verticals).astype(np.uint8))
    for label, (left, top, width, height, _) in enumerate(boxes.tolist()):
        if not label or min(width, height) < MIN_LINES * HEIGHT:
            continue
        is_own = labels[top : top + height, left : left + width] == label
        across, down = (mask[top : top + height, left : left + width] & is_own for mask in (horizontals, verticals))
        for first, last in _dense_runs(across):
            for upper, lower in _dense_runs(down[:, max(first - MARGIN, 0) : last + MARGIN].T):
                columns = _closed(down[upper:lower].mean(0), first, last, left, horizontals.shape[1])
                yield Frame(_closed(across[:, first:last].mean(1), upper, lower, top, len(horizontals)), columns)


def _with_faded_stretches(verticals: Array) -> Array:
    """Bridge each short gap after which nearly all vertical lines go on. Those of another grid would not line up."""
    bridge = np.ones((FADED_LENGTH, 1), np.uint8)
    closed = cv2.morphologyEx(verticals.astype(np.uint8), cv2.MORPH_CLOSE, bridge, borderValue=0)
    counts = (np.diff(closed.astype(np.int8), prepend=0) > 0).sum(1, keepdims=True).astype(np.float32)
    go_on = counts >= MIN_CONTINUED_SHARE * cv2.dilate(counts, bridge)
    return np.asarray(verticals | (closed.astype(bool) & go_on))


def _dense_runs(lines: Array) -> list[tuple[int, int]]:
    """Return the ranges of columns over which many of a mask's horizontal lines run."""
    counts = (np.diff(lines.astype(np.int8), axis=0, prepend=0) > 0).sum(0)
    usual = np.quantile(counts, 0.9)
    is_dense = (counts >= max(MIN_DENSITY * usual, 2)) & (usual >= MIN_LINES)
    changes = np.flatnonzero(np.diff(is_dense, prepend=False, append=False)).tolist()
    return [(start, end) for start, end in zip(changes[::2], changes[1::2], strict=True) if end - start > 2 * HEIGHT]


def _closed(crossing_shares: Array, start: int, end: int, offset: int, page_size: int) -> slice:
    """Return a grid's range on the page. `crossing_shares` is how much of each position a crossing line covers."""

    def has_border(position: int) -> bool:
        near = crossing_shares[max(position - BORDER_REACH, 0) : position + BORDER_REACH]
        return bool(near.max() > MIN_BORDER_SHARE)

    first = max(offset + start - MARGIN, 0) if has_border(start) else 0
    return slice(first, offset + end + MARGIN if has_border(end) else page_size)
