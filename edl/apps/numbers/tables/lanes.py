"""Find a table's rows or columns. Both are found the same way, as "lanes" along one axis.

Lengths are in straightened pixels.
"""

import math
from itertools import pairwise

import numpy as np

from edl.apps.numbers.tables.straightening import HEIGHT
from edl.data.formats.streams import Array

VALLEY = 0.5  # a gap between lanes is crossed by less than this share of the writing in the lane on either side
TOUCHING = 0.4 * HEIGHT  # a narrower gap counts as none
# These three tell a table's ruling lines from those of squared paper.
MAX_CUT_SHARE = 0.25  # a table's lines cut at most this share of the writing
MIN_BAND_WIDTH = 1.15 * HEIGHT  # and are at least this far apart
NARROW_QUANTILE = 0.25  # the quantile of band widths that is tested; it is low since some faint lines are missed
MIN_SQUARES = 3  # each way, to tell that they are squares
MAX_SQUARE_FILL = 0.75  # wider writing, relative to a square, does not keep to the squares as a puzzle does
FULL_GRID_SHARE = 0.6  # unless more of the squares than this have writing of their own
MAX_STACKED_SHARE = 0.4  # a band between two ruling lines is several lanes if more of its writing is side by side
WIDE_BAND = 1.7  # median bands; a wider one may hide a missed ruling line, so any writing side by side splits it
SPACING_TOLERANCE = 0.22  # evenly spaced lanes are within this of a whole number of median steps apart
MIN_REGULAR_STEPS = 3  # and at least this many of their steps are single ones


def lane_edges(spans: Array, crosswise: Array, rulings: Array, crossing_rulings: Array) -> list[float]:
    """Return where each lane ends, including the empty lanes.

    `spans` [N, 2] are the extents of the writing along this axis, and `crosswise` those along the other. At each
    position along this axis, `rulings` is true if a ruling line between lanes lies there, and `crossing_rulings` if one
    that runs across the lanes does.
    """
    middles, positions = spans.mean(1), _ruling_positions(rulings, spans)
    if not any(middles.min() < position < middles.max() for position in positions):
        return _with_empty_lanes(_unruled_edges(spans, crosswise), middles)
    edges: list[float] = []
    for start, end in pairwise([-math.inf, *positions, math.inf]):
        within = (start < middles) & (middles <= end)
        is_closed = math.isfinite(end - start)
        if within.any():
            density = _density(crosswise[within])
            stacked = (density > 1).sum() / (density > 0).sum()
            is_wide = is_closed and end - start > WIDE_BAND * np.median(np.diff(positions))
            if not is_closed or stacked > (0 if is_wide else MAX_STACKED_SHARE):
                edges += _unruled_edges(spans[within], crosswise[within])
        elif end < middles.min() and not (is_closed and crossing_rulings[int(start) : int(end)].mean() > 0.5):
            edges.clear()  # the ruling lines so far were not the table's
            continue
        edges.append(end)
    return edges


def with_outer_edges(edges: list[float], spans: Array, rulings: Array) -> list[float]:
    """Return the lanes' edges from before the first lane to after the last, and spread those of empty lanes evenly."""
    inner = [edge for edge in edges if edge < spans.mean(1).max()]
    after = [edge for edge in edges[len(inner) :] if math.isfinite(edge)]
    first = min(spans.min(), *inner[:1], math.inf)
    before = [position for position in _ruling_positions(rulings, spans) if position < first + HEIGHT / 4]
    start = before[-1] if before and before[-1] < min(inner, default=math.inf) else first - HEIGHT / 2
    whole = [start, *inner, after[0] if after else spans.max() + HEIGHT / 2]
    for edge in set(inner):
        if inner.count(edge) > 1:
            gap = spans[spans.mean(1) < edge].max(initial=start), spans[spans.mean(1) > edge].min()
            index, count = whole.index(edge), inner.count(edge)
            whole[index : index + count] = np.linspace(*gap, 2 * count + 1)[1::2].tolist()
    return sorted(map(float, whole))


def is_squared_paper(horizontals: Array, down: Array, verticals: Array, across: Array) -> bool:
    """Return whether the ruling lines are those of the paper. One direction may show it, and the other not."""
    steps = [np.diff(_line_positions(rulings)) for rulings in (horizontals, verticals)]
    if min(map(len, steps)) < MIN_SQUARES:
        return False
    sides = [np.quantile(each, NARROW_QUANTILE) for each in steps]
    if abs(sides[0] - sides[1]) > SPACING_TOLERANCE * max(sides):
        return False
    are_ignored = not (_ruling_positions(horizontals, down) and _ruling_positions(verticals, across))
    is_full = len(across) > FULL_GRID_SHARE * len(steps[0]) * len(steps[1])
    return bool(are_ignored or (np.quantile(np.diff(across), 0.75) > MAX_SQUARE_FILL * sides[1] and not is_full))


def without_lines_through(rulings: Array, spans: Array) -> Array:
    """Clear each ruling line that runs through the middle of a row of writing, as only one of the paper's can."""
    kept = rulings.copy()
    for position in _line_positions(rulings):
        if (np.abs(spans.mean(1) - position) < HEIGHT / 4).sum() > 1:
            kept[max(round(position) - HEIGHT // 2, 0) : round(position) + HEIGHT // 2] = False
    return kept


def valleys(spans: Array) -> list[float]:
    """Return the gaps between lanes, as minima in the density of writing. A heading may lie across a gap."""
    density, found = _density(spans).tolist(), []
    peak = low_start = low_end = 0
    for position, level in enumerate(density):
        lowest = density[low_start]
        is_beyond_a_valley = lowest < VALLEY * min(peak, level)
        if is_beyond_a_valley:
            found.append((low_start + low_end + 1) / 2)
        if is_beyond_a_valley or level > peak:
            peak, low_start, low_end = level, position, position
        elif level < lowest:
            low_start = low_end = position
        elif level == lowest:
            low_end = position
    return found


def _unruled_edges(spans: Array, crosswise: Array) -> list[float]:
    """Return the valleys that really separate two lanes.

    Short numbers may leave a valley within a lane by chance. Then its two sides touch, and never both have writing at
    the same crosswise position.
    """
    edges = valleys(spans)
    lanes, kept = np.searchsorted(edges, spans.mean(1)), []
    for lane, edge in enumerate(edges):
        before, after = lanes == lane, lanes == lane + 1
        if before.any() and after.any() and spans[after].min() - spans[before].max() < TOUCHING:
            first, second = crosswise[before][:, None], crosswise[after][None]
            if not ((first[..., 0] < second[..., 1]) & (second[..., 0] < first[..., 1])).any():
                continue
        kept.append(edge)
    return kept


def _density(spans: Array) -> Array:
    """Count the spans that cover each position."""
    density = np.zeros(int(spans.max()) + 2, int)
    for start, end in spans.clip(0).astype(int):
        density[start : end + 1] += 1
    return density


def _line_positions(rulings: Array) -> list[float]:
    """Return the position of each ruling line. A double line counts as one."""
    marked = np.flatnonzero(rulings)
    runs = np.split(marked, np.flatnonzero(np.diff(marked) > HEIGHT / 2) + 1)
    return [float(run.mean()) for run in runs if len(run)]


def _ruling_positions(rulings: Array, spans: Array) -> list[float]:
    """Return the positions of the table's ruling lines, or none if they are those of squared paper."""
    positions = _line_positions(rulings)
    inner = spans + np.array([HEIGHT, -HEIGHT]) / 4
    is_cut = np.searchsorted(positions, inner[:, 0]) < np.searchsorted(positions, inner[:, 1])
    is_fine = len(positions) > 2 and np.quantile(np.diff(positions), NARROW_QUANTILE) < MIN_BAND_WIDTH
    return [] if is_fine or is_cut.mean() > MAX_CUT_SHARE else positions


def _with_empty_lanes(edges: list[float], middles: Array) -> list[float]:
    """Repeat an edge for each empty lane. Without ruling lines, one shows only as a gap in an even spacing."""
    lanes = np.searchsorted(edges, middles)
    centres = [np.median(middles[lanes == lane]) for lane in np.unique(lanes)]
    if len(centres) <= MIN_REGULAR_STEPS or len(centres) <= len(edges):
        return edges
    steps = np.diff(centres) / np.quantile(np.diff(centres), 0.5, method="lower")
    counts = np.rint(steps).astype(int)
    if np.abs(steps - counts).max() > SPACING_TOLERANCE or (counts == 1).sum() < MIN_REGULAR_STEPS or counts.min() < 1:
        return edges
    return [edge for edge, count in zip(edges, counts, strict=True) for _ in range(count)]
