"""Taking the lines of ruled and squared paper out of a map of ink."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Plane = NDArray[np.float32]

SLOPES = np.linspace(-0.4, 0.4, 241)
MOST_VOTERS = 6000


def without_ruling(ink: Plane, faint: float) -> Plane:
    """`faint` is the weakest ink that stands out from the paper's grain."""
    ruling = np.maximum(_level_lines(ink, faint), _level_lines(ink.T, faint).T)
    if not ruling.any():
        return ink
    cleaned = ((ink - 1.2 * ruling) / (1 - ruling).clip(min=0.2)).clip(min=0)
    # Where a stroke crosses a line, it goes on from one side to the other.
    bridged = np.minimum(ndimage.grey_closing(cleaned, 9), ink)
    return np.asarray(np.where(ruling > 0, bridged, ink), dtype=np.float32)


def _level_lines(ink: Plane, faint: float) -> Plane:
    """The ink of thin, straight, roughly level lines that cross the page, found by a Hough transform."""
    height, width = ink.shape
    lines = np.zeros_like(ink)
    thin = ink - ndimage.grey_opening(ink, (max(5, max(ink.shape) // 40), 1))
    ridge = (thin > faint / 2) & (ink >= ndimage.maximum_filter(ink, (5, 1)))
    rows, columns = np.nonzero(ridge)
    if min(ink.shape) < 64 or len(rows) < width / 2:
        return lines
    stride = len(rows) // MOST_VOTERS + 1
    rows, columns = rows[::stride], columns[::stride] - width / 2
    span = height + width
    offsets = (rows - SLOPES[:, None] * columns + width / 2).round().astype(np.int64)
    votes = np.bincount((offsets + span * np.arange(len(SLOPES))[:, None]).ravel(), minlength=span * len(SLOPES))
    tally = ndimage.convolve1d(votes.reshape(-1, span) * (stride / width), [0.9, 1, 0.9], axis=1)
    slopes, starts = np.nonzero((tally > 0.2) & (tally == ndimage.maximum_filter(tally, (61, 9))))
    if not len(slopes):
        return lines
    # One line must cross the page to count; several parallel ones vouch for each other.
    main_slope = slopes[tally[slopes, starts].argmax()]
    parallel = np.abs(slopes - main_slope) < 25
    is_ruled = len(np.unique(starts[parallel & (tally[slopes, starts] > 0.55)] // 6)) >= 3

    x, band = np.arange(width), np.arange(-7, 8)[:, None]
    near_ridge = ndimage.maximum_filter(ridge, (3, 1))
    for slope, start in zip(slopes[parallel], starts[parallel], strict=True):
        y = start - width / 2 + SLOPES[slope] * (x - width / 2)
        inside = (y >= 0) & (y <= height - 1)
        along_x, along_y = x[inside], y[inside].round().astype(np.int64)
        hits = near_ridge[along_y, along_x]
        if len(hits) < width / 5:
            continue
        reaches_edges = min(hits[: width // 20].mean(), hits[-(width // 20) :].mean()) > 0.4
        if hits.mean() > (0.5 if is_ruled else 0.6) and (is_ruled or reaches_edges):
            across = (along_y + band).clip(0, height - 1)
            profile = np.median(thin[across, along_x][:, hits], axis=1)
            profile = ndimage.maximum_filter1d(np.where(profile > faint / 4, profile, 0), 3)
            lines[across, along_x] = np.maximum(lines[across, along_x], profile[:, None])
    return lines
