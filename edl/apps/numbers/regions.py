"""Where a line of writing lies in an image, and cutting it out for the line reader. Nothing here needs torch."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edl.data.formats.streams import Pixels

LINE_ROWS, WRITING_ROWS = 32, 21  # of a line that is cut out, and of the digits in it
COLUMN = 4  # pixels of a line for each opinion
WIDENING = 1.1  # so that narrow digits have a column of nothing between them
END_MARGIN = 0.45  # in heights: the line reader sees whether the writing goes on
ROWS_AROUND, COLUMNS_AROUND = 6, 8  # pixels of a line that have no say in its contrast
LIGHT_SKEW = 0.3  # of its levels, above which the ink is the lighter
STARKEST = 5  # deviations
LEAST_SPREAD = 2  # grey levels, below which a line is not made starker


class Region(NamedTuple):
    left: float
    right: float
    middle: float  # the row half way up the writing, half way along it
    height: float
    slope: float = 0.0  # rows down for each column

    def middle_at(self, column: float) -> float:
        return self.middle + self.slope * (column - (self.left + self.right) / 2)

    def box(self, left: float | None = None, right: float | None = None) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, of all of it or of these columns."""
        left, right = self.left if left is None else left, self.right if right is None else right
        top, bottom = sorted([self.middle_at(left), self.middle_at(right)])
        return left, top - self.height / 2, right, bottom + self.height / 2

    def between(self, left: float, right: float) -> "Region":
        return self._replace(left=left, right=right, middle=self.middle_at((left + right) / 2))

    def moved(self, right: float, down: float, scale: float = 1.0) -> "Region":
        """Scaled first."""
        ends = scale * self.left + right, scale * self.right + right
        return Region(*ends, scale * self.middle + down, scale * self.height, self.slope)

    def column_at(self, place: float) -> float:
        """In the image, for a place along the line that is cut out, counted in opinions."""
        return self.left - END_MARGIN * self.height + COLUMN * place * self.height / WRITING_ROWS / WIDENING


def cut_line(image: Pixels, region: Region) -> NDArray[np.float32]:
    """Level, at one size and contrast, and with the ink above 0 whether it is the darker or the lighter."""
    down = region.height / WRITING_ROWS
    across, start = down / WIDENING, region.column_at(0)
    width = COLUMN * round((region.right + END_MARGIN * region.height - start) / across / COLUMN)
    width = max(width, 2 * COLUMNS_AROUND + COLUMN)  # a narrow region's ends may cross when they are moved
    top = region.middle_at(start) - down * LINE_ROWS / 2
    # At twice the size, and then averaged, so that no thin stroke falls between two samples.
    moves = np.array([[across / 2, 0, start - 0.5], [region.slope * across / 2, down / 2, top - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    left, above, right, below = (max(int(side), 0) for side in region.box())
    around = image[above : below + 1, left : right + 1]
    paper = paper_of(around if around.size else image)
    large = cv2.warpAffine(image, moves, (2 * width, 2 * LINE_ROWS), flags=flags, borderValue=paper)
    line = cv2.resize(large, (width, LINE_ROWS), interpolation=cv2.INTER_AREA).astype(np.float32) - paper
    writing = line[ROWS_AROUND:-ROWS_AROUND, COLUMNS_AROUND:-COLUMNS_AROUND]
    squares = writing * writing
    spread = np.sqrt(squares.mean()) + LEAST_SPREAD
    sign = 1 if (squares * writing).mean() > LIGHT_SKEW * spread**3 else -1
    return np.asarray(line * (sign / spread), np.float32).clip(-STARKEST, STARKEST)


def paper_of(image: Pixels) -> int:
    levels = np.sort(image[::2, ::3], None, "stable")  # for bytes the quickest way to the median
    return int(levels[len(levels) // 2])
