"""Taking the lines of ruled and squared paper, and of a form's boxes, out of a map of ink."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]

SMOOTH_PAPER = 0.06  # darkness: paper has hardly any grain if fainter ink than this shows on it
SMALLEST_BOX, SMALLEST_FORM, SMALLEST_RULED = 20, 31, 32  # pixels on the shorter side
MOST_ASKEW = 10  # degrees, of a box
FILL = 0.88  # of the rectangle around it, that a box encloses
SLOPES = np.linspace(-0.4, 0.4, 241)  # of a line, in rows per column
PARALLEL = 25  # steps of SLOPES
WEAK_LINE, STRONG_LINE = 0.2, 0.55  # votes per column
LINE_COVER, RULED_COVER, END_COVER = 0.6, 0.5, 0.4  # inked share of a lone line, of one of several, and of its ends
CROP_COVER, SIDE_COVER = 0.92, 0.95  # inked share of a ruled crop's columns, and of a box's side
MOST_VOTERS = 6000  # pixels


def without_ruling(ink: Plane, faint: float, is_crop: bool) -> Plane:
    """`faint` is the weakest ink that stands out from the paper's grain."""
    ruling = _boxes(ink, faint)
    rest = ink - ruling
    inked = rest > (faint if is_crop and faint < SMOOTH_PAPER else faint / 2)
    for rotation in (np.asarray, np.transpose):
        spans_width = rotation(inked).any(0).mean() > CROP_COVER  # as a crop's lines must, which is quick to rule out
        if spans_width or not is_crop:
            lines = _level_lines(np.ascontiguousarray(rotation(rest)), faint, reach=3 if is_crop else 7)
            if lines.any() and not _are_strokes(rotation(rest), lines, faint):
                np.maximum(ruling, rotation(lines), out=ruling)
    if not ruling.any():
        return ink
    cleaned = ((ink - 1.2 * ruling) / (1 - ruling).clip(min=0.2)).clip(min=0)
    # Where a stroke crosses a line, it goes on from one side to the other.
    bridged = np.minimum(cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, kernel(5 if is_crop else 9)), ink)
    return np.asarray(np.where(ruling > 0, bridged, ink), dtype=np.float32)


def kernel(height: int, width: int | None = None) -> NDArray[Any]:
    return np.ones((height, width or height), np.uint8)


def _are_strokes(ink: Plane, lines: Plane, faint: float) -> bool:
    """A 7's bar, a 1's base or its stem can cross a tight crop, but is as dark as the rest of a mark that fills it."""
    height, width = ink.shape
    rest = ink * (lines == 0)
    inked = ink > max(faint, 0.4 * rest.max())
    fills = inked.any(1).mean() > 0.8 or rest.max() < faint
    is_tight = width < 1.4 * height or (rest > max(faint, 0.4 * lines.max())).sum() < (lines > 0).sum() / 8
    are_few = cv2.connectedComponents((lines > 0).view(np.uint8))[0] <= 3  # the paper counts as one
    are_dark = lines.max() > 0.6 * rest.max() and lines.max() > 0.3
    return bool(fills and is_tight and are_few and are_dark)


def _boxes(ink: Plane, faint: float) -> Plane:
    """The ink of rectangles, and of the lines that part them into cells."""
    lines = np.zeros_like(ink)
    if min(ink.shape) < SMALLEST_FORM:
        return lines
    level = max(faint, 0.2 * float(ink.max()))
    for outline in cv2.findContours((ink > level).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        centre, sides, angle = cv2.minAreaRect(outline)
        askew = (angle + 45) % 90 - 45
        is_rectangle = cv2.contourArea(outline) >= FILL * sides[0] * sides[1]
        if not is_rectangle or min(sides) < SMALLEST_BOX or abs(askew) > MOST_ASKEW:
            continue
        width, height = (round(side) + 7 for side in sides)  # with a margin
        if round((angle - askew) / 90) % 2:
            width, height = height, width
        upright = cv2.getRotationMatrix2D(centre, askew, 1)
        upright[:, 2] += np.subtract(((width - 1) / 2, (height - 1) / 2), centre)
        inked = (cv2.warpAffine(ink, upright, (width, height)) > level).view(np.uint8)
        rows, columns = _full_rows(inked), _full_rows(inked.T)
        if all(full[:8].any() and full[-8:].any() and full.mean() < 0.5 for full in (rows, columns)):  # a hollow frame
            frame = cv2.dilate((rows[:, None] | columns).astype(np.float32), kernel(3))
            in_place = cv2.warpAffine(frame, upright, ink.shape[::-1], flags=cv2.WARP_INVERSE_MAP)
            lines = np.maximum(lines, ink * (in_place > 0))
    return lines


def _full_rows(box: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(cv2.dilate(box, kernel(3, 1))[:, 4:-4].mean(1) > SIDE_COVER)


def _level_lines(ink: Plane, faint: float, reach: int) -> Plane:
    """The ink of thin, straight, roughly level lines that cross the page, up to `reach` rows from their middles."""
    height, width = ink.shape
    lines = np.zeros_like(ink)
    thickest = max(5, max(ink.shape) // 40) | 1
    thin = ink - cv2.morphologyEx(ink, cv2.MORPH_OPEN, kernel(thickest, 1))
    ridge = (thin > faint / 2) & (ink >= cv2.dilate(ink, kernel(5, 1)))
    if min(ink.shape) < SMALLEST_RULED or ridge.sum() < width / 2:
        return lines
    tally = _hough_transform(ridge)
    slopes, starts = np.nonzero((tally > WEAK_LINE) & (tally == cv2.dilate(tally, kernel(61, 9))))
    if not len(slopes):
        return lines
    votes = tally[slopes, starts]
    parallel = np.abs(slopes - slopes[votes.argmax()]) < PARALLEL
    # One line must cross the page to count; several parallel ones vouch for each other.
    is_ruled = len(np.unique(starts[parallel & (votes > STRONG_LINE)] // 6)) >= 3

    columns = np.arange(width)
    near_ridge = cv2.dilate(ridge.view(np.uint8), kernel(3, 1)) > 0
    for slope, start in zip(slopes[parallel], starts[parallel], strict=True):
        rows = start - width / 2 + SLOPES[slope] * (columns - width / 2)
        inside = (rows >= 0) & (rows <= height - 1)
        x, y = columns[inside], rows[inside].round().astype(np.int64)
        hits = near_ridge[y, x]
        if len(hits) < width / 5:
            continue
        reaches_edges = min(hits[: width // 20].mean(), hits[-(width // 20) :].mean()) > END_COVER
        if (is_ruled and hits.mean() > RULED_COVER) or (reaches_edges and hits.mean() > LINE_COVER):
            band = (y + np.arange(-reach, reach + 1)[:, None]).clip(0, height - 1)
            profile = np.median(thin[band, x][:, hits], axis=1)
            profile = cv2.dilate(np.where(profile > faint / 4, profile, 0)[:, None], kernel(3, 1))
            lines[band, x] = np.maximum(lines[band, x], profile)
    return lines


def _hough_transform(ridge: NDArray[np.bool_]) -> NDArray[Any]:
    """Votes per column for each line, by its slope and its start: its row at mid-page, plus half the width."""
    height, width = ridge.shape
    rows, columns = np.nonzero(ridge)
    stride = len(rows) // MOST_VOTERS + 1
    starts = (rows[::stride] - SLOPES[:, None] * (columns[::stride] - width / 2) + width / 2).round().astype(np.int64)
    votes = np.array([np.bincount(at_slope, minlength=height + width) for at_slope in starts], np.float32)
    return cv2.filter2D(votes * (stride / width), -1, np.array([[0.9, 1, 0.9]]))
