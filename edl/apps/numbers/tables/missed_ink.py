"""Find ink in the cells of a table that the detector took for empty, and the shadow of a book's gutter."""

from collections.abc import Iterator

import cv2
import numpy as np

from edl.apps.numbers.regions import Region
from edl.apps.numbers.tables.layout import Place, TableLayout
from edl.apps.numbers.tables.straightening import HEIGHT, Straightened, transformed
from edl.data.formats.streams import Pixels

INK_SHARE = 0.45  # of the contrast of the page's usual writing
# In straightened pixels.
MIN_TALL, MAX_TALL = 0.6 * HEIGHT, 1.8 * HEIGHT
MIN_WIDE = 0.3 * HEIGHT  # anything thinner is more likely a piece of a ruling line
INSET = 2  # from a cell's edges
GUTTER_DARKNESS = 0.85  # the paper near a gutter is darker than this share of the table's


class FlatInk:
    """A straightened page, with the contrast of its ink against the paper around."""

    def __init__(self, grey: Pixels, page: Straightened) -> None:
        self.page = page
        smooth = cv2.blur(grey, (max(round(1 / page.scale), 1),) * 2)  # or the warp would skip thin strokes
        self.grey = cv2.warpPerspective(
            smooth, page.from_page, page.horizontals.shape[::-1], borderMode=cv2.BORDER_REPLICATE
        )
        self.ink = cv2.morphologyEx(self.grey, cv2.MORPH_BLACKHAT, np.ones((HEIGHT // 2, HEIGHT // 2), np.uint8))
        self.ink[page.horizontals | page.verticals] = 0
        darkest = [self.ink[_pixels(down), _pixels(across)].max(initial=0) for across, down in page.boxes]
        self.threshold = max(INK_SHARE * float(np.median(darkest)), 1)
        for across, down in page.boxes:
            self.ink[_pixels(down), _pixels(across)] = 0

    def in_empty_cells(self, table: TableLayout) -> Iterator[tuple[Place, Region]]:
        """Yield each cell without a line that has a mark of a digit's size, with that mark's region on the page."""
        to_page = np.linalg.inv(self.page.from_page)
        for row, column in np.ndindex(len(table.rows) - 1, len(table.columns) - 1):
            down = _pixels(np.add(table.rows[row : row + 2], (INSET, -INSET)))
            across = _pixels(np.add(table.columns[column : column + 2], (INSET, -INSET)))
            is_ink = self.ink[down, across] > self.threshold
            if (row, column) in table.cells or (row, column) in table.doubtful or not is_ink.any():
                continue
            _, _, boxes, _ = cv2.connectedComponentsWithStats(is_ink.astype(np.uint8))
            left, top, wide, tall, _ = max(boxes[1:].tolist(), key=lambda box: box[3])
            if MIN_TALL <= tall <= MAX_TALL and wide >= MIN_WIDE:
                ends = np.add([(left, top + tall / 2), (left + wide, top + tall / 2)], (across.start, down.start))
                (start, middle), (end, _) = transformed(ends, to_page).tolist()
                yield (row, column), Region(start, end, middle, max(tall, HEIGHT) / self.page.scale)

    def shadowed_columns(self, table: TableLayout) -> set[int]:
        """Return the columns in a shadow. Unlike a shaded column, each has a dark one beside it."""
        rows = self.grey[_pixels(np.array([table.rows[0], table.rows[-1]]))]
        bands = [
            rows[:, _pixels(np.array(table.columns[column : column + 2]))] for column in range(len(table.columns) - 1)
        ]
        levels = [float(np.median(band)) if band.size else 255.0 for band in bands]
        shadowed = set()
        for column, level in enumerate(levels):
            beside = levels[max(column - 1, 0) : column] + levels[column + 1 : column + 2]
            if beside and max(level, min(beside)) < GUTTER_DARKNESS * np.median(levels):
                shadowed.add(column)
        return shadowed


def _pixels(span: np.ndarray) -> slice:
    return slice(max(round(span[0]), 0), max(round(span[1]), 0))
