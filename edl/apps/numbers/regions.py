"""The region of a line of writing in an image, and its crop for the recognizer. Nothing here needs torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.data.formats.streams import Pixels

LINE_ROWS = 32  # the height of a line's crop, in pixels
DIGIT_ROWS = 21  # the height of the digits in a crop, in pixels
COLUMN_WIDTH = 4  # pixels of a crop for each of the recognizer's opinions
WIDENING = 1.1  # crops are stretched by this factor, so that narrow digits have a blank column between them
END_MARGIN = 0.45  # digit heights added at each end, so that the recognizer sees whether the writing goes on
BORDER_ROWS, BORDER_COLUMNS = 6, 8  # the border of a crop that is ignored when measuring contrast, in pixels
LIGHT_INK_SKEW = 0.3  # the skewness of grey levels above which the ink is taken to be lighter than the paper
MAX_DEVIATIONS = 5  # a normalised crop is clipped to this many standard deviations
LEVEL_REACH = 0.4  # digit heights; how far the middle of another region may be from a line, and lie along it
Steps = tuple[float, float, float]  # an image's pixels per column and per row of a crop, and the crop's slope
MIN_SPREAD = 2  # grey levels added to the standard deviation, so that a blank crop's noise is not amplified


class Region(NamedTuple):
    """Where a line of writing lies in an image: a sloping band, in pixels."""

    left: float
    right: float
    middle: float  # the row of the line's centre
    height: float
    slope: float = 0.0  # rows down per column

    def middle_at(self, column: float) -> float:
        return self.middle + self.slope * (column - (self.left + self.right) / 2)

    def box(self, left: float | None = None, right: float | None = None) -> tuple[float, float, float, float]:
        """Return the left, top, right and bottom of the region, or of its part between two columns."""
        left, right = self.left if left is None else left, self.right if right is None else right
        top, bottom = sorted([self.middle_at(left), self.middle_at(right)])
        return left, top - self.height / 2, right, bottom + self.height / 2

    def is_level_with(self, other: "Region") -> bool:
        """Return whether another region lies along this line, however far to the side."""
        middles = self.middle, self.middle_at((other.left + other.right) / 2)
        return min(abs(other.middle - middle) for middle in middles) < LEVEL_REACH * self.height

    def gap_to(self, other: "Region") -> float:
        """Return the horizontal distance between two regions, which is negative if they overlap."""
        return max(other.left - self.right, self.left - other.right)

    def between(self, left: float, right: float) -> "Region":
        return self._replace(left=left, right=right, middle=self.middle_at((left + right) / 2))

    def moved(self, right: float, down: float, scale: float = 1.0) -> "Region":
        """Return the region scaled by `scale`, and then shifted."""
        ends = scale * self.left + right, scale * self.right + right
        return Region(*ends, scale * self.middle + down, scale * self.height, self.slope)

    def column_at(self, position: float) -> float:
        """Convert a position along the crop, counted in the recognizer's columns, to a column of the image."""
        return self.left - END_MARGIN * self.height + COLUMN_WIDTH * position * self.height / DIGIT_ROWS / WIDENING


def joined(main: Region, others: Sequence[Region]) -> Region:
    """Extend a line at its own height, to take in others beside it."""
    first = min(main, *others, key=lambda region: region.left)
    last = max(main, *others, key=lambda region: region.right)
    run = (last.left + last.right - first.left - first.right) / 2
    slope = (last.middle - first.middle) / run if run > main.right - main.left else main.slope
    return main._replace(slope=slope).between(first.left, last.right)


def sampled(image: Pixels, corner: tuple[float, float], steps: Steps, size: tuple[int, int], paper: Any) -> Pixels:
    """Sample a sloping rectangle of `size` columns and rows. Beyond the image lies plain `paper`."""
    across, down, slope = steps
    # Sample at twice the size and then average, so that no thin stroke falls between two samples.
    transform = np.array([[across / 2, 0, corner[0] - 0.5], [slope * across / 2, down / 2, corner[1] - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    large = cv2.warpAffine(image, transform, (2 * size[0], 2 * size[1]), flags=flags, borderValue=paper)
    return np.asarray(cv2.resize(large, size, interpolation=cv2.INTER_AREA), np.uint8)


def paper_around(image: Pixels, region: Region) -> list[int]:
    """Estimate the paper's level at a region, in each of the image's channels."""
    left, above, right, below = (max(int(side), 0) for side in region.box())
    around = image[above : below + 1, left : right + 1]
    return [paper_level(channel) for channel in np.atleast_3d(around if around.size else image).transpose(2, 0, 1)]


def cut_line(image: Pixels, region: Region, widening: float = WIDENING) -> NDArray[np.float32]:
    """Crop a line for the recognizer: deskewed, and at a standard height and contrast.

    The ink is positive whether it is darker or lighter than the paper.
    """
    down = region.height / DIGIT_ROWS
    across, start = down / widening, region.column_at(0)
    width = COLUMN_WIDTH * round((region.right + END_MARGIN * region.height - start) / across / COLUMN_WIDTH)
    width = max(width, 2 * BORDER_COLUMNS + COLUMN_WIDTH)  # a narrow region's ends may cross when jittered
    top = region.middle_at(start) - down * LINE_ROWS / 2
    (paper,) = paper_around(image, region)
    line = sampled(image, (start, top), (across, down, region.slope), (width, LINE_ROWS), paper) - np.float32(paper)
    writing = line[BORDER_ROWS:-BORDER_ROWS, BORDER_COLUMNS:-BORDER_COLUMNS]
    squares = writing * writing
    spread = np.sqrt(squares.mean()) + MIN_SPREAD
    sign = 1 if (squares * writing).mean() > LIGHT_INK_SKEW * spread**3 else -1
    return np.asarray(line * (sign / spread), np.float32).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def paper_level(image: Pixels) -> int:
    """Estimate the paper's grey level, as the median of a subsample."""
    levels = np.sort(image[::2, ::3], None, "stable")  # a radix sort, which for bytes is faster than np.median
    return int(levels[len(levels) // 2])
