"""The region of a line of writing in an image, and its crop for the recognizer. Nothing here needs torch."""

from typing import NamedTuple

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

    def between(self, left: float, right: float) -> "Region":
        return self._replace(left=left, right=right, middle=self.middle_at((left + right) / 2))

    def moved(self, right: float, down: float, scale: float = 1.0) -> "Region":
        """Return the region scaled by `scale`, and then shifted."""
        ends = scale * self.left + right, scale * self.right + right
        return Region(*ends, scale * self.middle + down, scale * self.height, self.slope)

    def column_at(self, position: float) -> float:
        """Convert a position along the crop, counted in the recognizer's columns, to a column of the image."""
        return self.left - END_MARGIN * self.height + COLUMN_WIDTH * position * self.height / DIGIT_ROWS / WIDENING


def cut_line(image: Pixels, region: Region) -> NDArray[np.float32]:
    """Crop a line for the recognizer: deskewed, and at a standard height and contrast.

    The ink is positive whether it is darker or lighter than the paper.
    """
    down = region.height / DIGIT_ROWS
    across, start = down / WIDENING, region.column_at(0)
    width = COLUMN_WIDTH * round((region.right + END_MARGIN * region.height - start) / across / COLUMN_WIDTH)
    width = max(width, 2 * BORDER_COLUMNS + COLUMN_WIDTH)  # a narrow region's ends may cross when jittered
    top = region.middle_at(start) - down * LINE_ROWS / 2
    # Sample at twice the size and then average, so that no thin stroke falls between two samples.
    transform = np.array([[across / 2, 0, start - 0.5], [region.slope * across / 2, down / 2, top - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    left, above, right, below = (max(int(side), 0) for side in region.box())
    around = image[above : below + 1, left : right + 1]
    paper = paper_level(around if around.size else image)
    large = cv2.warpAffine(image, transform, (2 * width, 2 * LINE_ROWS), flags=flags, borderValue=paper)
    line = cv2.resize(large, (width, LINE_ROWS), interpolation=cv2.INTER_AREA).astype(np.float32) - paper
    writing = line[BORDER_ROWS:-BORDER_ROWS, BORDER_COLUMNS:-BORDER_COLUMNS]
    squares = writing * writing
    spread = np.sqrt(squares.mean()) + MIN_SPREAD
    sign = 1 if (squares * writing).mean() > LIGHT_INK_SKEW * spread**3 else -1
    return np.asarray(line * (sign / spread), np.float32).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def paper_level(image: Pixels) -> int:
    """Estimate the paper's grey level, as the median of a subsample."""
    levels = np.sort(image[::2, ::3], None, "stable")  # a radix sort, which for bytes is faster than np.median
    return int(levels[len(levels) // 2])
