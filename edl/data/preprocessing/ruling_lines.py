"""Removing ruling lines from an ink map: those of lined and squared paper, and the boxes of a printed form."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]  # one channel, [H, W]

SMOOTH_PAPER = 0.06  # paper whose noise floor is below this darkness has hardly any grain
# Boxes.
MIN_SIDE_FOR_BOXES = 31  # pixels on the image's shorter side
MIN_BOX_SIDE = 20  # pixels
MAX_BOX_SKEW = 10  # degrees
MIN_BOX_FILL = 0.88  # the share of its bounding rectangle that a box's outline encloses
SIDE_COVER = 0.95  # the inked share of a box's side
# Lines.
MIN_SIDE_FOR_LINES = 32  # pixels on the image's shorter side
SLOPES = np.linspace(-0.4, 0.4, 241)  # tried by the Hough transform, in rows per column
PARALLEL_STEPS = 25  # lines are parallel if their slopes are fewer steps of SLOPES apart
WEAK_LINE, STRONG_LINE = 0.2, 0.55  # Hough votes per column
MAX_VOTERS = 6000  # pixels that vote in the Hough transform
LINE_COVER = 0.6  # the inked share of a lone line
END_COVER = 0.4  # the inked share of each end of a lone line
RULED_COVER = 0.5  # the inked share of one of several parallel lines
CROP_COVER = 0.92  # the share of a crop's columns that hold ink, if a line crosses the crop


def without_ruling(ink: Plane, noise_floor: float, is_crop: bool) -> Plane:
    """Return the ink without its ruling lines. `noise_floor` and `is_crop` are as in `Ink`."""
    ruling = _box_lines(ink, noise_floor)
    rest = ink - ruling
    inked = rest > (noise_floor if is_crop and noise_floor < SMOOTH_PAPER else noise_floor / 2)
    for orient in (np.asarray, np.transpose):  # horizontal lines, then vertical ones
        # In a crop, a ruling line spans the whole width. This cheap test saves most Hough transforms.
        spans_width = orient(inked).any(0).mean() > CROP_COVER
        if spans_width or not is_crop:
            lines = _horizontal_lines(np.ascontiguousarray(orient(rest)), noise_floor, radius=3 if is_crop else 7)
            if lines.any() and not _are_pen_strokes(orient(rest), lines, noise_floor):
                np.maximum(ruling, orient(lines), out=ruling)
    if not ruling.any():
        return ink
    cleaned = ((ink - 1.2 * ruling) / (1 - ruling).clip(min=0.2)).clip(min=0)
    # Reconnect the pen strokes that crossed a removed line.
    bridged = np.minimum(cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, kernel(5 if is_crop else 9)), ink)
    return np.asarray(np.where(ruling > 0, bridged, ink), dtype=np.float32)


def kernel(height: int, width: int | None = None) -> NDArray[Any]:
    """Return a rectangular structuring element, square by default."""
    return np.ones((height, width or height), np.uint8)


def _are_pen_strokes(ink: Plane, lines: Plane, noise_floor: float) -> bool:
    """Return whether the detected lines belong to the digit rather than to the ruling.

    A 7's bar, or a 1's base or stem, can span a tight crop too. But it is as dark as the rest of the mark, and that
    mark fills the crop.
    """
    height, width = ink.shape
    rest = ink * (lines == 0)
    inked = ink > max(noise_floor, 0.4 * rest.max())
    fills = inked.any(1).mean() > 0.8 or rest.max() < noise_floor
    is_tight = width < 1.4 * height or (rest > max(noise_floor, 0.4 * lines.max())).sum() < (lines > 0).sum() / 8
    are_few = cv2.connectedComponents((lines > 0).view(np.uint8))[0] <= 3  # two lines and the background
    are_dark = lines.max() > 0.6 * rest.max() and lines.max() > 0.3
    return bool(fills and is_tight and are_few and are_dark)


def _box_lines(ink: Plane, noise_floor: float) -> Plane:
    """Return the ink of printed rectangles, and of the lines that divide them into cells."""
    lines = np.zeros_like(ink)
    if min(ink.shape) < MIN_SIDE_FOR_BOXES:
        return lines
    threshold = max(noise_floor, 0.2 * float(ink.max()))
    for outline in cv2.findContours((ink > threshold).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        centre, sides, angle = cv2.minAreaRect(outline)
        skew = (angle + 45) % 90 - 45
        is_rectangle = cv2.contourArea(outline) >= MIN_BOX_FILL * sides[0] * sides[1]
        if not is_rectangle or min(sides) < MIN_BOX_SIDE or abs(skew) > MAX_BOX_SKEW:
            continue
        width, height = (round(side) + 7 for side in sides)  # with a margin
        if round((angle - skew) / 90) % 2:  # OpenCV measured the rectangle on its side
            width, height = height, width
        upright = cv2.getRotationMatrix2D(centre, skew, 1)
        upright[:, 2] += np.subtract(((width - 1) / 2, (height - 1) / 2), centre)
        inked = (cv2.warpAffine(ink, upright, (width, height)) > threshold).view(np.uint8)
        rows, columns = _full_rows(inked), _full_rows(inked.T)
        is_hollow_frame = all(full[:8].any() and full[-8:].any() and full.mean() < 0.5 for full in (rows, columns))
        if is_hollow_frame:
            frame = cv2.dilate((rows[:, None] | columns).astype(np.float32), kernel(3))
            frame_in_image = cv2.warpAffine(frame, upright, ink.shape[::-1], flags=cv2.WARP_INVERSE_MAP)
            lines = np.maximum(lines, ink * (frame_in_image > 0))
    return lines


def _full_rows(box: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the rows that are inked from one side of the box to the other."""
    return np.asarray(cv2.dilate(box, kernel(3, 1))[:, 4:-4].mean(1) > SIDE_COVER)


def _horizontal_lines(ink: Plane, noise_floor: float, radius: int) -> Plane:
    """Return the ink of thin, straight, near-horizontal lines across the page, within `radius` rows of each."""
    height, width = ink.shape
    lines = np.zeros_like(ink)
    thickest = max(5, max(ink.shape) // 40) | 1
    thin = ink - cv2.morphologyEx(ink, cv2.MORPH_OPEN, kernel(thickest, 1))
    ridge = (thin > noise_floor / 2) & (ink >= cv2.dilate(ink, kernel(5, 1)))
    if min(ink.shape) < MIN_SIDE_FOR_LINES or ridge.sum() < width / 2:
        return lines
    accumulator = _hough_transform(ridge)
    slopes, starts = np.nonzero((accumulator > WEAK_LINE) & (accumulator == cv2.dilate(accumulator, kernel(61, 9))))
    if not len(slopes):
        return lines
    votes = accumulator[slopes, starts]
    parallel = np.abs(slopes - slopes[votes.argmax()]) < PARALLEL_STEPS
    # A lone line counts only if it reaches both edges. Three or more parallel lines need not.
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
            band = (y + np.arange(-radius, radius + 1)[:, None]).clip(0, height - 1)
            profile = np.median(thin[band, x][:, hits], axis=1)
            profile = cv2.dilate(np.where(profile > noise_floor / 4, profile, 0)[:, None], kernel(3, 1))
            lines[band, x] = np.maximum(lines[band, x], profile)
    return lines


def _hough_transform(ridge: NDArray[np.bool_]) -> NDArray[Any]:
    """Return each line's votes per column, as [slope, start]. A start is the row at mid-page plus half the width."""
    height, width = ridge.shape
    rows, columns = np.nonzero(ridge)
    stride = len(rows) // MAX_VOTERS + 1
    starts = (rows[::stride] - SLOPES[:, None] * (columns[::stride] - width / 2) + width / 2).round().astype(np.int64)
    votes = np.array([np.bincount(at_slope, minlength=height + width) for at_slope in starts], np.float32)
    return cv2.filter2D(votes * (stride / width), -1, np.array([[0.9, 1, 0.9]]))
