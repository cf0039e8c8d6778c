"""Find an image's lines of writing by running the detector at several scales. Nothing here needs torch."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.regions import Region, paper_level
from edl.data.formats.streams import Pixels

# The detector's output, [rows, columns, 7]. The channels are: belief in paper, belief in writing, u, the offset down to
# the line's middle, the line's log height, and the probabilities of a horizontal and of a vertical ruling line.
DetectorMap = NDArray[np.float32]
MAP_STRIDE = 4  # pixels per position of the map
COARSEST_STRIDE = 16  # pixels per position of the detector's coarsest features; input sides are multiples of it
REFERENCE_HEIGHT = 22  # pixels; the unit of the offset, and of the height before its logarithm is taken
PADDING = (4, 8)  # pixels of plain paper added above and beside an image
# The detector marks only the central band of a line. Both sizes are in digit heights.
BAND = 0.24  # how far the band reaches above and below the middle
INSET = 0.08  # how far it stops short of each end

MIN_HEIGHT, MAX_HEIGHT = 15, 46  # pixels; lower or higher writing is left to another scale
LAST_SCALE_STRETCH = 1.5  # the coarsest copy may be reduced by up to this extra factor, which often saves a scale
SMALLEST_SIDE = 20  # pixels; a smaller image is enlarged
MIN_BELIEF = 0.4  # the belief in writing that every position of a line needs
MIN_PEAK_BELIEF = 0.6  # the belief that at least one of them needs
SAME_LINE_OVERLAP = 0.5  # two boxes are one line if more than this share of the smaller lies in the other
SLOPE_DAMPING = 0.5  # digit heights; the slope of a line about this short is shrunk towards 0


class Detection(NamedTuple):
    regions: list[Region]  # largest first; some are duplicates, or lie within another
    mean_uncertainty: float  # the mean u of the map, at the scale where it is highest
    maps: dict[float, DetectorMap]  # by scale: the image's pixels per pixel of the resized copy


def detect_lines(detect: Callable[[Pixels], DetectorMap], image: Pixels) -> Detection:
    """Run the detector on each scale of a grey image, and gather the lines that it finds."""
    pyramid = list(_pyramid(image))
    weighted, maps = [], {}
    for index, (scale, copy) in enumerate(pyramid):
        maps[scale] = detect(_padded(copy))
        for region, belief in _regions_in(maps[scale]):
            is_high_enough = region.height >= MIN_HEIGHT or index == 0
            is_low_enough = region.height <= MAX_HEIGHT or index == len(pyramid) - 1
            if is_high_enough and is_low_enough:
                weighted.append((belief * scale**2, region.moved(-scale * PADDING[1], -scale * PADDING[0], scale)))
    regions = [region for _, region in sorted(weighted, reverse=True)]
    return Detection(regions, max(float(each[..., 2].mean()) for each in maps.values()), maps)


def round_up(length: int, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def _padded(image: Pixels) -> Pixels:
    """Surround an image with plain paper, up to a size that the detector takes."""
    rows, columns = image.shape
    above, left = PADDING
    below = round_up(rows + 2 * above, COARSEST_STRIDE) - rows - above
    right = round_up(columns + 2 * left, COARSEST_STRIDE) - columns - left
    padded = cv2.copyMakeBorder(image, above, below, left, right, cv2.BORDER_CONSTANT, value=paper_level(image))
    return np.asarray(padded, np.uint8)


def _pyramid(image: Pixels) -> Iterator[tuple[float, Pixels]]:
    """Yield each scale with its copy of the image, halving until no writing can be too high for the detector."""
    rows, columns = image.shape
    scales = [1.0 if min(rows, columns) >= SMALLEST_SIDE else 0.5]
    while rows / scales[-1] > LAST_SCALE_STRETCH * MAX_HEIGHT:
        scales.append(2 * scales[-1])
    scales[-1] = max(scales[-1], rows / MAX_HEIGHT)
    for scale in scales:
        size = max(round(columns / scale), 1), max(round(rows / scale), 1)
        resampling = cv2.INTER_AREA if scale >= 1 else cv2.INTER_CUBIC
        yield scale, np.asarray(cv2.resize(image, size, interpolation=resampling), np.uint8)


def _regions_in(detector_map: DetectorMap) -> Iterator[tuple[Region, float]]:
    """Yield a region for each connected band of writing in the map, with the total belief in the band."""
    is_writing = (detector_map[..., 1] > MIN_BELIEF).astype(np.uint8)
    count, bands, boxes, _ = cv2.connectedComponentsWithStats(is_writing, None, None, None, 4)
    for band in range(1, count):
        left, top, width, height = boxes[band, :4].tolist()
        rows, columns = np.nonzero(bands[top : top + height, left : left + width] == band)
        _, belief, _, down, log_height = detector_map[rows + top, columns + left, :5].T
        if belief.max() < MIN_PEAK_BELIEF:
            continue
        x, y = MAP_STRIDE * (columns + left + 0.5), MAP_STRIDE * (rows + top + 0.5) + REFERENCE_HEIGHT * down
        weights = belief / belief.sum()
        line_height = REFERENCE_HEIGHT * math.exp(weights @ log_height)
        along = x - weights @ x
        slope = weights @ (along * y) / (weights @ along**2 + (SLOPE_DAMPING * line_height) ** 2 / 12)
        middle = weights @ y + slope * (MAP_STRIDE * (left + width / 2) - weights @ x)
        ends = MAP_STRIDE * left - INSET * line_height, MAP_STRIDE * (left + width) + INSET * line_height
        yield Region(*ends, float(middle), line_height, float(slope)), float(belief.sum())


def overlapping(region: Region, boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which boxes belong to the same line as the region.

    A line may be found at two scales, and one of its strokes may pass for writing at a finer scale.
    """
    own = np.array(region.box())
    shared = (np.minimum(own[2:], boxes[:, 2:]) - np.maximum(own[:2], boxes[:, :2])).clip(0).prod(1)
    smaller_area = (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(max=(own[2:] - own[:2]).prod())
    return np.asarray(shared > SAME_LINE_OVERLAP * smaller_area)
