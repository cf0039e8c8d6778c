"""Rows and columns, which are found alike, as lanes along one axis. Lengths are in straightened pixels."""

import math
from itertools import pairwise

import numpy as np

from edl.apps.numbers.tables.straightening import HEIGHT
from edl.data.formats.streams import Array

VALLEY = 0.5  # of the writing in the lanes on both sides, at most, lies across a gap between them
TOUCHING = 0.4 * HEIGHT  # a gap that is next to none
CUTTING = 0.25  # of the writing, at most, lies across the rules of a table. More does on squared paper
NARROWEST = 1.15 * HEIGHT  # between the rules of a table. Closer ones are the paper's too
FINE_SHARE = 0.25  # of the bands being narrower is enough, since only some faint lines are seen
STACKED = 0.4  # of the writing between two rules lies beside other writing, if that band is several lanes
WIDE = 1.7  # usual bands: a wider one may have a rule that was missed, so any stacking parts it
EVEN, FEWEST_EVEN = 0.22, 3  # steps between lanes: how far from a whole number of the usual one, and how many usual


def lane_edges(spans: Array, crosswise: Array, rules: Array, crossing_rules: Array) -> list[float]:
    """Where each lane ends, with those that are empty.

    `spans` [N, 2] are those of the writing along this axis, and `crosswise` along the other. The last two are true
    at each place along this axis that has a rule between lanes, and that has one running across them.
    """
    middles, places = spans.mean(1), _rules_among(rules, spans)
    if not any(middles.min() < place < middles.max() for place in places):
        return _evened(_partings(spans, crosswise), middles)
    edges: list[float] = []
    for start, end in pairwise([-math.inf, *places, math.inf]):
        within, is_closed = (start < middles) & (middles <= end), math.isfinite(end - start)
        if within.any():
            cover = _cover(crosswise[within])
            stacked = (cover > 1).sum() / (cover > 0).sum()
            if not is_closed or stacked > (0 if end - start > WIDE * np.median(np.diff(places)) else STACKED):
                edges += _partings(spans[within], crosswise[within])
        elif end < middles.min() and not (is_closed and crossing_rules[int(start) : int(end)].mean() > 0.5):
            edges.clear()  # those rules were not the table's
            continue
        edges.append(end)
    return edges


def valleys(spans: Array) -> list[float]:
    """The gaps between lanes. A heading may lie across one."""
    cover, found = _cover(spans).tolist(), []
    peak = low_start = low_end = 0
    for place, level in enumerate(cover):
        lowest = cover[low_start]
        is_beyond_a_valley = lowest < VALLEY * min(peak, level)
        if is_beyond_a_valley:
            found.append((low_start + low_end + 1) / 2)
        if is_beyond_a_valley or level > peak:
            peak, low_start, low_end = level, place, place
        elif level < lowest:
            low_start = low_end = place
        elif level == lowest:
            low_end = place
    return found


def _partings(spans: Array, crosswise: Array) -> list[float]:
    """Short numbers may leave a valley within a lane by chance. Then its sides touch, and are never both written."""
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


def _cover(spans: Array) -> Array:
    """How many lie at each place."""
    cover = np.zeros(int(spans.max()) + 2, int)
    for start, end in spans.clip(0).astype(int):
        cover[start : end + 1] += 1
    return cover


def _rules_among(rules: Array, spans: Array) -> list[float]:
    """A double rule is one."""
    marked = np.flatnonzero(rules)
    runs = np.split(marked, np.flatnonzero(np.diff(marked) > HEIGHT / 2) + 1)
    places = [float(run.mean()) for run in runs if len(run)]
    inner = spans + np.array([HEIGHT, -HEIGHT]) / 4
    is_cut = np.searchsorted(places, inner[:, 0]) < np.searchsorted(places, inner[:, 1])
    is_fine = len(places) > 2 and np.quantile(np.diff(places), FINE_SHARE) < NARROWEST
    return [] if is_fine or is_cut.mean() > CUTTING else places


def _evened(edges: list[float], middles: Array) -> list[float]:
    """Without rules, an empty lane shows only as a gap in an even spacing."""
    lanes = np.searchsorted(edges, middles)
    centres = [np.median(middles[lanes == lane]) for lane in np.unique(lanes)]
    if len(centres) <= FEWEST_EVEN or len(centres) <= len(edges):
        return edges
    steps = np.diff(centres) / np.quantile(np.diff(centres), 0.5, method="lower")
    counts = np.rint(steps).astype(int)
    if np.abs(steps - counts).max() > EVEN or (counts == 1).sum() < FEWEST_EVEN or counts.min() < 1:
        return edges
    return [edge for edge, count in zip(edges, counts, strict=True) for _ in range(count)]
