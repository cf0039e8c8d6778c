"""From the finder's opinions, at every size of an image, to its lines of writing. Nothing here needs torch."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.apps.numbers.regions import Region, paper_of
from edl.data.formats.streams import Pixels

# For each place: belief in paper and in writing, u, the way down to the line's middle, its height, and the chances of a
# level and of an upright rule.
DetectorMap = NDArray[np.float32]
PLACE, COARSEST = 4, 16  # pixels for each opinion, and for each of the finder's coarsest features
USUAL_HEIGHT = 22  # pixels. The way down is in these, and the height is the logarithm of a multiple of them
BAND, INSET = 0.24, 0.08  # in heights: a line's middle reaches so far up and down, and stops so far short of its ends
FRAME = (4, 8)  # pixels of plain paper above and beside an image

LOWEST, HIGHEST = 15, 46  # pixels: other writing is left to a larger or a smaller copy of the image
LAST_STRETCH = 1.5  # the last copy is reduced by up to so much more, which often spares another
SMALLEST_SIDE = 20  # pixels: a smaller image is enlarged
BELIEVED, SURELY = 0.4, 0.6  # belief in writing: of each of a line's places, and of one at least
SAME = 0.5  # of the smaller box lies in the other, if they are one line
STEADYING = 0.5  # in heights: a line is taken to be level unless it is longer than this


class Detection(NamedTuple):
    regions: list[Region]  # the largest first. Some are the same line, or lie within another
    mean_uncertainty: float  # the mean u of all places, at the size where it is highest
    places: dict[float, DetectorMap]  # by the size of each copy's pixels


def detect_lines(places_of: Callable[[Pixels], DetectorMap], image: Pixels) -> Detection:
    sizes, weighed, seen = list(_sizes(image)), [], {}
    for number, (scale, copy) in enumerate(sizes):
        seen[scale] = places = places_of(framed(copy))
        for region, belief in _lines_among(places):
            if (region.height >= LOWEST or number == 0) and (region.height <= HIGHEST or number == len(sizes) - 1):
                weighed.append((belief * scale**2, region.moved(-scale * FRAME[1], -scale * FRAME[0], scale)))
    regions = [region for _, region in sorted(weighed, reverse=True)]
    return Detection(regions, max(float(places[..., 2].mean()) for places in seen.values()), seen)


def framed(image: Pixels) -> Pixels:
    below, right = (frame + -(side + 2 * frame) % COARSEST for side, frame in zip(image.shape, FRAME, strict=True))
    made = cv2.copyMakeBorder(image, FRAME[0], below, FRAME[1], right, cv2.BORDER_CONSTANT, value=paper_of(image))
    return np.asarray(made, np.uint8)


def _sizes(image: Pixels) -> Iterator[tuple[float, Pixels]]:
    """Halved again and again, until no writing in it can be too high. Each comes with the size of its pixels."""
    rows, columns = image.shape
    scales = [1.0 if min(rows, columns) >= SMALLEST_SIDE else 0.5]
    while rows / scales[-1] > LAST_STRETCH * HIGHEST:
        scales.append(2 * scales[-1])
    scales[-1] = max(scales[-1], rows / HIGHEST)
    for scale in scales:
        size = max(round(columns / scale), 1), max(round(rows / scale), 1)
        resampling = cv2.INTER_AREA if scale >= 1 else cv2.INTER_CUBIC
        yield scale, np.asarray(cv2.resize(image, size, interpolation=resampling), np.uint8)


def _lines_among(places: DetectorMap) -> Iterator[tuple[Region, float]]:
    """Each connected band of places, and all the belief in it."""
    count, bands, boxes, _ = cv2.connectedComponentsWithStats(
        (places[..., 1] > BELIEVED).astype(np.uint8), None, None, None, 4
    )
    for band in range(1, count):
        left, top, width, height = boxes[band, :4].tolist()
        rows, columns = np.nonzero(bands[top : top + height, left : left + width] == band)
        _, belief, _, down, log_height = places[rows + top, columns + left, :5].T
        if belief.max() < SURELY:
            continue
        x, y = PLACE * (columns + left + 0.5), PLACE * (rows + top + 0.5) + USUAL_HEIGHT * down
        weights = belief / belief.sum()
        tall = USUAL_HEIGHT * math.exp(weights @ log_height)
        along = x - weights @ x
        slope = weights @ (along * y) / (weights @ along**2 + (STEADYING * tall) ** 2 / 12)
        middle = weights @ y + slope * (PLACE * (left + width / 2) - weights @ x)
        ends = PLACE * left - INSET * tall, PLACE * (left + width) + INSET * tall
        yield Region(*ends, float(middle), tall, float(slope)), float(belief.sum())


def overlapping(region: Region, boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """A line is found at two sizes, and a stroke of it may pass for writing at a larger one."""
    own = np.array(region.box())
    shared = (np.minimum(own[2:], boxes[:, 2:]) - np.maximum(own[:2], boxes[:, :2])).clip(0).prod(1)
    return np.asarray(shared > SAME * (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(max=(own[2:] - own[:2]).prod()))
