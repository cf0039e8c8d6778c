"""Taking the lines of ruled and squared paper, and of a form's boxes, out of a map of ink."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]

SLOPES = np.linspace(-0.4, 0.4, 241)
MOST_VOTERS = 6000


def without_ruling(ink: Plane, faint: float, is_cutting: bool) -> Plane:
    """`faint` is the weakest ink that stands out from the paper's grain."""
    ruling = _boxes(ink, faint)
    rest = ink - ruling
    inked = rest > (faint if is_cutting and faint < 0.06 else faint / 2)
    for turned in (np.asarray, np.transpose):
        # A cutting's lines run from edge to edge, which is quick to rule out.
        if not is_cutting or turned(inked).any(0).mean() > 0.92:
            lines = _level_lines(np.ascontiguousarray(turned(rest)), faint)
            if lines.any() and not _are_strokes(turned(rest), lines, faint):
                np.maximum(ruling, turned(lines), out=ruling)
    if not ruling.any():
        return ink
    cleaned = ((ink - 1.2 * ruling) / (1 - ruling).clip(min=0.2)).clip(min=0)
    # Where a stroke crosses a line, it goes on from one side to the other.
    span = 5 if is_cutting else 9
    bridged = np.minimum(cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, _ones(span, span)), ink)
    return np.asarray(np.where(ruling > 0, bridged, ink), dtype=np.float32)


def _are_strokes(ink: Plane, lines: Plane, faint: float) -> bool:
    """A 7's bar, a 1's base or its stem can cross a tight crop, but is as dark as the rest of a mark that fills it."""
    rest = ink * (lines == 0)
    inked = ink > max(faint, 0.4 * rest.max())
    fills = inked.any(1).mean() > 0.8 or rest.max() < faint
    is_crop = ink.shape[1] < 1.4 * ink.shape[0] or (rest > max(faint, 0.4 * lines.max())).sum() < (lines > 0).sum() / 8
    is_one = cv2.connectedComponents((lines > 0).view(np.uint8))[0] <= 3
    return bool(fills and is_crop and is_one and lines.max() > 0.6 * rest.max() and lines.max() > 0.3)


def _boxes(ink: Plane, faint: float) -> Plane:
    """The ink of rectangles, and of the lines that part them into cells."""
    lines, level = np.zeros_like(ink), max(faint, 0.2 * float(ink.max()))
    outlines = cv2.findContours((ink > level).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    for outline in outlines if min(ink.shape) > 30 else ():
        centre, sides, angle = cv2.minAreaRect(outline)
        askew = (angle + 45) % 90 - 45
        if min(sides) < 20 or abs(askew) > 10 or cv2.contourArea(outline) < 0.88 * sides[0] * sides[1]:
            continue
        width, height = (round(side) + 7 for side in (sides if round((angle - askew) / 90) % 2 == 0 else sides[::-1]))
        upright = cv2.getRotationMatrix2D(centre, askew, 1)
        upright[:, 2] += np.subtract(((width - 1) / 2, (height - 1) / 2), centre)
        inked = (cv2.warpAffine(ink, upright, (width, height)) > level).view(np.uint8)
        rows = cv2.dilate(inked, _ones(3, 1))[:, 4:-4].mean(1) > 0.95
        columns = cv2.dilate(inked, _ones(1, 3))[4:-4].mean(0) > 0.95
        if all(each[:8].any() and each[-8:].any() and each.mean() < 0.5 for each in (rows, columns)):
            frame = cv2.dilate((rows[:, None] | columns).astype(np.float32), _ones(3, 3))
            lines = np.maximum(
                lines, ink * (cv2.warpAffine(frame, upright, ink.shape[::-1], flags=cv2.WARP_INVERSE_MAP) > 0)
            )
    return lines


def _ones(height: int, width: int) -> NDArray[Any]:
    return np.ones((height, width), np.uint8)


def _level_lines(ink: Plane, faint: float) -> Plane:
    """The ink of thin, straight, roughly level lines that cross the page, found by a Hough transform."""
    height, width = ink.shape
    lines = np.zeros_like(ink)
    thin = ink - cv2.morphologyEx(ink, cv2.MORPH_OPEN, _ones(max(5, max(ink.shape) // 40) | 1, 1))
    ridge = (thin > faint / 2) & (ink >= cv2.dilate(ink, _ones(5, 1)))
    rows, columns = np.nonzero(ridge)
    if min(ink.shape) < 32 or len(rows) < width / 2:
        return lines
    stride = len(rows) // MOST_VOTERS + 1
    rows, columns = rows[::stride], columns[::stride] - width / 2
    span = height + width
    offsets = (rows - SLOPES[:, None] * columns + width / 2).round().astype(np.int64)
    votes = np.bincount((offsets + span * np.arange(len(SLOPES))[:, None]).ravel(), minlength=span * len(SLOPES))
    tally = cv2.filter2D(votes.reshape(-1, span).astype(np.float32) * (stride / width), -1, np.array([[0.9, 1, 0.9]]))
    slopes, starts = np.nonzero((tally > 0.2) & (tally == cv2.dilate(tally, _ones(61, 9))))
    if not len(slopes):
        return lines
    # One line must cross the page to count; several parallel ones vouch for each other.
    main_slope = slopes[tally[slopes, starts].argmax()]
    parallel = np.abs(slopes - main_slope) < 25
    is_ruled = len(np.unique(starts[parallel & (tally[slopes, starts] > 0.55)] // 6)) >= 3

    x, band = np.arange(width), np.arange(-7, 8)[:, None] if min(ink.shape) > 160 else np.arange(-3, 4)[:, None]
    near_ridge = cv2.dilate(ridge.view(np.uint8), _ones(3, 1)) > 0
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
            profile = cv2.dilate(np.where(profile > faint / 4, profile, 0)[:, None], _ones(3, 1))
            lines[across, along_x] = np.maximum(lines[across, along_x], profile)
    return lines
